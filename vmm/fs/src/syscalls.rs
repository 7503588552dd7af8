//! The server's part of the jail's seccomp filter.

/// Every system call that [`FileServer`](crate::FileServer) makes, once it has been made or restored.
pub const SYSCALLS: &[libc::c_long] = &[
    // Names
    libc::SYS_getdents64,
    libc::SYS_linkat,
    libc::SYS_mkdirat,
    libc::SYS_mknodat,
    libc::SYS_openat,
    libc::SYS_readlinkat,
    libc::SYS_renameat2,
    libc::SYS_symlinkat,
    libc::SYS_unlinkat,
    // Attributes
    libc::SYS_fchmodat,
    libc::SYS_fchownat,
    libc::SYS_fstatfs,
    libc::SYS_getxattr,
    libc::SYS_listxattr,
    libc::SYS_removexattr,
    libc::SYS_setxattr,
    libc::SYS_statx,
    libc::SYS_utimensat,
    // Open files
    libc::SYS_close,
    libc::SYS_copy_file_range,
    libc::SYS_fallocate,
    libc::SYS_fcntl,
    libc::SYS_fdatasync,
    libc::SYS_flock,
    libc::SYS_fsync,
    libc::SYS_ftruncate,
    libc::SYS_lseek,
    libc::SYS_preadv,
    libc::SYS_pwritev,
    libc::SYS_syncfs,
    // Events
    libc::SYS_inotify_add_watch,
    libc::SYS_inotify_rm_watch,
    libc::SYS_ppoll,
    libc::SYS_read,
    libc::SYS_timerfd_settime,
    libc::SYS_write,
    // The descriptor limit, the clock, hash seeds, locks and the allocator
    libc::SYS_prlimit64,
    libc::SYS_clock_gettime,
    libc::SYS_getrandom,
    libc::SYS_futex,
    libc::SYS_brk,
    libc::SYS_madvise,
    libc::SYS_mmap,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_munmap,
];

/// Its commands of `fcntl`. Debug builds of `std` use the first.
pub const FILE_COMMANDS: [libc::c_int; 4] = [
    libc::F_GETFD,
    libc::F_SETFL,
    libc::F_OFD_GETLK,
    libc::F_OFD_SETLK,
];
