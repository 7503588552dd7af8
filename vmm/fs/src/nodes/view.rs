//! What the guest has cached of a file, so that `open` can tell whether that is still true.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::host::{Status, Time};
use crate::state::SavedView;

/// Two changes this close together may get one timestamp on the coarsest file systems.
const TIMESTAMP_STEP_SECONDS: u64 = 2;

#[derive(Default)]
pub struct GuestView {
    size: u64,
    links: u32,
    /// Absent after a write, when the guest asks for the times again by itself.
    modified: Option<Time>,
    /// The change time at the last open, if any later change is sure to move it.
    pub(super) contents: Option<Time>,
    /// The checksum of a link's target, once the guest has read it.
    target: Option<u32>,
}

impl GuestView {
    pub fn saved(&self) -> SavedView {
        SavedView {
            size: self.size,
            links: self.links,
            modified: self.modified,
            target: self.target,
        }
    }

    /// Nothing shows that a copy has the same contents, so its first open drops the cached pages.
    pub fn restored(saved: &SavedView) -> Self {
        Self {
            size: saved.size,
            links: saved.links,
            modified: saved.modified,
            contents: None,
            target: saved.target,
        }
    }

    /// The file is known to hold what the guest has cached.
    pub fn note_same_contents(&mut self, status: &Status) {
        self.contents = Some(status.changed());
    }

    pub fn note_target(&mut self, target: &[u8]) {
        self.target = Some(crc32fast::hash(target));
    }

    pub fn target_is_current(&self, target: &[u8]) -> bool {
        self.target.is_none_or(|sum| sum == crc32fast::hash(target))
    }

    pub fn note_attributes(&mut self, status: &Status) {
        self.size = status.0.stx_size;
        self.links = status.0.stx_nlink;
        self.modified = Some(status.modified());
    }

    pub fn note_write(&mut self, end: u64) {
        self.size = self.size.max(end);
        self.modified = None;
    }

    pub fn attributes_are_current(&self, status: &Status) -> bool {
        self.size == status.0.stx_size
            && self.links == status.0.stx_nlink
            && self.modified.is_none_or(|time| time == status.modified())
    }

    /// Returns whether the pages that the guest has cached since the last open are current.
    pub fn note_open(&mut self, status: &Status) -> bool {
        let changed = status.changed();
        let unchanged = self.contents == Some(changed);
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let settled = now.is_ok_and(|now| {
            let horizon = now.as_secs().saturating_sub(TIMESTAMP_STEP_SECONDS);
            changed.0 < horizon.cast_signed()
        });
        self.contents = settled.then_some(changed);
        unchanged
    }
}
