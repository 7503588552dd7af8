use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::Args;
use runtier_runtime::lifecycle;

use super::run::Run;
use crate::globals::Globals;

#[derive(Args)]
pub struct Checkpoint {
    #[command(flatten)]
    image: Image,
    /// Leave the container running; otherwise it is deleted
    #[arg(long)]
    leave_running: bool,
    #[arg(long, hide = true)]
    pre_dump: bool,
    #[arg(long, hide = true)]
    parent_path: Option<PathBuf>,
    #[arg(long, hide = true)]
    page_server: Option<String>,
    #[arg(long, hide = true)]
    status_fd: Option<i32>,
    id: String,
}

#[derive(Args)]
pub struct Restore {
    #[command(flatten)]
    image: Image,
    #[command(flatten)]
    run: Run,
}

#[derive(Args)]
struct Image {
    /// The checkpoint's folder
    #[arg(long, value_name = "DIR", default_value = "checkpoint")]
    image_path: PathBuf,
    #[arg(long, hide = true)]
    lazy_pages: bool,
    #[command(flatten)]
    _for_criu: ForCriu,
}

/// They tell CRIU what it may save, or where to work. A guest is saved whole.
#[derive(Args)]
struct ForCriu {
    #[arg(long = "work-path", hide = true)]
    _work_path: Option<PathBuf>,
    #[arg(long = "tcp-established", hide = true)]
    _tcp_established: bool,
    #[arg(long = "tcp-skip-in-flight", hide = true)]
    _tcp_skip_in_flight: bool,
    #[arg(long = "ext-unix-sk", hide = true)]
    _ext_unix_sk: bool,
    #[arg(long = "shell-job", hide = true)]
    _shell_job: bool,
    #[arg(long = "file-locks", hide = true)]
    _file_locks: bool,
    #[arg(long = "link-remap", hide = true)]
    _link_remap: bool,
    #[arg(long = "auto-dedup", hide = true)]
    _auto_dedup: bool,
    #[arg(long = "manage-cgroups-mode", hide = true)]
    _manage_cgroups_mode: Option<String>,
    #[arg(long = "empty-ns", hide = true)]
    _empty_ns: Vec<String>,
}

impl Checkpoint {
    pub fn run(self, globals: &Globals) -> Result<()> {
        for (flag, given) in [
            ("--pre-dump", self.pre_dump),
            ("--parent-path", self.parent_path.is_some()),
            ("--page-server", self.page_server.is_some()),
            ("--status-fd", self.status_fd.is_some()),
            ("--lazy-pages", self.image.lazy_pages),
        ] {
            if given {
                bail!("{flag} is not supported: a checkpoint is written whole, in one step");
            }
        }
        let mut container = globals.container(&self.id)?;
        lifecycle::checkpoint(&mut container, &self.image.image_path, self.leave_running)?;
        if !self.leave_running {
            super::create::discard(container);
        }
        Ok(())
    }
}

impl Restore {
    /// Pages are always read as they are needed, so `--lazy-pages` changes nothing.
    pub fn run(self, globals: &Globals) -> Result<i32> {
        self.run.run(globals, Some(self.image.image_path))
    }
}
