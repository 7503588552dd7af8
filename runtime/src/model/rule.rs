//! The rules by name.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    NoNewPrivs,
    Capabilities,
    MaskedPaths,
    ReadOnlyPaths,
    PidsLimit,
    Landlock,

    IoUring,
    Userfaultfd,
    Bpf,
    PerfEvents,
    Keyrings,
    UserNamespaces,
    Mounting,
    Modules,
    Kexec,
    SocketFamilies,
    TerminalInjection,
    RareCalls,
    UnknownCalls,

    HostPid,
    HostIpc,
    HostNetwork,
    HostUts,
    HostMount,
    HostRoot,
    EngineSockets,
    KernelFiles,
    SystemFiles,
    Secrets,
    MountTypes,
    SharedMounts,
    AdminCapabilities,
    AllDevices,
    HostDevices,
    /// Off until `require_user_namespace` turns it on, so there is nothing to loosen.
    #[serde(skip_deserializing)]
    RequireUserNamespace,
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// What a rule changed or refused, and in which field of the spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub field: String,
    pub detail: String,
}

impl Finding {
    pub fn new(rule: Rule, field: impl ToString, detail: impl ToString) -> Self {
        let (field, detail) = (field.to_string(), detail.to_string());
        Self {
            rule,
            field,
            detail,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (field, detail) = (&self.field, &self.detail);
        write!(formatter, "{field}: {detail} (rule {})", self.rule)
    }
}
