//! The rules by name, and the operator's say in them.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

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

/// `[hardened]` in the configuration. No annotation reaches any of it.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Settings {
    pub loosen: Vec<Rule>,
    pub require_user_namespace: bool,
    pub pids_limit: NonZeroU32,
    /// In addition to the well-known ones.
    pub engine_sockets: Vec<AbsolutePath>,
    /// Those of the container's policy, if it has one.
    #[serde(skip)]
    pub(super) secret_files: Option<Vec<PathBuf>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            loosen: Vec::new(),
            require_user_namespace: false,
            pids_limit: const { NonZeroU32::new(4096).unwrap() },
            engine_sockets: Vec::new(),
            secret_files: None,
        }
    }
}

impl Settings {
    /// Without any one of these rules, a workload could get around a policy.
    pub fn keep_within_policy(&mut self, secret_files: Vec<PathBuf>) {
        use Rule::*;
        const NEEDED: [Rule; 17] = [
            Secrets,
            IoUring,
            HostDevices,
            NoNewPrivs,
            Capabilities,
            SocketFamilies,
            HostPid,
            HostNetwork,
            HostMount,
            HostRoot,
            EngineSockets,
            KernelFiles,
            SystemFiles,
            MountTypes,
            AdminCapabilities,
            AllDevices,
            ReadOnlyPaths,
        ];
        self.loosen.retain(|rule| !NEEDED.contains(rule));
        self.secret_files = Some(secret_files);
    }

    pub fn enforces(&self, rule: Rule) -> bool {
        match rule {
            Rule::RequireUserNamespace => self.require_user_namespace,
            _ => !self.loosen.contains(&rule),
        }
    }
}

/// A relative path would guard something else in each working directory.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "PathBuf")]
pub(crate) struct AbsolutePath(pub PathBuf);

impl TryFrom<PathBuf> for AbsolutePath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if path.is_absolute() {
            Ok(Self(path))
        } else {
            Err(format!("{path:?} is not an absolute path"))
        }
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
    pub(super) fn new(rule: Rule, field: impl ToString, detail: impl ToString) -> Self {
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
