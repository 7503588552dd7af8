//! What a mount's `options` mean.

use std::path::Path;

use libc::{
    MOUNT_ATTR__ATIME, MOUNT_ATTR_NOATIME, MOUNT_ATTR_NODEV, MOUNT_ATTR_NODIRATIME,
    MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSYMFOLLOW, MOUNT_ATTR_RDONLY,
    MOUNT_ATTR_RELATIME, MOUNT_ATTR_STRICTATIME, MS_BIND, MS_DIRSYNC, MS_I_VERSION, MS_LAZYTIME,
    MS_MANDLOCK, MS_NOATIME, MS_NODEV, MS_NODIRATIME, MS_NOEXEC, MS_NOSUID, MS_NOSYMFOLLOW,
    MS_PRIVATE, MS_RDONLY, MS_REC, MS_RELATIME, MS_REMOUNT, MS_SHARED, MS_SILENT, MS_SLAVE,
    MS_STRICTATIME, MS_SYNCHRONOUS, MS_UNBINDABLE,
};
use oci_spec::runtime::Mount;

use crate::sys::MountChange;

/// The option that sets a flag, the one that clears it, the flag, and the mount attribute if it
/// is one. Each attribute also has a recursive pair of options, with an `r` in front.
const SWITCHES: [(&str, &str, u64, Option<u64>); 15] = [
    ("ro", "rw", MS_RDONLY, Some(MOUNT_ATTR_RDONLY)),
    ("nosuid", "suid", MS_NOSUID, Some(MOUNT_ATTR_NOSUID)),
    ("nodev", "dev", MS_NODEV, Some(MOUNT_ATTR_NODEV)),
    ("noexec", "exec", MS_NOEXEC, Some(MOUNT_ATTR_NOEXEC)),
    (
        "nosymfollow",
        "symfollow",
        MS_NOSYMFOLLOW,
        Some(MOUNT_ATTR_NOSYMFOLLOW),
    ),
    (
        "nodiratime",
        "diratime",
        MS_NODIRATIME,
        Some(MOUNT_ATTR_NODIRATIME),
    ),
    (
        "relatime",
        "norelatime",
        MS_RELATIME,
        Some(MOUNT_ATTR_RELATIME),
    ),
    ("noatime", "atime", MS_NOATIME, Some(MOUNT_ATTR_NOATIME)),
    (
        "strictatime",
        "nostrictatime",
        MS_STRICTATIME,
        Some(MOUNT_ATTR_STRICTATIME),
    ),
    ("sync", "async", MS_SYNCHRONOUS, None),
    ("mand", "nomand", MS_MANDLOCK, None),
    ("iversion", "noiversion", MS_I_VERSION, None),
    ("lazytime", "nolazytime", MS_LAZYTIME, None),
    ("silent", "loud", MS_SILENT, None),
    ("dirsync", "nodirsync", MS_DIRSYNC, None),
];
const PROPAGATIONS: [(&str, u64); 4] = [
    ("private", MS_PRIVATE),
    ("slave", MS_SLAVE),
    ("shared", MS_SHARED),
    ("unbindable", MS_UNBINDABLE),
];
const OTHERS: [&str; 7] = [
    "bind",
    "rbind",
    "remount",
    "defaults",
    "tmpcopyup",
    "idmap",
    "ridmap",
];

/// How far down a tree of mounts a change reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Top,
    Tree,
}

#[derive(Debug, Default)]
pub struct MountOptions {
    /// `MS_*` flags.
    pub flags: u64,
    /// What the options change on the top mount, and on the whole tree.
    pub attributes: MountChange,
    pub recursive_attributes: MountChange,
    pub propagation: Vec<(u64, Reach)>,
    pub idmap: Option<Reach>,
    pub copy_up: bool,
    /// What is left for the file system itself.
    pub data: Vec<String>,
}

impl MountOptions {
    pub fn of(mount: &Mount) -> Self {
        let mut parsed = Self::default();
        for option in mount.options().iter().flatten() {
            parsed.add(option);
        }
        if mount.typ().as_deref() == Some("bind") {
            parsed.flags |= MS_BIND;
        }
        if mount.uid_mappings().is_some() || mount.gid_mappings().is_some() {
            parsed.idmap.get_or_insert(Reach::Top);
        }
        parsed
    }

