//! `linux.sysctl`.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;

use oci_spec::runtime::{Linux, Spec};
use rustix::fs::{Mode, OFlags, PROC_SUPER_MAGIC, ResolveFlags, fstat, fstatfs, open, openat2};

use crate::spec::SpecExt;
use crate::{Context, Error, Result};

const PROC_ROOT_INODE: u64 = 1;

/// /proc, once it is known to be the top of a real procfs.
pub(crate) fn open_procfs() -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let proc = open("/proc", flags, Mode::empty()).action("open /proc")?;
    let genuine = fstatfs(&proc).is_ok_and(|fs| fs.f_type == PROC_SUPER_MAGIC)
        && fstat(&proc).is_ok_and(|stat| stat.st_ino == PROC_ROOT_INODE);
    if genuine {
        Ok(proc)
    } else {
        Err(Error::Refused("/proc is not a procfs mount".into()))
    }
}

pub fn write_all(spec: &Spec) -> Result<()> {
    write_some(spec, |_| true)
}

pub(crate) fn write_some(spec: &Spec, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    let Some(sysctls) = spec
        .linux_field(Linux::sysctl)
        .filter(|sysctls| !sysctls.is_empty())
    else {
        return Ok(());
    };
    let proc = open_procfs()?;
    // A mount or link on the way could send the write to core_pattern (CVE-2025-52881).
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS;
    for (key, value) in sysctls.iter().filter(|(key, _)| is_wanted(key)) {
        let action = || format!("set sysctl {key}");
        let file = openat2(
            &proc,
            format!("sys/{}", path_of(key)),
            OFlags::WRONLY | OFlags::CLOEXEC,
            Mode::empty(),
            resolve,
        );
        File::from(file.with_action(action)?)
            .write_all(value.as_bytes())
            .with_action(action)?;
    }
    Ok(())
}

/// As in sysctl(8), the first separator divides the parts, and the other stands for a dot.
pub(crate) fn path_of(key: &str) -> String {
    if key.chars().find(|c| matches!(c, '.' | '/')) == Some('/') {
        return key.to_owned();
    }
    key.split('.')
        .map(|part| part.replace('/', "."))
        .collect::<Vec<_>>()
        .join("/")
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_interface_name_may_hold_a_dot() {
        for key in [
            "net.ipv4.conf.eth0/100.rp_filter",
            "net/ipv4/conf/eth0.100/rp_filter",
        ] {
            assert_eq!(super::path_of(key), "net/ipv4/conf/eth0.100/rp_filter");
        }
    }
}
