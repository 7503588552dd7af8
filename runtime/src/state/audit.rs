//! Where each container's audit log is, and the runtime's own records in it.

use std::fs::File;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Process;
use runtier_audit::{Event, Log, sha256};
use runtier_container::Context;

use super::container::Container;
use super::folder::Folder;
use crate::model::{Config, Result};

const MAX_ARGUMENTS: usize = 4096;

/// Every container that has had this ID is in the one file, in turn.
pub fn audit_log_of(id: &str, config: &Config) -> Result<PathBuf> {
    Folder::of(&config.audit.dir, id)?;
    let name = match id.len() {
        ..250 => format!("{id}.jsonl"),
        _ => format!("{id:.180}@{}.jsonl", sha256(id.as_bytes())),
    };
    Ok(std::path::absolute(config.audit.dir.join(name)).action("find the audit log")?)
}

impl Container {
    /// What cannot be recorded is not done.
    pub(crate) fn audit(&self, event: &Event) -> Result<()> {
        let Some(path) = self.audit_path() else {
            return Ok(());
        };
        let recorded = Log::new(open(path)?, self.id()).record(event);
        Ok(recorded.with_action(|| format!("write the audit log {}", path.display()))?)
    }

    /// For what takes something from the workload, which a full disk must not prevent.
    pub(crate) fn audit_if_possible(&self, event: &Event) {
        if let Err(error) = self.audit(event) {
            log::warn!("{error}");
        }
    }

    pub(crate) fn open_audit(&self) -> Result<File> {
        open(self.audit_path().expect("a policy brings a log"))
    }
}

pub fn exec_event(process: &Process) -> Event {
    let (args, uid) = (logged_args(process), process.user().uid());
    Event::Exec { args, uid }
}

/// The environment is left out, since that is where people put what must not be logged.
pub fn logged_args(process: &Process) -> Vec<String> {
    let (mut room, mut args) = (MAX_ARGUMENTS, Vec::new());
    for argument in process.args().iter().flatten() {
        args.push(argument[..argument.floor_char_boundary(room)].to_owned());
        let Some(left) = room.checked_sub(argument.len() + 1) else {
            args.push("...".into());
            break;
        };
        room = left;
    }
    args
}

fn open(path: &Path) -> Result<File> {
    let opened = runtier_audit::open(path);
    Ok(opened.with_action(|| format!("open the audit log {}", path.display()))?)
}
