//! What is left to a module that breaks the compiler: memory, threads, its input and its output.

use std::collections::BTreeMap;

use rustix::process::{self, DumpableBehavior, Gid, Signal, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};
use wasmtime::{Result, ensure};

const NOBODY: u32 = 65534;

const WITH_ANY_ARGUMENTS: [i64; 16] = [
    libc::SYS_brk,
    libc::SYS_clock_gettime,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getrandom,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_read,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigprocmask,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    libc::SYS_write,
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Host,
    /// The process may not be allowed to change its user there, and is no more than the workload anyway.
    Container,
}

/// The caller must have one thread.
pub fn enter(place: Place) -> Result<()> {
    let (parent, user, group) = (
        process::getppid(),
        Uid::from_raw(NOBODY),
        Gid::from_raw(NOBODY),
    );
    let switched = thread::set_thread_groups(&[])
        .and_then(|()| thread::set_thread_res_gid(group, group, group))
        .and_then(|()| thread::set_thread_res_uid(user, user, user));
    if place == Place::Host {
        switched?;
    }
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    thread::set_capabilities(None, none)?;
    // Another of this user's processes could otherwise choose the code.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // A change of user clears this.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    ensure!(process::getppid() == parent, "its parent has gone");
    Ok(seccompiler::apply_filter(&filter()?)?)
}

/// Other calls seem not to exist, which makes the C library start its threads with `clone`.
fn filter() -> Result<BpfProgram> {
    let masked = |index, mask: i32, value: i32| -> Result<_> {
        let [mask, value] = [mask, value].map(|it| u64::from(it.unsigned_abs()));
        let (length, test) = (SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(mask));
        let condition = SeccompCondition::new(index, length, test, value)?;
        Ok(vec![SeccompRule::new(vec![condition])?])
    };
    let mut rules = BTreeMap::from(WITH_ANY_ARGUMENTS.map(|call| (call, Vec::new())));
    rules.extend([
        (
            libc::SYS_clone,
            masked(0, libc::CLONE_THREAD, libc::CLONE_THREAD)?,
        ),
        (libc::SYS_madvise, masked(2, i32::MAX, libc::MADV_DONTNEED)?),
        (
            libc::SYS_mmap,
            masked(3, libc::MAP_ANONYMOUS, libc::MAP_ANONYMOUS)?,
        ),
        (libc::SYS_mprotect, masked(2, libc::PROT_EXEC, 0)?),
    ]);
    let refused = SeccompAction::Errno(libc::ENOSYS.cast_unsigned());
    let target = std::env::consts::ARCH.try_into()?;
    Ok(SeccompFilter::new(rules, refused, SeccompAction::Allow, target)?.try_into()?)
}
