//! What is left to whoever breaks the gateway: its secrets and the network, and nothing of the host's files.

use std::collections::BTreeMap;
use std::io;

use rustix::process::{DumpableBehavior, Gid, Resource, Rlimit, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule,
};

const NOBODY: u32 = 65534;
/// A connection takes two sockets and two pipes, and a lookup up to two sockets.
const DESCRIPTORS: u64 = 10 << 10;
/// HTTP/2's windows count only payload, and a sandbox can pad each frame to hold a buffer of its own.
const MEMORY: u64 = 512 << 20;

const WITH_ANY_ARGUMENTS: &[i64] = &[
    libc::SYS_accept4,
    libc::SYS_bind,
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_close,
    libc::SYS_connect,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    crate::arch::EPOLL_WAIT,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_fallocate,
    libc::SYS_fcntl,
    libc::SYS_flock,
    libc::SYS_fstat,
    libc::SYS_ftruncate,
    libc::SYS_futex,
    libc::SYS_getpeername,
    libc::SYS_getrandom,
    libc::SYS_getsockname,
    libc::SYS_getsockopt,
    libc::SYS_lseek,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_pipe2,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_read,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_restart_syscall,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_yield,
    libc::SYS_sendmsg,
    libc::SYS_sendto,
    libc::SYS_shutdown,
    libc::SYS_sigaltstack,
    libc::SYS_splice,
    libc::SYS_statx,
    libc::SYS_write,
    libc::SYS_writev,
];

/// Binds the calling thread. It keeps `CAP_NET_ADMIN`, to mark its sockets and open destinations.
pub fn confine() -> io::Result<()> {
    for (resource, bound) in [(Resource::Nofile, DESCRIPTORS), (Resource::Data, MEMORY)] {
        let most = rustix::process::getrlimit(resource).maximum;
        let limit = Some(most.map_or(bound, |most| most.min(bound)));
        let (current, maximum) = (limit, limit);
        rustix::process::setrlimit(resource, Rlimit { current, maximum })?;
    }
    confine_to(CapabilitySet::NET_ADMIN)
}

pub fn confine_to(kept: CapabilitySet) -> io::Result<()> {
    let (user, group) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    thread::set_keep_capabilities(true)?;
    thread::set_thread_groups(&[])?;
    thread::set_thread_res_gid(group, group, group)?;
    thread::set_thread_res_uid(user, user, user)?;
    let sets = CapabilitySets {
        effective: kept,
        permitted: kept,
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, sets)?;
    // No core file and no debugger may see the secrets.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    seccompiler::apply_filter(&filter().map_err(io::Error::other)?).map_err(io::Error::other)
}

/// Other calls fail and do not kill, since the allocator likes to look into /proc.
fn filter() -> Result<BpfProgram, BackendError> {
    let one_of = |index, values: &[i32]| -> Result<Vec<_>, BackendError> {
        let rule = |value: &i32| {
            let (length, value) = (SeccompCmpArgLen::Dword, value.unsigned_abs().into());
            SeccompRule::new(vec![SeccompCondition::new(
                index,
                length,
                SeccompCmpOp::Eq,
                value,
            )?])
        };
        values.iter().map(rule).collect()
    };
    let calls = WITH_ANY_ARGUMENTS.iter().map(|call| (*call, Vec::new()));
    let mut rules: BTreeMap<_, _> = calls.collect();
    // These, and the lack of ioctl, keep `CAP_NET_ADMIN` from the host's links and firewall.
    rules.extend([
        (
            libc::SYS_socket,
            one_of(0, &[libc::AF_INET, libc::AF_INET6])?,
        ),
        (
            libc::SYS_setsockopt,
            one_of(1, &[libc::SOL_SOCKET, libc::SOL_TCP])?,
        ),
    ]);
    let refused = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let target = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, refused, SeccompAction::Allow, target)?.try_into()
}
