//! Create, start and delete.

use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use oci_spec::runtime::{LinuxNamespaceType, Mount};
use runtier_audit::Event;
use runtier_container::cgroup::Cgroup;
use runtier_container::spec::{SpecExt, Stage};
use runtier_container::{Context, Launched, ProcessId};
use rustix::process::Pid;

use super::{Container, Status};
use crate::admission::{Admission, Terms};
use crate::egress::{Guard, Tie};
use crate::store::{
    CONFINEMENT_FILE, FORMAT_VERSION, Folder, Lock, RECORD_FILE, Record, SPEC_FILE,
};
use crate::{Config, CreateOptions, Error, Result, Tier};

pub(super) const NOTIFY_DIR: &str = "notify";
pub(super) const NOTIFY_NAME: &str = "notify.sock";
/// How long a killed process may take to die, freeing its memory, before `delete` gives up.
const DEATH_LIMIT: Duration = Duration::from_secs(60);
const THAW_INTERVAL: Duration = Duration::from_millis(50);
/// How long a process may take to exit once it has closed its files.
const EXIT_GRACE: Duration = Duration::from_secs(1);

impl Container {
    pub(crate) fn create(
        folder: Folder,
        id: &str,
        admission: Admission,
        config: &Config,
        options: CreateOptions,
    ) -> Result<(Self, Launched)> {
        let Admission {
            tier,
            bundle,
            terms,
        } = admission;
        let is_audited = terms.guard.is_some() || config.audit.always;
        let audit = is_audited.then(|| config.audit_log_of(id)).transpose()?;
        let lock = folder.claim()?;
        // Until this has passed, the cgroup may be another container's and is not ours to clean up.
        let cgroup = match Cgroup::plan(&bundle.spec, id, options.placement) {
            Ok(cgroup) => cgroup,
            Err(error) => return folder.remove(lock).and(Err(error.into())),
        };
        let record = Record {
            version: FORMAT_VERSION,
            id: id.to_owned(),
            bundle: bundle.dir,
            tier,
            created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
            cgroup,
            process: None,
            no_new_keyring: options.no_new_keyring,
            sandbox: terms.role.sandbox_id().map(str::to_owned),
            policy: terms
                .guard
                .as_ref()
                .map(|guard| guard.tie(folder.path(), &bundle.spec)),
            audit,
            complete: false,
        };
        let mut container = Self {
            folder,
            record,
            spec: bundle.spec,
        };
        match container.build(&terms, config, options) {
            Ok(launched) => Ok((container, launched)),
            Err(error) => {
                if let Err(cleanup) = container.destroy(lock) {
                    log::warn!("clean up after the failure: {cleanup}");
                }
                Err(error)
            }
        }
    }

    /// Each thing is recorded before it is made, so that `delete` finds it even if we are killed.
    fn build(
        &mut self,
        terms: &Terms,
        config: &Config,
        options: CreateOptions,
    ) -> Result<Launched> {
        if options.notify {
            self.add_notify_socket();
        }
        let guard = terms.guard.as_ref();
        if let Some(guard) = guard {
            guard.amend(&mut self.spec, self.folder.path());
        }
        self.folder.write(SPEC_FILE, &self.spec)?;
        self.folder.write(CONFINEMENT_FILE, &terms.confinement)?;
        self.save()?;
        self.audit(&Event::Create {
            tier: self.tier().to_string(),
            policy: guard.map(Guard::in_force),
            network: guard.and_then(Guard::joins).map(str::to_owned),
            restored: options.restore.is_some(),
        })?;
        guard.map_or(Ok(()), |guard| guard.prepare(self))?;
        if options.notify {
            let dir = self.dir().join(NOTIFY_DIR);
            std::fs::DirBuilder::new()
                .mode(0o755)
                .create(&dir)
                .with_action(|| format!("create {}", dir.display()))?;
        }
        self.cgroup().create()?;
        let launched = self.tier().backend().create(self, terms, options, config)?;
        guard.map_or(Ok(()), |guard| guard.settle(self))?;
        // Before it counts as created, so that nobody can start it unjudged.
        terms.verify(self, config)?;
        self.record.complete = true;
        self.save()?;
        Ok(launched)
    }

    fn add_notify_socket(&mut self) {
        let mount = read_only_bind(self.dir().join(NOTIFY_DIR), "/run/notify");
        self.spec.mounts_mut().get_or_insert_default().push(mount);
        if let Some(process) = self.spec.process_mut() {
            process
                .env_mut()
                .get_or_insert_default()
                .push(format!("NOTIFY_SOCKET=/run/notify/{NOTIFY_NAME}"));
        }
    }

