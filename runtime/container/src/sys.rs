//! The system calls that rustix does not wrap safely.

use std::ffi::{CStr, CString, c_long};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::ptr;

use rustix::process::Pid;
use rustix::thread::UnshareFlags;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const KEYCTL_JOIN_SESSION_KEYRING: c_long = 1;

fn check(result: c_long) -> io::Result<c_long> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(result)
    }
}

pub(crate) fn small(result: c_long) -> io::Result<i32> {
    i32::try_from(check(result)?).map_err(io::Error::other)
}

/// Forks with `clone` flags. Returns the child's pid in the parent, and `None` in the child.
///
/// The caller must have one thread: a lock that another one held would stay locked in the child.
pub fn fork(flags: u32) -> io::Result<Option<Pid>> {
    let flags = c_long::from(flags) | c_long::from(libc::SIGCHLD);
    assert_eq!(flags & c_long::from(libc::CLONE_VM), 0);
    // SAFETY: without CLONE_VM and with no new stack, the child runs on its own copy of memory.
    small(unsafe { libc::syscall(libc::SYS_clone, flags, 0_usize, 0_usize, 0_usize, 0_usize) })
        .map(Pid::from_raw)
}

/// Like [`fork`], with the child born in a v2 cgroup. Moving it there would take a global lock.
pub fn fork_into_cgroup(cgroup: BorrowedFd<'_>) -> io::Result<Option<Pid>> {
    // struct clone_args: flags come first, then exit_signal at index 4 and cgroup at index 10.
    let mut arguments = [0_u64; 11];
    arguments[0] = CLONE_INTO_CGROUP;
    arguments[4] = libc::SIGCHLD.unsigned_abs().into();
    arguments[10] = cgroup.as_raw_fd().unsigned_abs().into();
    // SAFETY: the array has the layout of clone_args, and the child gets its own copy of memory.
    small(unsafe { libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments)) })
        .map(Pid::from_raw)
}

/// Runs `work` in a child that shares the caller's memory, and whatever else the `clone` flags name.
/// The calling thread is suspended until the child exits, with what `work` returns, or executes a program.
///
/// # Safety
/// The child must not exit, be killed or execute a program while it holds a lock, or has data half
/// changed, that the caller's process will use.
pub unsafe fn vfork(flags: i32, mut work: &mut dyn FnMut() -> i32) -> rustix::io::Result<Pid> {
    extern "C" fn enter(work: *mut libc::c_void) -> i32 {
        // SAFETY: it points into the frame of the suspended caller.
        unsafe { (*work.cast::<&mut dyn FnMut() -> i32>())() }
    }
    /// Far more than the frames of this function and of `clone`.
    const IN_USE: usize = 4096;
    let work = (&raw mut work).cast::<libc::c_void>();
    let stack = work.map_addr(|here| (here - IN_USE) & !15);
    let flags = flags | libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the thread does not run while the child has its thread-local storage and the free
    // part of its stack.
    let pid = unsafe { libc::clone(enter, stack, flags, work) };
    let failure = || rustix::io::Errno::from_raw_os_error(nix::errno::Errno::last_raw());
    Pid::from_raw(pid.max(0)).ok_or_else(failure)
}

/// Ends a forked child without running the destructors and exit handlers of its parent.
pub fn exit(code: i32) -> ! {
    // SAFETY: _exit touches no memory.
    unsafe { libc::_exit(code) }
}

/// Moves the caller into new namespaces.
pub fn unshare(flags: u32) -> io::Result<()> {
    let flags = UnshareFlags::from_bits_retain(flags);
    assert!(!flags.contains(UnshareFlags::FILES));
    // SAFETY: only CLONE_FILES could leave another thread with descriptors that this one lacks.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Closes every descriptor from `first` up, except those in `keep`.
///
/// # Safety
/// The owners of the closed descriptors must never be used or dropped, as holds for the frames
/// that a forked child inherits and never returns to.
pub unsafe fn close_from(first: u32, keep: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut kept: Vec<u32> = keep
        .iter()
        .map(|fd| fd.as_raw_fd().unsigned_abs())
        .collect();
    kept.sort_unstable();
    let mut low = first;
    // No descriptor is higher, and gVisor refuses a range that goes further.
    for end in kept.into_iter().chain([i32::MAX.cast_unsigned()]) {
        if end > low {
            // SAFETY: the caller vouches for the owners.
            check(unsafe { libc::syscall(libc::SYS_close_range, low, end - 1, 0) })?;
        }
        low = low.max(end.saturating_add(1));
    }
    Ok(())
}

/// Keeps descriptors from `first` up from reaching the programs that this process starts.
pub fn close_on_exec_from(first: u32) -> io::Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: this only sets a flag, and closes nothing.
    check(unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, flags) }).map(drop)
}

/// Whether the caller's parent passed it descriptor `fd`: only those lack close-on-exec.
pub fn is_inherited(fd: RawFd) -> bool {
    // SAFETY: F_GETFD only reads a flag, and fails if the descriptor is not open.
    unsafe { libc::fcntl(fd, libc::F_GETFD) == 0 }
}

