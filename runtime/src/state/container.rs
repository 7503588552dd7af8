//! One container, in any tier.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use oci_spec::runtime::{Mount, Spec};
use runtier_container::cgroup::Cgroup;
use runtier_container::hooks::Subject;
use runtier_container::{Confinement, ExecFifo, ProcessHandle, ProcessId};

use super::folder::{CONFINEMENT_FILE, Folder, Lock, RECORD_FILE, SPEC_FILE};
use super::policy::PolicyLink;
use super::record::Record;
use crate::model::{Error, Result, Tier};

pub const NOTIFY_DIR: &str = "notify";
pub const NOTIFY_NAME: &str = "notify.sock";
/// In a sandbox's folder. It is not empty while the guest is suspended.
pub const SUSPENDED_FILE: &str = "suspended";

#[derive(Clone, Debug)]
pub struct Container {
    pub(crate) folder: Folder,
    pub(crate) record: Record,
    /// Shared, since a seccomp profile makes it slow to copy.
    pub(crate) spec: Arc<Spec>,
}

impl Container {
    pub(crate) fn load(folder: Folder) -> Result<Self> {
        let (record, spec) = (folder.read_record()?, folder.read(SPEC_FILE)?);
        Ok(Self {
            folder,
            record,
            spec: Arc::new(spec),
        })
    }

    pub(crate) fn in_dir(dir: &Path) -> Result<Self> {
        let id = dir.file_name().unwrap_or_default().to_string_lossy();
        Self::load(Folder::of(dir.parent().unwrap_or(dir), &id)?)
    }

    /// Takes the lock, and catches up with what its last holder did.
    pub(crate) fn lock(&mut self) -> Result<Lock> {
        let lock = self.folder.lock()?;
        let record = self.folder.read_record()?;
        // The ID may since have passed to another container.
        if record.created != self.record.created {
            return Err(Error::NotFound);
        }
        self.record = record;
        Ok(lock)
    }

    pub(crate) fn save(&self) -> Result<()> {
        self.folder.write(RECORD_FILE, &self.record)
    }

    pub(crate) fn is_being_created(&self) -> bool {
        !self.record.complete && self.folder.is_locked()
    }

    /// Its processes on the host.
    pub fn pids(&self) -> Result<Vec<i32>> {
        Ok(self.cgroup().pids()?)
    }

    pub fn id(&self) -> &str {
        &self.record.id
    }

    pub fn tier(&self) -> Tier {
        self.record.tier
    }

    /// The spec that is in force.
    pub fn spec(&self) -> &Spec {
        &self.spec
    }

    /// The process that the engine sees, unless it has exited.
    pub fn process(&self) -> Result<Option<ProcessHandle>> {
        Ok(self
            .record
            .process
            .map(ProcessId::open)
            .transpose()?
            .flatten())
    }

    /// Where the host must listen for what the container sends to its `NOTIFY_SOCKET`, if it has one.
    pub fn notify_socket(&self) -> Option<PathBuf> {
        let dir = self.dir().join(NOTIFY_DIR);
        dir.exists().then(|| dir.join(NOTIFY_NAME))
    }

    /// Whether the guest that it runs in is.
    pub(crate) fn is_suspended(&self) -> bool {
        let sandbox = self
            .dir()
            .with_file_name(self.sandbox_id().unwrap_or(self.id()));
        self.tier().has_snapshots()
            && sandbox
                .join(SUSPENDED_FILE)
                .metadata()
                .is_ok_and(|it| it.len() > 0)
    }

    /// The container's private folder, which goes when it is deleted.
    pub(crate) fn dir(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn bundle_dir(&self) -> &Path {
        &self.record.bundle
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    /// Another container under the same state root.
    pub(crate) fn sibling(&self, id: &str) -> Result<Self> {
        Self::load(Folder::of(self.dir().parent().unwrap_or(self.dir()), id)?)
    }

    pub(crate) fn policy_link(&self) -> Option<&PolicyLink> {
        self.record.policy.as_ref()
    }

    pub fn audit_path(&self) -> Option<&Path> {
        self.record.audit.as_deref()
    }

    pub(crate) fn sandbox_id(&self) -> Option<&str> {
        self.record.sandbox.as_deref()
    }

    pub(crate) fn process_id(&self) -> Option<ProcessId> {
        self.record.process
    }

    pub(crate) fn cgroup(&self) -> &Cgroup {
        &self.record.cgroup
    }

    pub(crate) fn no_new_keyring(&self) -> bool {
        self.record.no_new_keyring
    }

    pub(crate) fn exec_fifo(&self) -> ExecFifo {
        ExecFifo::in_dir(self.dir())
    }

    pub(crate) fn confinement(&self) -> Result<Confinement> {
        self.folder.read(CONFINEMENT_FILE)
    }

    pub(crate) fn subject(&self) -> Subject<'_> {
        Subject {
            id: &self.record.id,
            bundle: &self.record.bundle,
            spec: &self.spec,
        }
    }
}

/// For what the runtime gives a container from its folder.
pub fn read_only_bind(source: PathBuf, destination: &str) -> Mount {
    let options = ["bind", "nosuid", "noexec", "nodev", "ro"].map(String::from);
    let mut mount = Mount::default();
    mount
        .set_source(Some(source))
        .set_destination(destination.into());
    mount.set_options(Some(options.into()));
    mount
}

#[cfg(test)]
mod tests {
    use runtier_container::spec::SpecExt;

    use super::*;
    use crate::lifecycle::status;
    use crate::{StateRoot, Status};

    const FORMAT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/state-1");

    /// The fixture is what a release wrote. It never changes: a new format gets a new one.
    #[test]
    fn state_of_format_1_opens_whole() {
        let container = StateRoot::new(FORMAT_1.as_ref())
            .unwrap()
            .load("job")
            .unwrap();
        assert_eq!(
            (container.tier(), status(&container).unwrap()),
            (Tier::Hardened, Status::Stopped)
        );
        assert_eq!(container.spec().rootfs().unwrap(), "/srv/job/rootfs");
        assert_eq!(
            container.cgroup().dir("pids").unwrap(),
            "/sys/fs/cgroup/pids/job"
        );
        let confinement = container.confinement().unwrap();
        assert!(confinement.filters.len() == 1 && !confinement.base_filter.is_empty());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("job")).unwrap();
        std::fs::write(root.path().join("job/state.json"), r#"{"version":2}"#).unwrap();
        let error = StateRoot::new(root.path())
            .unwrap()
            .load("job")
            .unwrap_err();
        assert!(error.to_string().contains("state format 2"), "{error}");
    }
}
