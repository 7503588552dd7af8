//! Device rules: a controller's files on v1, and an eBPF program on v2.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;

use oci_spec::runtime::LinuxDeviceCgroup;
use rustix::io::Errno;

use super::Cgroup;
use super::device_filter::compile;
use super::device_rule::{CHARACTER, MKNOD, Rule};
use super::files::write;
use crate::{Context, Error, Result, bpf};

/// null, zero, full, random, urandom, tty, ptmx and tun, which runc also allows to every container.
const ALWAYS_ALLOWED: [(u32, u32); 8] = [
    (1, 3),
    (1, 5),
    (1, 7),
    (1, 8),
    (1, 9),
    (5, 0),
    (5, 2),
    (10, 200),
];
const PTS_MAJOR: u32 = 136;
/// What Docker's rules add to those: /dev/console, and no /dev/fuse.
const DOCKERS_OWN: &str = r#"[{"allow":true,"type":"c","major":5,"minor":1,"access":"rwm"},
    {"allow":false,"type":"c","major":10,"minor":229,"access":"rwm"}]"#;

/// The instructions of filters, with the programs that the kernel has made of them.
static KEPT_FILTERS: OnceLock<Vec<(Vec<u64>, OwnedFd)>> = OnceLock::new();

/// Loads the filters that most specs come to, for all of the caller's later containers. The caller
/// must never close descriptors that it does not own.
pub fn keep_usual_device_filters() -> Result<()> {
    let load = |given: &[LinuxDeviceCgroup]| {
        let program = compile(&effective_rules(given)?);
        let filter = bpf::load(bpf::Kind::DeviceFilter, &program);
        Ok((program, filter.action("load a device filter")?))
    };
    let dockers: Vec<_> = crate::spec::parse(DOCKERS_OWN.as_bytes())?;
    let filters = [load(&[]), load(&dockers)]
        .into_iter()
        .collect::<Result<_>>()?;
    KEPT_FILTERS.get_or_init(|| filters);
    Ok(())
}

fn load_filter(rules: &[Rule]) -> io::Result<OwnedFd> {
    let program = compile(rules);
    match KEPT_FILTERS
        .get()
        .into_iter()
        .flatten()
        .find(|kept| kept.0 == program)
    {
        Some((_, filter)) => filter.try_clone(),
        None => bpf::load(bpf::Kind::DeviceFilter, &program),
    }
}

/// Whether every container may open this character device. `None` is any minor.
pub fn is_always_allowed(major: i64, minor: Option<i64>) -> bool {
    let is_it = |&(a, b): &(u32, u32)| (i64::from(a), Some(i64::from(b))) == (major, minor);
    major == i64::from(PTS_MAJOR) || ALWAYS_ALLOWED.iter().any(is_it)
}

/// The rules in force, in order. The first covers everything, and is a denial unless the spec says otherwise.
fn effective_rules(given: &[LinuxDeviceCgroup]) -> Result<Vec<Rule>> {
    let mut rules = vec![Rule::DENY_ALL];
    for rule in given {
        let rule = Rule::parse(rule)?;
        if rule.covers_all() {
            rules.clear();
        }
        rules.extend((rule.access != 0).then_some(rule));
    }
    let allow = Rule {
        allow: true,
        kind: Some(CHARACTER),
        ..Rule::DENY_ALL
    };
    rules.push(Rule {
        kind: None,
        access: MKNOD,
        ..allow
    });
    rules.push(Rule {
        major: Some(PTS_MAJOR),
        ..allow
    });
    rules.extend(ALWAYS_ALLOWED.map(|(major, minor)| Rule {
        major: Some(major),
        minor: Some(minor),
        ..allow
    }));
    Ok(rules)
}