/// Gives every signal its default action and unblocks it, as a new program expects.
pub fn reset_signals() {
    // The kernel's struct sigaction and signal set; all zeroes is SIG_DFL and the empty set.
    let zeroes = [0_u64; 4];
    for signal in 1..=64 {
        // SAFETY: the kernel reads 32 bytes. It refuses SIGKILL and SIGSTOP, which is harmless.
        unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, &zeroes, 0_usize, 8_usize) };
    }
    let how = libc::SIG_SETMASK;
    // SAFETY: the kernel reads 8 bytes.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &zeroes, 0_usize, 8_usize) };
}

/// Makes the usual requests to stop end the caller until it executes a program. The first
/// process of a pid namespace never receives a signal that it has no handler for.
pub(crate) fn exit_on_termination() {
    extern "C" fn leave(signal: i32) {
        exit(128 + signal);
    }
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: the handler only calls _exit, which is async-signal-safe.
        unsafe { libc::signal(signal, leave as *const () as libc::sighandler_t) };
    }
}

/// Signals through a pidfd. Unlike rustix's, this takes signal 0 and the real-time signals.
pub fn pidfd_signal(pidfd: BorrowedFd<'_>, signal: i32) -> io::Result<()> {
    let fd = pidfd.as_raw_fd();
    // SAFETY: no pointer is passed.
    check(unsafe { libc::syscall(libc::SYS_pidfd_send_signal, fd, signal, 0_usize, 0) }).map(drop)
}

/// The same by a pid, for a kernel that has no pidfds.
pub(crate) fn kill(pid: i32, signal: i32) -> io::Result<()> {
    assert!(pid > 0);
    // SAFETY: no pointer is passed.
    check(unsafe { libc::kill(pid, signal) }.into()).map(drop)
}

/// A change to the attributes of a mount, laid out as `struct mount_attr`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MountChange {
    pub set: u64,
    pub clear: u64,
    pub propagation: u64,
    pub user_namespace: u64,
}

impl MountChange {
    pub fn setting(set: u64) -> Self {
        Self {
            set,
            ..Self::default()
        }
    }

    /// Maps ids as this user namespace does, which must stay open until the change is applied.
    pub fn mapping_ids(users: &impl AsFd) -> Self {
        Self {
            user_namespace: users.as_fd().as_raw_fd().unsigned_abs().into(),
            ..Self::setting(libc::MOUNT_ATTR_IDMAP)
        }
    }

    /// Changes the mount whose root `mount` is open on, and with `recursive` those below it.
    pub fn apply(&self, mount: impl AsFd, recursive: bool) -> io::Result<()> {
        let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
        let (fd, size) = (mount.as_fd().as_raw_fd(), size_of::<Self>());
        let change = ptr::from_ref(self);
        // SAFETY: the path is a C string, and the kernel reads `size` bytes of `change`.
        check(unsafe {
            libc::syscall(
                libc::SYS_mount_setattr,
                fd,
                c"".as_ptr(),
                flags,
                change,
                size,
            )
        })
        .map(drop)
    }
}

/// Installs a classic BPF program. Returns the listener's number if `flags` asks for one.
pub(crate) fn seccomp_filter(instructions: &[u64], flags: u32) -> io::Result<RawFd> {
    let program = libc::sock_fprog {
        len: instructions.len().try_into().map_err(io::Error::other)?,
        filter: instructions.as_ptr().cast_mut().cast(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: a sock_filter is 8 bytes, so the kernel reads exactly the slice.
    small(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) })
}

/// Whether the kernel knows these seccomp flags: it checks them before it reads the program.
pub(crate) fn seccomp_knows_flags(flags: u32) -> bool {
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the kernel answers a null program with EFAULT.
    check(unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, 0_usize) })
        .is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT))
}

pub(crate) fn set_scheduler(attributes: &libc::sched_attr) -> io::Result<()> {
    // SAFETY: the kernel reads no more than the `size` field says, which the caller cannot
    // make reach past a page that it may read.
    check(unsafe { libc::syscall(libc::SYS_sched_setattr, 0, ptr::from_ref(attributes), 0) })
        .map(drop)
}

/// Gives the caller a new, anonymous session keyring.
pub(crate) fn new_session_keyring() -> io::Result<()> {
    // SAFETY: a null name is allowed.
    check(unsafe { libc::syscall(libc::SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, 0_usize) })
        .map(drop)
}

/// Replaces this process with the program at `path` below `dir`; an empty path means `dir`
/// itself. Returns only on failure.
pub fn execute(
    dir: Option<BorrowedFd<'_>>,
    path: &CStr,
    args: &[CString],
    env: &[CString],
) -> io::Error {
    let pointers = |strings: &[CString]| -> Vec<*const libc::c_char> {
        strings
            .iter()
            .map(|string| string.as_ptr())
            .chain([ptr::null()])
            .collect()
    };
    let (args, env) = (pointers(args), pointers(env));
    let (path, argv, envp) = (path.as_ptr(), args.as_ptr(), env.as_ptr());
    // SAFETY: both lists end with a null pointer, and every string outlives the call.
    unsafe {
        match dir {
            Some(dir) => libc::syscall(
                libc::SYS_execveat,
                dir.as_raw_fd(),
                path,
                argv,
                envp,
                libc::AT_EMPTY_PATH,
            ),
            // A seccomp profile that allows execve may not allow execveat.
            None => libc::syscall(libc::SYS_execve, path, argv, envp),
        }
    };
    io::Error::last_os_error()
}

/// Up to 256 bytes, which the kernel gives in one call.
pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    let flags = rustix::rand::GetRandomFlags::empty();
    rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, flags))
        .expect("the kernel has getrandom");
    bytes
}
