//! Seccomp profiles, compiled in one place and loaded in another.

pub mod assembler;
mod compile;
mod enosys;
mod shorten;
#[cfg(test)]
mod shorten_tests;

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use oci_spec::runtime::{Linux, LinuxSeccompFilterFlag as Flag, Spec};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};
use serde_json::json;

pub use shorten::shorten;

use crate::channel::send_descriptor;
use crate::hooks::State;
use crate::spec::{OCI_VERSION, SpecExt};
use crate::{Context, Error, Result, sys};

const FLAG_LOG: u32 = 1 << 1;
const FLAG_SPEC_ALLOW: u32 = 1 << 2;
const FLAG_NEW_LISTENER: u32 = 1 << 3;
const FLAG_WAIT_KILLABLE_RECV: u32 = 1 << 5;

/// A classic BPF program, ready for the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    instructions: Vec<u64>,
    flags: u32,
}

impl Filter {
    /// Whether the filter hands system calls to an agent.
    pub fn notifies(&self) -> bool {
        self.flags & FLAG_NEW_LISTENER != 0
    }

    /// Binds the calling thread to one of runtier's own, and leaves the speculation controls as they are.
    pub fn load_own(program: &[u64]) -> std::io::Result<()> {
        sys::seccomp_filter(program, FLAG_SPEC_ALLOW).map(drop)
    }

    /// Binds the calling thread. Returns the listener, which closes on exec, if there is one.
    pub fn load(&self) -> Result<Option<RawFd>> {
        let listener = sys::seccomp_filter(&self.instructions, self.flags)
            .action("load the seccomp filter")?;
        Ok(self.notifies().then_some(listener))
    }
}

fn flag_bit(flag: Flag) -> u32 {
    match flag {
        // There is one thread when the filter is loaded, and later ones inherit it.
        Flag::SeccompFilterFlagTsync => 0,
        Flag::SeccompFilterFlagLog => FLAG_LOG,
        Flag::SeccompFilterFlagSpecAllow => FLAG_SPEC_ALLOW,
        Flag::SeccompFilterFlagWaitKillableRecv => FLAG_WAIT_KILLABLE_RECV,
    }
}

/// Whether this kernel takes the flag on any filter.
pub fn supports(flag: Flag) -> bool {
    sys::seccomp_knows_flags(flag_bit(flag))
}

/// The version of libseccomp, which decides the system call names that are known.
pub fn library_version() -> Option<String> {
    libseccomp::ScmpVersion::current()
        .ok()
        .map(|version| version.to_string())
}

/// Gives the listener to the agent at the profile's `listenerPath`.
pub(crate) fn send_to_agent(
    spec: &Spec,
    listener: &OwnedFd,
    pid: Pid,
    state: &State<'_>,
) -> Result<()> {
    let profile = spec.linux_field(Linux::seccomp);
    let path = profile.and_then(|profile| profile.listener_path().as_ref());
    let path = path.ok_or_else(|| Error::Spec("seccomp listenerPath is not set".into()))?;
    let agent = UnixStream::connect(path).with_action(|| {
        format!(
            "failed to connect with seccomp agent specified in the seccomp profile, {}",
            path.display()
        )
    })?;
    let message = json!({
        "ociVersion": OCI_VERSION,
        "fds": ["seccompFd"],
        "pid": pid.as_raw_pid(),
        "metadata": profile.and_then(|profile| profile.listener_metadata().as_deref()).unwrap_or_default(),
        "state": state,
    });
    send_descriptor(agent, message.to_string().as_bytes(), listener.as_fd())
}
