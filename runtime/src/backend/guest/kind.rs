//! What differs between the kinds of guest, as the runtime's commands see it.

use std::os::fd::OwnedFd;

use runtier_container::describe;

use crate::backend::{Creation, OomEvents, Spawned};
use crate::host::large_files::LentFolder;
use crate::model::{Config, CreateOptions, Layout, Problem, Result};
use crate::state::manifest::Part;
use crate::state::{Container, Roster};

const TUN: &str = "/dev/net/tun";

pub trait GuestKind {
    fn problems(&self, config: &Config) -> Vec<Problem>;

    fn try_out(&self, _: &Config) -> Option<Problem> {
        None
    }

    /// A container with a new guest.
    fn spawn<'a>(&self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>>;

    /// Refuses a new member that does not fit the snapshot that it names.
    fn check_member(&self, _: Creation<'_>, _: &Layout) -> Result<()> {
        Ok(())
    }

    /// The member has joined. If it was the last that a snapshot waited for, that takes the guest's place.
    fn complete_pod(&self, _: Creation<'_>, _sandbox: &Container) -> Result<()> {
        Ok(())
    }

    /// Makes the guest, and the host's cgroup around it, fit the roster after `change`. `apply`
    /// changes the limits inside, at the moment when there is room for both the old and the new.
    fn refit(
        &self,
        sandbox: &Container,
        change: impl FnOnce(&mut Roster),
        apply: impl FnOnce() -> Result<()>,
    ) -> Result<()>;

    /// Once the container's processes have gone.
    fn clean_up(&self, _: &Container) -> Result<()> {
        Ok(())
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>>;

    /// Before a checkpoint on a tmpfs, which stays charged to the sandbox that wrote it.
    fn make_room(&self, sandbox: &Container) -> Result<()>;

    /// Makes the places of a new checkpoint, and returns the descriptors for the supervisor.
    fn lend(
        &self,
        folder: &mut LentFolder<'_>,
        roster: &Roster,
        generation: u64,
    ) -> std::io::Result<Vec<OwnedFd>>;

    /// Once the supervisor has filled them, returns the parts that it wrote.
    fn collect(
        &self,
        folder: &mut LentFolder<'_>,
        roster: &Roster,
        generation: u64,
    ) -> std::io::Result<Vec<Part>>;
}

/// What keeps a guest of any kind from running.
pub fn host_problems(of_kind: impl IntoIterator<Item = Problem>) -> Vec<Problem> {
    let mut problems = Vec::new();
    if !rustix::process::geteuid().is_root() {
        let cause = "only root can build a guest's jail and network";
        problems.push(Problem::new("needs-root", cause, "Run as root."));
    }
    problems.extend(of_kind);
    if let Err(error) = std::fs::metadata(TUN) {
        let cause = format!("cannot find {TUN}: {}", describe(&error));
        let cure = "Load the module `tun`, or pass the device into this container.";
        problems.push(Problem::new("tun-missing", cause, cure));
    }
    problems
}

/// The kernel's processes hold the members' memory. With a pause container's score, the host would
/// kill other pods before them.
pub fn rank_kernel(sandbox: &Container, roster: &Roster) -> Result<()> {
    let (Some(score), Some(supervisor)) = (roster.oom_score(), sandbox.process_id()) else {
        return Ok(());
    };
    let pids = sandbox.pids()?.into_iter();
    for pid in pids.filter(|pid| *pid != supervisor.pid) {
        // It may be an exec's proxy process that has just ended, or we may not lower scores.
        let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string());
    }
    Ok(())
}
