//! One rule of `linux.resources.devices`.

use oci_spec::runtime::{LinuxDeviceCgroup, LinuxDeviceType};

use crate::{Error, Result};

pub const BLOCK: u8 = 1;

pub const CHARACTER: u8 = 2;

/// The kernel's bits for mknod, read and write.
pub const ACCESS: [(char, u8); 3] = [('m', 1), ('r', 2), ('w', 4)];

pub const MKNOD: u8 = 1;

pub(super) const ALL_ACCESS: u8 = 7;

/// `None` matches anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rule {
    pub allow: bool,
    pub kind: Option<u8>,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub access: u8,
}

impl Rule {
    pub const DENY_ALL: Self = Self {
        allow: false,
        kind: None,
        major: None,
        minor: None,
        access: ALL_ACCESS,
    };

    pub fn parse(rule: &LinuxDeviceCgroup) -> Result<Self> {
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
        // What is left unsaid may widen a denial, but never an allowance.
        let letters = rule
            .access()
            .as_deref()
            .or((!rule.allow()).then_some("rwm"));
        let letters = letters
            .filter(|letters| letters.contains(['r', 'w', 'm']))
            .ok_or_else(|| {
                Error::Spec(format!(
                    "device rule {:?} must give its access as some of r, w and m",
                    rule.to_string()
                ))
            })?;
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

    pub fn covers_all(&self) -> bool {
        Self {
            allow: false,
            ..*self
        } == Self::DENY_ALL
    }

    /// The lines for v1, where the type `a` would ignore the numbers and the access.
    pub fn lines(&self) -> Vec<String> {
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
