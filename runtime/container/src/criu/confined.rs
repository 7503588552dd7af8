//! Asks the kernel whether restored processes are confined as their spec says.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, Spec};
use rustix::process::Pid;

use crate::mountinfo::{self, MountEntry};
use crate::namespaces::{is_same, name_of};
use crate::spec::SpecExt;
use crate::{CapabilitySets, Confinement, Context, Error, Result};

const RESTRICTING: [&str; 5] = ["ro", "nosuid", "nodev", "noexec", "nosymfollow"];

/// For each mount point, the flags by which its last mount restricts.
pub type Restrictions = BTreeMap<String, Vec<String>>;

pub fn restrictions(table: &[MountEntry]) -> Restrictions {
    let is_covered =
        |it: &MountEntry| (table.iter()).any(|top| top.parent == it.id && top.point == it.point);
    let each = table.iter().filter(|it| !is_covered(it)).map(|mount| {
        let flags = mount.flags.split(',').filter(|it| RESTRICTING.contains(it));
        let point = mount.point.to_string_lossy();
        (point.into(), flags.map(String::from).collect())
    });
    each.collect()
}

fn refuse(what: impl std::fmt::Display) -> Result<()> {
    Err(Error::Refused(format!(
        "the restored container would be less confined than a new one: {what}"
    )))
}

pub fn check_mounts(pid: Pid, saved: &Restrictions) -> Result<()> {
    let found = restrictions(&mountinfo::of(pid)?);
    for (point, flags) in saved {
        let Some(now) = found.get(point) else {
            return refuse(format_args!("nothing is mounted at {point:?}"));
        };
        if let Some(flag) = flags.iter().find(|it| !now.contains(it)) {
            return refuse(format_args!("the mount at {point:?} is not {flag}"));
        }
    }
    match found.keys().find(|point| !saved.contains_key(*point)) {
        Some(point) => refuse(format_args!("it has gained a mount at {point:?}")),
        None => Ok(()),
    }
}

/// Each thread has its own credentials, filters and namespaces.
pub fn check_threads(pid: i32, spec: &Spec, confinement: &Confinement) -> Result<()> {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let threads: Vec<PathBuf> = threads.action("list a restored process's threads")?;
    for thread in threads {
        let status = fs::read(thread.join("status")).action("read a restored thread's status")?;
        let shares_namespace = spec.linux_list(Linux::namespaces).iter().any(|entry| {
            let name = name_of(entry.typ());
            let own = Path::new("/proc/self/ns").join(name);
            entry.path().is_none() && is_same(&thread.join("ns").join(name), &own)
        });
        let fault = fault_in(&String::from_utf8_lossy(&status), spec, confinement)?;
        if let Some(fault) = fault.or(shares_namespace.then_some("is in a namespace of the host")) {
            return refuse(format_args!("a thread {fault}"));
        }
    }
    Ok(())
}

fn fault_in(status: &str, spec: &Spec, confinement: &Confinement) -> Result<Option<&'static str>> {
    let field = |name: &str, radix| {
        let mut lines = status.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
        u64::from_str_radix(value.trim(), radix).ok()
    };
    let process = spec.first_process()?;
    let (bounding, held) = CapabilitySets::of(process).ceilings();
    let exceeds = |name, ceiling: u64| field(name, 16).is_none_or(|set| set & !ceiling != 0);
    let filters = confinement.filters.len() + usize::from(!confinement.base_filter.is_empty());
    let sets = ["CapInh", "CapPrm", "CapEff", "CapAmb"];
    Ok(
        if process.no_new_privileges() == Some(true) && field("NoNewPrivs", 10) != Some(1) {
            Some("lacks no_new_privs")
        } else if field("Seccomp_filters", 10).unwrap_or(0) < filters as u64 {
            Some("lacks a seccomp filter")
        } else if exceeds("CapBnd", bounding) || sets.iter().any(|set| exceeds(set, held)) {
            Some("has capabilities that the bundle does not grant")
        } else {
            None
        },
    )
}
