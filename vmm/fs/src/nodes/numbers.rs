//! The inode numbers that the guest sees: the host's own, unless two files would then share one.

use std::collections::HashMap;

use rustix::io::{Errno, Result};

use crate::host::Identity;

/// Numbers are told apart by a tag from this bit up.
const TAG_SHIFT: u32 = 48;

#[derive(Default)]
pub struct Numbers {
    /// By device and attempt: a later attempt is made if a tagged number is reserved.
    tags: HashMap<(u64, u16), u16>,
    /// The numbers from before a restore, sorted. The copy uses the same ones for other files.
    reserved: Vec<u64>,
    /// Which file of the copy has taken over each. This outlasts the file's node.
    inherited: HashMap<Identity, u64>,
}

impl Numbers {
    pub fn reserve(&mut self, mut numbers: Vec<u64>) {
        numbers.sort_unstable();
        self.reserved = numbers;
    }

    pub fn inherit(&mut self, identity: Identity, number: u64) {
        self.inherited.entry(identity).or_insert(number);
    }

    pub fn are_inherited(&self) -> bool {
        !self.reserved.is_empty()
    }

    /// `is_foreign` says that the guest takes the file for part of another device.
    pub fn of(&mut self, identity: Identity, is_foreign: bool) -> Result<u64> {
        if let Some(&number) = self.inherited.get(&identity) {
            return Ok(number);
        }
        let is_free = |number| self.reserved.binary_search(&number).is_err();
        if !is_foreign && is_free(identity.inode) {
            return Ok(identity.inode);
        }
        for attempt in 0..u16::MAX {
            let unused = u16::try_from(self.tags.len() + 1).map_err(|_| Errno::NFILE)?;
            let tag = self.tags.entry((identity.device, attempt));
            let number = identity.inode ^ (u64::from(*tag.or_insert(unused)) << TAG_SHIFT);
            if is_free(number) {
                return Ok(number);
            }
        }
        Err(Errno::NFILE)
    }
}