    pub(crate) fn record_process(&mut self, pid: Pid) -> Result<()> {
        self.record.process = Some(ProcessId::of(pid)?);
        self.save()
    }

    pub(crate) fn change_tie(&mut self, change: impl FnOnce(&mut Tie)) -> Result<Tie> {
        let tie = self.record.policy.as_mut().expect("it has a policy");
        change(tie);
        let tie = tie.clone();
        self.save().map(|()| tie)
    }

    fn save(&self) -> Result<()> {
        self.folder.write(RECORD_FILE, &self.record)
    }

    /// Executes the program, then runs the poststart hooks. If one of them fails, the container is killed.
    pub fn start(&mut self) -> Result<()> {
        let lock = self.lock()?;
        let refusal = match self.settled_status()? {
            Status::Created => None,
            Status::Stopped => Some("cannot start a container that has stopped".into()),
            Status::Running => Some("cannot start an already running container".into()),
            other => Some(format!("cannot start a container in the {other} state")),
        };
        refusal.map_or(Ok(()), |reason| Err(Error::WrongState(reason)))?;
        self.audit(&Event::Start)?;
        match self.tier().backend().start(self) {
            // A `start` that was killed had already opened the gate.
            Err(Error::Launch(runtier_container::Error::Refused(_))) if self.lives_on()? => {}
            other => other?,
        }
        // A hook may call the runtime.
        drop(lock);
        let pid = self
            .record
            .process
            .and_then(|process| Pid::from_raw(process.pid));
        self.subject()
            .run_hooks(Stage::Poststart, pid)
            .map_err(|error| {
                let _ = self.kill_everything();
                error.into()
            })
    }

    fn lives_on(&self) -> Result<bool> {
        let exits = self.process()?.map(|one| one.exits_within(EXIT_GRACE));
        Ok(exits.transpose()? == Some(false))
    }

    /// Removes all that belongs to the container. Only `force` kills one that has been started.
    pub fn delete(mut self, force: bool) -> Result<()> {
        self.record.cgroup.forget_if_taken();
        // The lock's holder may be waiting for the container.
        if force {
            self.kill_everything()?;
        }
        let lock = self.lock()?;
        match self.settled_status() {
            _ if force => self.destroy(lock),
            Ok(Status::Stopped | Status::Created) => self.destroy(lock),
            status => Err(Error::WrongState(format!(
                "cannot delete container {} that is not stopped: {}",
                self.id(),
                status?
            ))),
        }
    }

    fn destroy(&self, lock: Lock) -> Result<()> {
        self.kill_everything()?;
        // An `exec` takes no lock, so its process may enter the cgroup even now.
        (self.cgroup()).remove_despite_latecomers(|| self.kill_others())?;
        if let Err(error) = self.tier().backend().clean_up(self) {
            log::warn!("{error}");
        }
        if let Err(error) = self.leave_policy() {
            log::warn!("{error}");
        }
        self.audit_if_possible(&Event::Delete);
        self.folder.remove(lock)?;
        // As the spec says, a failure here is only a warning.
        if let Err(error) = self.subject().run_hooks(Stage::Poststop, None) {
            log::warn!("{error}");
        }
        Ok(())
    }

    /// Those that do not die with the first process.
    fn kill_others(&self) -> runtier_container::Result<()> {
        let die_with_first = self.record.complete
            && self.tier() != Tier::Vm
            && self.spec.creates_namespace(LinuxNamespaceType::Pid);
        match die_with_first {
            true => Ok(()),
            false => self.cgroup().signal_all(libc::SIGKILL),
        }
    }

    fn kill_everything(&self) -> Result<()> {
        let process = self.process()?;
        process
            .iter()
            .try_for_each(|process| process.signal(libc::SIGKILL))?;
        self.kill_others()?;
        let Some(process) = process else {
            return Ok(());
        };
        let deadline = Instant::now() + DEATH_LIMIT;
        while Instant::now() < deadline {
            // Again and again, since a `pause` may catch it before it has died.
            self.cgroup().thaw_subtree();
            if process.exits_within(THAW_INTERVAL)? {
                return Ok(());
            }
        }
        Err(Error::WrongState(format!(
            "process {} is still running after SIGKILL",
            process.pid()
        )))
    }
}

/// For what the runtime gives a container from its folder.
pub(crate) fn read_only_bind(source: PathBuf, destination: &str) -> Mount {
    let options = ["bind", "nosuid", "noexec", "nodev", "ro"].map(String::from);
    let mut mount = Mount::default();
    mount
        .set_source(Some(source))
        .set_destination(destination.into());
    mount.set_options(Some(options.into()));
    mount
}
