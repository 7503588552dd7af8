//! Whose a cgroup is. A stopped container's is empty, so another container may move in.

use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::Cgroup;

/// Only the host's root can set it, so a container cannot disown its cgroup.
const OWNER: &str = "trusted.runtier.owner";

pub(super) fn new_mark() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    format!(
        "{}-{}",
        std::process::id(),
        now.unwrap_or_default().as_nanos()
    )
}

impl Cgroup {
    /// An unprivileged user cannot, and its cgroups are then told apart by their paths alone.
    pub(super) fn mark_as_ours(&self) {
        if let (Some(dir), Some(mark)) = (self.top(), &self.mark) {
            let _ = setxattr(dir, OWNER, mark.as_bytes(), XattrFlags::empty());
        }
    }

    /// Lets go of the folders if they are another container's by now, so that nothing done to this
    /// one reaches it.
    pub fn forget_if_taken(&mut self) {
        let mut found = [0_u8; 64];
        if let (Some(dir), Some(mark)) = (self.top(), &self.mark)
            && getxattr(dir, OWNER, &mut found)
                .is_ok_and(|length| found[..length] != *mark.as_bytes())
        {
            *self = Self::default();
        }
    }
}
