//! The helper's side: one job, with one thread.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result, ensure};
use oci_spec::runtime::{Linux, LinuxIdMapping, Process, Spec};
use runtier_container::channel::Channel;
use runtier_container::criu;
use runtier_container::spec::SpecExt;
use runtier_runtime::lifecycle;
use runtier_runtime::{
    Bundle, CheckpointOptions, CreateOptions, ExecOptions, Io, Launched, Placement, StateRoot,
};
use rustix::fs::{FileType, fstat};

use super::{Creation, Job, Report, Subject};
use crate::flags::Flags;
use crate::{floor, leftovers, logging, rootfs};

/// With its escapes, a reason of this many characters still fits in one message.
const MAX_REASON: usize = 8000;

struct Helper {
    server: Channel,
    subject: Subject,
    runtime: StateRoot,
}

pub fn assist(flags: &Flags) -> Result<()> {
    runtier_runtime::executable::seal()?;
    logging::start(&flags.id, flags.debug)?;
    let server = Channel::from(super::take_standard_input()?);
    let brief = BufReader::new(File::from(receive_descriptor(&server)?));
    let (subject, job): (Subject, Job) = serde_json::from_reader(brief)?;
    let helper = Helper {
        runtime: StateRoot::new(&subject.state_root)?,
        server,
        subject,
    };
    let outcome = match job {
        Job::Create(creation) => helper.create(creation),
        Job::Exec(process) => helper.exec(*process),
        Job::Start => helper.start(),
        Job::Checkpoint(options) => helper.checkpoint(&options),
        Job::Delete => helper.delete(),
    };
    let report = outcome.map_or_else(|error| failure(&error), |()| Report::Done);
    // The server has stopped listening if it has its process.
    let _ = helper.server.send(&report);
    Ok(())
}

fn failure(error: &anyhow::Error) -> Report {
    Report::Failed(format!("{error:#}").chars().take(MAX_REASON).collect())
}

fn receive_descriptor(server: &Channel) -> Result<OwnedFd> {
    let received = server.receive::<()>()?.and_then(|((), fd)| fd);
    received.context("receive a descriptor from the shim")
}

impl Helper {
    fn create(&self, creation: Creation) -> Result<()> {
        let Subject { bundle, rootfs, .. } = &self.subject;
        let created = rootfs::mount(bundle, rootfs)
            .and_then(|()| self.build(creation).context("runtier create failed"));
        // The server would see to it, but it may be the server that has died.
        if created.is_err()
            && let Err(error) = self.delete()
        {
            log::warn!("clean up after the failure: {error:#}");
        }
        created
    }

    fn build(
        &self,
        Creation {
            floor,
            terminal,
            restore,
        }: Creation,
    ) -> Result<()> {
        let Subject { id, options, .. } = &self.subject;
        let (config, floor) = floor::policy(floor.max(options.floor()?), options.config_path())?;
        let bundle = Bundle::load(&self.subject.bundle)?;
        ensure!(
            bundle.spec.first_process()?.terminal().unwrap_or(false) == terminal,
            "the request and config.json disagree on whether there is a terminal"
        );
        let cgroups_path = bundle.spec.linux_field(Linux::cgroups_path);
        let options = CreateOptions {
            io: self.receive_streams(&bundle.spec)?,
            placement: Placement {
                systemd: options.uses_systemd(cgroups_path.map(AsRef::as_ref)),
                rootless: runtier_runtime::is_unprivileged(),
            },
            starts_at_once: false,
            no_pivot: options.no_pivot_root,
            no_new_keyring: options.no_new_keyring,
            log: logging::file(),
            restore,
            // containerd passes no options to a restore. These only permit what the image has.
            criu: criu::Options {
                work_path: Some(self.subject.bundle.clone()),
                tcp_established: true,
                ext_unix_sk: true,
                file_locks: true,
                ..criu::Options::default()
            },
            ..CreateOptions::default()
        };
        let (_, launched) = lifecycle::create(&self.runtime, id, bundle, floor, &config, options)?;
        self.hand_over(launched)
    }

    fn exec(&self, process: Process) -> Result<()> {
        let container = self.runtime.load(&self.subject.id)?;
        let launched = lifecycle::exec(
            &container,
            ExecOptions {
                process,
                io: self.receive_streams(container.spec())?,
                sub_cgroups: Vec::new(),
                ignore_paused: false,
            },
        );
        self.hand_over(launched.context("exec failed")?)
    }

    fn start(&self) -> Result<()> {
        Ok(lifecycle::start(&mut self.runtime.load(&self.subject.id)?)?)
    }

    fn checkpoint(&self, options: &CheckpointOptions) -> Result<()> {
        let mut container = self.runtime.load(&self.subject.id)?;
        Ok(lifecycle::checkpoint(&mut container, options)?)
    }

    fn delete(&self) -> Result<()> {
        let Subject {
            id, bundle, rootfs, ..
        } = &self.subject;
        leftovers::remove(&self.runtime, id, bundle, !rootfs.is_empty())
    }

    /// The pipes go to the container's root, who could not otherwise open /dev/stdout.
    fn receive_streams(&self, spec: &Spec) -> Result<Io> {
        let owner = |given: u32, map: &[LinuxIdMapping]| {
            let root = map.iter().find(|range| range.container_id() == 0);
            (given != 0)
                .then_some(given)
                .or(root.map(LinuxIdMapping::host_id))
        };
        let options = &self.subject.options;
        let uid = owner(options.io_uid, spec.linux_list(Linux::uid_mappings));
        let gid = owner(options.io_gid, spec.linux_list(Linux::gid_mappings));
        let next = || -> Result<OwnedFd> {
            let stream = receive_descriptor(&self.server)?;
            if FileType::from_raw_mode(fstat(&stream)?.st_mode) == FileType::Fifo {
                std::os::unix::fs::fchown(&stream, uid, gid).context("set a pipe's owner")?;
            }
            Ok(stream)
        };
        let stdio = Some([next()?, next()?, next()?]);
        Ok(Io {
            stdio,
            ..Io::default()
        })
    }

    /// Unless the server takes the process, it is killed.
    fn hand_over(&self, Launched { child, terminal }: Launched) -> Result<()> {
        if let Some(master) = terminal {
            self.server.send_with(&Report::Terminal, master.as_fd())?;
        }
        let report = Report::Launched(child.pid().as_raw_pid());
        self.server.send_with(&report, child.handle().as_fd())?;
        self.server.wait()?;
        child.release();
        Ok(())
    }
}
