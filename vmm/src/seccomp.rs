//! The system calls that a running VMM may make.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

use crate::{Error, arch};

const KVM_RUN: u64 = 0xae80;
const KVM_IRQ_LINE: u64 = 0x4008_ae61;
/// To grow a guest. Slots for all that it might become would cost the host's kernel up to 2 GiB a
/// TiB. The request can give the guest only memory that the VMM already has.
const KVM_SET_USER_MEMORY_REGION: u64 = 0x4020_ae46;

/// What `pthread_create` passes: a thread of this process, in no new namespace.
const THREAD_FLAGS: i32 = libc::CLONE_VM
    | libc::CLONE_FS
    | libc::CLONE_FILES
    | libc::CLONE_SIGHAND
    | libc::CLONE_THREAD
    | libc::CLONE_SYSVSEM
    | libc::CLONE_SETTLS
    | libc::CLONE_PARENT_SETTID
    | libc::CLONE_CHILD_CLEARTID;

/// Of `fcntl`, beside the file server's: no leases or signals, which reach other processes.
const FILE_COMMANDS: [i32; 2] = [libc::F_GETFL, libc::F_DUPFD_CLOEXEC];

const WITH_ANY_ARGUMENTS: &[i64] = &[
    // Devices, on descriptors that are already open.
    libc::SYS_close,
    libc::SYS_epoll_ctl,
    libc::SYS_epoll_pwait,
    libc::SYS_fallocate,
    libc::SYS_getrandom,
    libc::SYS_ppoll,
    libc::SYS_read,
    libc::SYS_preadv2,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendto,
    libc::SYS_shutdown,
    libc::SYS_write,
    libc::SYS_pwritev2,
    // Saving: to find the pages that were written to, and to write an image.
    libc::SYS_ftruncate,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_statx,
    // The allocator, and guest memory.
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mremap,
    libc::SYS_munmap,
    // Threads, signals and time.
    libc::SYS_clock_gettime,
    libc::SYS_clock_nanosleep,
    libc::SYS_exit,
    libc::SYS_exit_group,
    libc::SYS_futex,
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sched_getaffinity,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_sigaltstack,
    // Let through only so that the other filter's ENOSYS is the answer.
    libc::SYS_clone3,
];

/// Limits the calling thread, and the threads that it starts, to what [`Machine::run`] needs,
/// and sets `no_new_privs`. Any other system call kills the process with `SIGSYS`.
///
/// Call it after [`Machine::new`], as the last step of locking down. Writing to an open descriptor
/// and exiting stay possible. `shorten` may rewrite each program, which is classic BPF, as one
/// that gives the same answers: the kernel's time to load it goes by its length.
///
/// [`Machine::new`]: crate::Machine::new
/// [`Machine::run`]: crate::Machine::run
pub fn confine(shorten: impl Fn(Vec<u64>) -> Vec<u64>) -> Result<(), Error> {
    let programs = compile().map_err(|error| Error::Seccomp(error.into()))?;
    let load = |program: BpfProgram| {
        let short = shorten(program.iter().map(pack).collect());
        seccompiler::apply_filter(&Vec::from_iter(short.into_iter().map(unpack)))
    };
    (programs.into_iter().try_for_each(load)).map_err(Error::Seccomp)
}

fn pack(it: &sock_filter) -> u64 {
    u64::from(it.code) | u64::from(it.jt) << 16 | u64::from(it.jf) << 24 | u64::from(it.k) << 32
}

fn unpack(instruction: u64) -> sock_filter {
    let [low, high, jt, jf, k @ ..] = instruction.to_le_bytes();
    let (code, k) = (u16::from_le_bytes([low, high]), u32::from_le_bytes(k));
    sock_filter { code, jt, jf, k }
}

fn compile() -> Result<[BpfProgram; 2], BackendError> {
    // A filter cannot read clone3's flags. Told that it is missing, the C library uses clone.
    let hide_clone3 = SeccompFilter::new(
        BTreeMap::from([(libc::SYS_clone3, Vec::new())]),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::ENOSYS.cast_unsigned()),
        arch::SECCOMP_TARGET,
    )?;
    let allow_list = SeccompFilter::new(
        allowed()?,
        SeccompAction::KillProcess,
        SeccompAction::Allow,
        arch::SECCOMP_TARGET,
    )?;
    Ok([hide_clone3.try_into()?, allow_list.try_into()?])
}

fn allowed() -> Result<BTreeMap<i64, Vec<SeccompRule>>, BackendError> {
    let flag = |value: i32| u64::from(value.cast_unsigned());
    let equals = |index, value| argument(index, SeccompCmpOp::Eq, value);
    let file_commands = FILE_COMMANDS.into_iter().chain(runtier_fs::FILE_COMMANDS);
    let file_commands = file_commands.map(|command| equals(1, flag(command)));
    let file_commands = file_commands.collect::<Result<Vec<_>, _>>()?;
    let requests = [KVM_RUN, KVM_IRQ_LINE, KVM_SET_USER_MEMORY_REGION]
        .into_iter()
        .chain(arch::SAVING_REQUESTS);
    let requests = requests
        .map(|request| equals(1, request))
        .collect::<Result<Vec<_>, _>>()?;
    let not_executable = || argument(2, SeccompCmpOp::MaskedEq(flag(libc::PROT_EXEC)), 0);

    let unconditional = WITH_ANY_ARGUMENTS.iter().chain(runtier_fs::SYSCALLS);
    let mut rules: BTreeMap<_, _> = unconditional.map(|&call| (call, Vec::new())).collect();
    // Last, so that no list above can lift these conditions.
    rules.extend([
        (libc::SYS_ioctl, requests.concat()),
        (libc::SYS_fcntl, file_commands.concat()),
        (libc::SYS_clone, equals(0, flag(THREAD_FLAGS))?),
        (libc::SYS_mmap, not_executable()?),
        (libc::SYS_mprotect, not_executable()?),
        (libc::SYS_prctl, equals(0, flag(libc::PR_SET_NAME))?),
        (libc::SYS_tgkill, equals(0, std::process::id().into())?),
    ]);
    Ok(rules)
}

/// A rule on the low half of an argument, which is all that the kernel reads of those above.
fn argument(index: u8, test: SeccompCmpOp, value: u64) -> Result<Vec<SeccompRule>, BackendError> {
    let condition = SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value)?;
    Ok(vec![SeccompRule::new(vec![condition])?])
}
