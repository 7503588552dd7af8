mod engines;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueEnum};
use runtier_container::criu::{self, CgroupsMode};
use runtier_runtime::{CheckpointOptions, lifecycle};

use super::run::Run;
use crate::globals::Globals;

const FOR_CRIU: &str = "For CRIU, in the plain and hardened tiers";

#[derive(Args)]
pub struct Checkpoint {
    #[command(flatten)]
    image: Image,
    /// Leave the container running; otherwise it is deleted
    #[arg(long)]
    leave_running: bool,
    /// Save only the memory, and leave the container running
    #[arg(long, help_heading = FOR_CRIU)]
    pre_dump: bool,
    /// Save only what changed since this pre-dump, whose path is relative to the image's
    #[arg(long, value_name = "DIR", help_heading = FOR_CRIU)]
    parent_path: Option<PathBuf>,
    /// Send the memory to this page server, or with --lazy-pages serve it there
    #[arg(long, value_name = "ADDRESS:PORT", value_parser = endpoint, help_heading = FOR_CRIU)]
    page_server: Option<(String, u16)>,
    /// Write a zero byte to this descriptor once --lazy-pages is ready to serve
    #[arg(long, value_name = "FD", help_heading = FOR_CRIU)]
    status_fd: Option<i32>,
    id: String,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    image: Image,
    /// Give the processes this label, as apparmor:NAME or selinux:LABEL
    #[arg(long, value_name = "TYPE:LABEL", help_heading = FOR_CRIU)]
    lsm_profile: Option<String>,
    /// Give the mounts this SELinux context
    #[arg(long, value_name = "LABEL", help_heading = FOR_CRIU)]
    #[arg(num_args = 0..=1, default_missing_value = "", value_parser = label)]
    lsm_mount_context: Option<String>,
    /// runc's shim writes `-no-subreaper`, with one dash. It changes nothing for a detached container
    #[arg(short = 'n', value_parser = ["o-subreaper"], requires = "detach", hide = true)]
    _no_subreaper: Option<String>,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
struct Image {
    /// The checkpoint's folder
    #[arg(long, value_name = "DIR", default_value = "checkpoint")]
    image_path: PathBuf,
    /// The folder for CRIU's log; the default is the checkpoint's
    #[arg(long, value_name = "DIR", help_heading = FOR_CRIU)]
    work_path: Option<PathBuf>,
    /// Allow open TCP connections
    #[arg(long, help_heading = FOR_CRIU)]
    tcp_established: bool,
    /// Drop TCP connections that are not yet accepted
    #[arg(long, help_heading = FOR_CRIU)]
    tcp_skip_in_flight: bool,
    /// Allow Unix sockets whose peer is outside the container
    #[arg(long, help_heading = FOR_CRIU)]
    ext_unix_sk: bool,
    /// Allow a session or a terminal that is outside the container
    #[arg(long, help_heading = FOR_CRIU)]
    shell_job: bool,
    /// Allow file locks
    #[arg(long, help_heading = FOR_CRIU)]
    file_locks: bool,
    /// Allow open files that are deleted but have another link
    #[arg(long, help_heading = FOR_CRIU)]
    link_remap: bool,
    /// Drop pages from an image once a later image or the restored process has them
    #[arg(long, help_heading = FOR_CRIU)]
    auto_dedup: bool,
    /// Move the memory as it is needed, through `criu lazy-pages`
    #[arg(long, help_heading = FOR_CRIU)]
    lazy_pages: bool,
    /// What CRIU does about cgroups
    #[arg(long, value_name = "MODE", help_heading = FOR_CRIU)]
    manage_cgroups_mode: Option<Mode>,
    /// Leave this namespace's contents out, as is always done for the network
    #[arg(long = "empty-ns", value_name = "KIND", value_parser = ["network"], help_heading = FOR_CRIU)]
    _empty_ns: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Ignore,
    Soft,
    Full,
    Strict,
}

fn endpoint(text: &str) -> Result<(String, u16), &'static str> {
    let parts = text.rsplit_once(':').filter(|it| !it.0.is_empty());
    let parsed = parts.and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (host, port) = parsed.ok_or("it must be ADDRESS:PORT")?;
    Ok((host.trim_matches(['[', ']']).into(), port))
}

/// Podman gives the flag alone, and restores into a pod only if it sees runc's words.
fn label(text: &str) -> Result<String, &'static str> {
    (!text.is_empty())
        .then(|| text.into())
        .ok_or("flag needs an argument")
}

impl Image {
    fn for_criu(&self) -> criu::Options {
        criu::Options {
            work_path: self.work_path.clone(),
            tcp_established: self.tcp_established,
            tcp_skip_in_flight: self.tcp_skip_in_flight,
            ext_unix_sk: self.ext_unix_sk,
            shell_job: self.shell_job,
            file_locks: self.file_locks,
            link_remap: self.link_remap,
            auto_dedup: self.auto_dedup,
            lazy_pages: self.lazy_pages,
            cgroups_mode: self.manage_cgroups_mode.map(|mode| match mode {
                Mode::Ignore => CgroupsMode::Ignore,
                Mode::Soft => CgroupsMode::Soft,
                Mode::Full => CgroupsMode::Full,
                Mode::Strict => CgroupsMode::Strict,
            }),
            ..criu::Options::default()
        }
    }
}

impl Checkpoint {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let options = CheckpointOptions {
            leave_running: self.leave_running || self.pre_dump,
            criu: criu::Options {
                pre_dump: self.pre_dump,
                parent_path: self.parent_path,
                page_server: self.page_server,
                status_fd: self.status_fd,
                ..self.image.for_criu()
            },
            image: self.image.image_path,
        };
        let mut container = globals.container(&self.id)?;
        engines::prepare(&container, &options)?;
        lifecycle::checkpoint(&mut container, &options)?;
        if !options.leave_running {
            super::create::discard(container);
        }
        Ok(())
    }
}

impl Restore {
    pub fn run(self, globals: &Globals) -> Result<i32> {
        let criu = criu::Options {
            lsm_profile: self.lsm_profile,
            lsm_mount_context: self.lsm_mount_context,
            ..self.image.for_criu()
        };
        self.run.run(globals, Some((self.image.image_path, criu)))
    }
}