impl Cgroup {
    /// Denies every device but the usual ones and those that `given` allows.
    pub fn restrict_devices(&self, given: &[LinuxDeviceCgroup]) -> Result<()> {
        let rules = effective_rules(given)?;
        if self.rootless && self.dir("devices").is_none() {
            return Ok(());
        }
        match self.enforce(&rules) {
            // Only the host's root may set rules. Anyone else's container can open no more than that user can.
            Err(error) if self.rootless && (error.is(Errno::PERM) || error.is(Errno::ACCESS)) => {
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn enforce(&self, rules: &[Rule]) -> Result<()> {
        let dir = self.required_dir("devices")?;
        if self.unified {
            return load_filter(rules)
                .and_then(|filter| bpf::attach_to_cgroup(filter.as_fd(), File::open(dir)?.as_fd()))
                .action("attach the device filter");
        }
        check_expressible_on_v1(rules)?;
        let write_rules = || {
            rules.iter().try_for_each(|rule| {
                let file = if rule.allow {
                    "devices.allow"
                } else {
                    "devices.deny"
                };
                rule.lines()
                    .iter()
                    .try_for_each(|line| write(dir, file, line))
            })
        };
        if !rules[0].allow {
            return self.keep_device_list(write_rules);
        }
        // It has only lists of allowances, and its next reload would allow everything.
        if self.scope.is_some() && rules.iter().any(|rule| !rule.allow) {
            return Err(Error::Spec(
                "systemd cannot keep a device denial after an allow-all rule on cgroup v1".into(),
            ));
        }
        write_rules()
    }
}

/// v1 silently ignores a denial that would cut a hole in a wider allowance.
fn check_expressible_on_v1(rules: &[Rule]) -> Result<()> {
    fn meets<T: PartialEq>(left: Option<T>, right: Option<T>) -> bool {
        left.is_none() || right.is_none() || left == right
    }
    for (index, denial) in rules.iter().enumerate().filter(|(_, rule)| !rule.allow) {
        let cuts = |earlier: &Rule| {
            let overlaps = meets(earlier.kind, denial.kind)
                && meets(earlier.major, denial.major)
                && meets(earlier.minor, denial.minor);
            let same_numbers = (earlier.major, earlier.minor) == (denial.major, denial.minor);
            earlier.allow && earlier.access & denial.access != 0 && overlaps && !same_numbers
        };
        if !rules[0].allow && rules[..index].iter().any(cuts) {
            return Err(Error::Spec(format!(
                "cgroup v1 cannot deny {:?} after a rule that allows part of it",
                denial.lines()
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::SpecExt;

    fn rules(json: &str) -> Vec<Rule> {
        effective_rules(&crate::spec::parse::<Vec<LinuxDeviceCgroup>>(json.as_bytes()).unwrap())
            .unwrap()
    }

    #[test]
    fn dockers_rules_come_to_a_filter_that_is_kept() {
        let json = include_bytes!("../../../../conformance/fixtures/docker-28.json");
        let spec: oci_spec::runtime::Spec = crate::spec::parse(json).unwrap();
        let given = spec.resources().unwrap().devices().as_ref().unwrap();
        let filter = compile(&effective_rules(given).unwrap());
        assert_eq!(filter, compile(&rules(DOCKERS_OWN)));
        assert_ne!(filter, compile(&rules("[]")));
    }

    #[test]
    fn a_read_only_allowance_for_every_type_does_not_become_allow_all() {
        assert_eq!(
            rules(r#"[{"allow":true,"access":"r"}]"#)[1].lines(),
            ["b *:* r", "c *:* r"]
        );
    }

    #[test]
    fn a_hole_in_a_wildcard_is_refused_on_v1() {
        let hole = r#"{"allow":false,"type":"c","major":4,"minor":1}"#;
        assert!(
            check_expressible_on_v1(&rules(&format!(
                r#"[{{"allow":true,"type":"c","major":4,"access":"rwm"}},{hole}]"#
            )))
            .is_err()
        );
        assert!(
            check_expressible_on_v1(&rules(&format!(
                r#"[{{"allow":true,"access":"rwm"}},{hole}]"#
            )))
            .is_ok()
        );
    }
}
