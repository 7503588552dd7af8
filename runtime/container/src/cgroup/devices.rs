//! Device rules: a controller's files on v1, and an eBPF program on v2.

use std::fs::File;
use std::os::fd::AsFd;

use oci_spec::runtime::{LinuxDeviceCgroup, LinuxDeviceType};

use super::{Cgroup, write};
use crate::{Context, Error, Result, sys};

const BLOCK: u8 = 1;
const CHARACTER: u8 = 2;
/// The kernel's bits for mknod, read and write.
const ACCESS: [(char, u8); 3] = [('m', 1), ('r', 2), ('w', 4)];
const MKNOD: u8 = 1;
const ALL_ACCESS: u8 = 7;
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

/// `None` matches anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rule {
    allow: bool,
    kind: Option<u8>,
    major: Option<u32>,
    minor: Option<u32>,
    access: u8,
}

impl Rule {
    const DENY_ALL: Self = Self {
        allow: false,
        kind: None,
        major: None,
        minor: None,
        access: ALL_ACCESS,
    };

    fn parse(rule: &LinuxDeviceCgroup) -> Result<Self> {
        let invalid = || Error::Spec(format!("invalid device rule {:?}", rule.to_string()));
        let number = |value: Option<i64>| {
            value
                .filter(|value| *value != -1)
                .map(|value| {
                    i32::try_from(value)
                        .ok()
                        .and_then(|value| u32::try_from(value).ok())
                        .ok_or_else(invalid)
                })
                .transpose()
        };
        let letters = rule.access().as_deref().unwrap_or("rwm");
        Ok(Self {
            allow: rule.allow(),
            kind: match rule.typ().unwrap_or(LinuxDeviceType::A) {
                LinuxDeviceType::A => None,
                LinuxDeviceType::B => Some(BLOCK),
                LinuxDeviceType::C | LinuxDeviceType::U => Some(CHARACTER),
                LinuxDeviceType::P => return Err(invalid()),
            },
            major: number(rule.major())?,
            minor: number(rule.minor())?,
            access: ACCESS
                .iter()
                .filter(|(letter, _)| letters.contains(*letter))
                .map(|(_, bit)| bit)
                .sum(),
        })
    }

    fn covers_all(&self) -> bool {
        Self {
            allow: false,
            ..*self
        } == Self::DENY_ALL
    }

    /// The lines for v1, where the type `a` would ignore the numbers and the access.
    fn lines(&self) -> Vec<String> {
        if self.covers_all() {
            return vec!["a".into()];
        }
        let number = |value: Option<u32>| value.map_or("*".into(), |value| value.to_string());
        let access: String = ACCESS
            .iter()
            .filter(|(_, bit)| self.access & bit != 0)
            .map(|(letter, _)| letter)
            .collect();
        let kinds = [(BLOCK, 'b'), (CHARACTER, 'c')]
            .into_iter()
            .filter(|(kind, _)| self.kind.is_none_or(|own| own == *kind));
        kinds
            .map(|(_, letter)| {
                format!(
                    "{letter} {}:{} {access}",
                    number(self.major),
                    number(self.minor)
                )
            })
            .collect()
    }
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
        // Only the host's root may set rules. Anyone else's container can open no more than that user can.
        if self.rootless {
            return Ok(());
        }
        let dir = self.required_dir("devices")?;
        if self.unified {
            return File::open(dir)
                .and_then(|dir| sys::attach_device_filter(dir.as_fd(), &compile(&rules)))
                .action("attach the device filter");
        }
        check_expressible_on_v1(&rules)?;
        for rule in &rules {
            let file = if rule.allow {
                "devices.allow"
            } else {
                "devices.deny"
            };
            rule.lines()
                .iter()
                .try_for_each(|line| write(dir, file, line))?;
        }
        Ok(())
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

/// A program in which the last rule that matches decides, for each kind of access.
fn compile(rules: &[Rule]) -> Vec<u64> {
    const LOAD_WORD: u8 = 0x61;
    const MOVE: u8 = 0xb7;
    const AND: u8 = 0x57;
    const OR: u8 = 0x47;
    const SHIFT_RIGHT: u8 = 0x77;
    const AND_REGISTER: u8 = 0x5f;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const EXIT: u8 = 0x95;
    // Registers: the verdict, the request, its four fields, and the kinds of access denied so far.
    let (verdict, request, kind, access, major, minor, denied) = (0, 1, 2, 3, 4, 5, 6);
    let op = |code: u8, target: u8, source: u8, offset: usize, operand: u32| {
        u64::from(code)
            | u64::from(source << 4 | target) << 8
            | (offset as u64) << 16
            | u64::from(operand) << 32
    };
    let mut program = vec![
        op(LOAD_WORD, kind, request, 0, 0),
        op(AND, kind, 0, 0, 0xffff),
        op(LOAD_WORD, access, request, 0, 0),
        op(SHIFT_RIGHT, access, 0, 0, 16),
        op(LOAD_WORD, major, request, 4, 0),
        op(LOAD_WORD, minor, request, 8, 0),
        op(MOVE, denied, 0, 0, ALL_ACCESS.into()),
    ];
    for rule in rules {
        let tests = [
            (kind, rule.kind.map(u32::from)),
            (major, rule.major),
            (minor, rule.minor),
        ];
        let tests: Vec<(u8, u32)> = tests
            .into_iter()
            .filter_map(|(register, value)| Some((register, value?)))
            .collect();
        for (index, (register, value)) in tests.iter().enumerate() {
            program.push(op(
                SKIP_UNLESS_EQUAL,
                *register,
                0,
                tests.len() - index,
                *value,
            ));
        }
        program.push(match rule.allow {
            true => op(AND, denied, 0, 0, (ALL_ACCESS & !rule.access).into()),
            false => op(OR, denied, 0, 0, rule.access.into()),
        });
    }
    program.extend([
        op(MOVE, verdict, 0, 0, 0),
        op(AND_REGISTER, denied, access, 0, 0),
        op(SKIP_UNLESS_EQUAL, denied, 0, 1, 0),
        op(MOVE, verdict, 0, 0, 1),
        op(EXIT, 0, 0, 0, 0),
    ]);
    program
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(json: &str) -> Vec<Rule> {
        effective_rules(&crate::spec::parse::<Vec<LinuxDeviceCgroup>>(json.as_bytes()).unwrap())
            .unwrap()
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
                r#"[{{"allow":true,"type":"c","major":4}},{hole}]"#
            )))
            .is_err()
        );
        assert!(check_expressible_on_v1(&rules(&format!(r#"[{{"allow":true}},{hole}]"#))).is_ok());
    }
}
