//! What a container's processes are confined by.

use oci_spec::runtime::{LinuxSeccomp, Spec};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::seccomp::Filter;
use crate::spec::SpecExt;

/// What binds every process of a container alike, whatever its own settings say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// Loaded in this order.
    pub filters: Vec<Filter>,
    /// A tier's own BPF program, or nothing. It goes in before `filters`, which may forbid loading it.
    pub base_filter: Vec<u64>,
    /// Every mount is `nosuid`.
    #[serde(default)]
    pub ignores_file_capabilities: bool,
    /// Landlock: no signals to, and no abstract sockets of, any but the process and its descendants.
    pub scope_signals: bool,
    pub scope_abstract_sockets: bool,
}

impl Confinement {
    /// Exactly what the spec asks for.
    pub fn of(spec: &Spec) -> Result<Self> {
        let profile = spec.linux_field(oci_spec::runtime::Linux::seccomp);
        Ok(Self {
            filters: profile
                .map(Filter::compile)
                .transpose()?
                .into_iter()
                .collect(),
            ..Self::default()
        })
    }

    /// The same on gVisor. It refuses the flags, which change no call's outcome. It has only the
    /// native calls, and spends time on each instruction of a filter at every `exec`.
    pub fn on_gvisor(spec: &Spec) -> Result<Self> {
        let mut profile = spec.linux_field(oci_spec::runtime::Linux::seccomp).cloned();
        let compile = |it: &mut LinuxSeccomp| {
            Filter::compile(it.set_architectures(None).set_flags(Some(Vec::new())))
        };
        Ok(Self {
            filters: profile.iter_mut().map(compile).collect::<Result<_>>()?,
            ..Self::default()
        })
    }
}
