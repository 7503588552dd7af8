//! What depends on the processor's architecture.

/// The system call behind the C library's `epoll_wait`.
#[cfg(target_arch = "x86_64")]
pub const EPOLL_WAIT: i64 = libc::SYS_epoll_wait;
#[cfg(target_arch = "aarch64")]
pub const EPOLL_WAIT: i64 = libc::SYS_epoll_pwait;