    fn add(&mut self, option: &str) {
        if let Some((on, flag, attribute)) = switch(option) {
            self.flags = if on {
                self.flags | flag
            } else {
                self.flags & !flag
            };
            attribute
                .into_iter()
                .for_each(|bit| toggle(&mut self.attributes, bit, on));
        } else if let Some((on, _, Some(bit))) = option.strip_prefix('r').and_then(switch) {
            toggle(&mut self.recursive_attributes, bit, on);
        } else if let Some(change) = propagation(option) {
            self.propagation.push(change);
        } else {
            match option {
                "bind" => self.flags |= MS_BIND,
                "rbind" => self.flags |= MS_BIND | MS_REC,
                "remount" => self.flags |= MS_REMOUNT,
                "defaults" | "" => {}
                "tmpcopyup" => self.copy_up = true,
                "idmap" => self.idmap = Some(Reach::Top),
                "ridmap" => self.idmap = Some(Reach::Tree),
                _ => self.data.push(option.to_owned()),
            }
        }
    }

    pub fn is_bind(&self) -> bool {
        self.flags & MS_BIND != 0
    }

    /// Whether a bind takes the mounts below its source along.
    pub fn is_recursive(&self) -> bool {
        self.flags & MS_REC != 0
    }

    pub fn is_read_only(&self) -> bool {
        (self.attributes.set | self.recursive_attributes.set) & MOUNT_ATTR_RDONLY != 0
    }

    /// A read-only tmpfs or /dev stays writable until the mount points and devices in it are made.
    pub(crate) fn is_read_only_later(&self, mount: &Mount) -> bool {
        let filled_by_us =
            mount.typ().as_deref() == Some("tmpfs") || mount.destination() == Path::new("/dev");
        self.flags & MS_RDONLY != 0 && !self.is_bind() && filled_by_us
    }
}

fn switch(option: &str) -> Option<(bool, u64, Option<u64>)> {
    let (on, _, flag, attribute) = SWITCHES
        .iter()
        .find(|(on, off, ..)| option == *on || option == *off)?;
    Some((option == *on, *flag, *attribute))
}

fn toggle(change: &mut MountChange, bit: u64, on: bool) {
    // The access time is one field with three values, and the kernel wants all of it cleared first.
    if bit & MOUNT_ATTR__ATIME == bit {
        change.clear |= MOUNT_ATTR__ATIME;
        change.set = if on {
            change.set & !MOUNT_ATTR__ATIME | bit
        } else {
            change.set & !bit
        };
    } else if on {
        (change.set, change.clear) = (change.set | bit, change.clear & !bit);
    } else {
        (change.set, change.clear) = (change.set & !bit, change.clear | bit);
    }
}

/// The flag and reach of an option such as `rslave`.
pub fn propagation(option: &str) -> Option<(u64, Reach)> {
    PROPAGATIONS
        .iter()
        .find_map(|(name, flag)| match option.strip_suffix(name)? {
            "" => Some((*flag, Reach::Top)),
            "r" => Some((*flag, Reach::Tree)),
            _ => None,
        })
}

/// Every option that is not passed to the file system, sorted.
pub fn known() -> Vec<String> {
    let switches = SWITCHES.iter().flat_map(|(on, off, _, attribute)| {
        [(*on, attribute.is_some()), (*off, attribute.is_some())]
    });
    let all = switches
        .chain(PROPAGATIONS.map(|(name, _)| (name, true)))
        .chain(OTHERS.map(|name| (name, false)));
    let mut names: Vec<String> = all
        .flat_map(|(name, has_recursive)| {
            [
                Some(name.to_owned()),
                has_recursive.then(|| format!("r{name}")),
            ]
        })
        .flatten()
        .collect();
    names.sort();
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(options: &[&str]) -> MountOptions {
        let mut mount = Mount::default();
        mount.set_options(Some(options.iter().map(ToString::to_string).collect()));
        MountOptions::of(&mount)
    }

    #[test]
    fn the_last_of_two_opposites_wins() {
        assert!(parse(&["rw", "ro"]).is_read_only());
        assert!(!parse(&["ro", "rw"]).is_read_only());
        assert_eq!(
            parse(&["rnoatime", "rstrictatime"])
                .recursive_attributes
                .set,
            MOUNT_ATTR_STRICTATIME
        );
    }

    #[test]
    fn only_unknown_options_reach_the_file_system() {
        let mut options = known();
        options.push("size=1k".into());
        assert_eq!(
            parse(&options.iter().map(String::as_str).collect::<Vec<_>>()).data,
            ["size=1k"]
        );
    }
}
