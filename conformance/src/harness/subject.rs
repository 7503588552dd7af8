//! What a case runs against.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The reference: it shows that a case expects the right thing.
    Runc,
    Plain,
    Hardened,
    Gvisor,
    Vm,
}

impl Subject {
    pub fn selected() -> Vec<Self> {
        std::env::var("RUNTIER_SUBJECTS")
            .expect("RUNTIER_SUBJECTS is not set; start the suite with conformance/suite")
            .split([',', ' '])
            .filter(|name| !name.is_empty())
            .map(Self::named)
            .collect()
    }

    pub fn named(name: &str) -> Self {
        [
            Self::Runc,
            Self::Plain,
            Self::Hardened,
            Self::Gvisor,
            Self::Vm,
        ]
        .into_iter()
        .find(|subject| subject.name() == name)
        .unwrap_or_else(|| {
            panic!("unknown subject {name}; use runc, plain, hardened, gvisor or vm")
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Runc => "runc",
            Self::Plain => "plain",
            Self::Hardened => "hardened",
            Self::Gvisor => "gvisor",
            Self::Vm => "vm",
        }
    }

    pub fn program(self) -> String {
        match self {
            Self::Runc => super::lab("runc"),
            _ => super::lab("prefix/bin/runtier"),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
