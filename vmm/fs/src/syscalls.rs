//! The server's part of the jail's seccomp filter.

/// Every system call that [`FileServer`](crate::FileServer) makes, other than to restore itself.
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
    libc::SYS_fgetxattr,
    libc::SYS_flistxattr,
    libc::SYS_fremovexattr,
    libc::SYS_fsetxattr,
    libc::SYS_fstatfs,
    libc::SYS_statx,
    libc::SYS_utimensat,
    // Open files
    libc::SYS_close,
    libc::SYS_fallocate,
    libc::SYS_fcntl,
    libc::SYS_fdatasync,
    libc::SYS_fsync,
    libc::SYS_ftruncate,
    libc::SYS_lseek,
    libc::SYS_preadv,
    libc::SYS_pwritev,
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
    // glibc reads the overcommit setting when it first shrinks a thread's heap.
    libc::SYS_read,
];
