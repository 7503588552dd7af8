//! The file systems whose files are the kernel's controls.

/// Each type, with what `statfs` says of it.
const ALL: [(&str, Option<i64>); 19] = [
    ("binfmt_misc", Some(0x4249_4e4d)),
    ("bpf", Some(libc::BPF_FS_MAGIC)),
    ("cgroup", Some(libc::CGROUP_SUPER_MAGIC)),
    ("cgroup2", Some(libc::CGROUP2_SUPER_MAGIC)),
    ("configfs", Some(0x6265_6570)),
    ("cpuset", Some(libc::CGROUP_SUPER_MAGIC)),
    ("debugfs", Some(libc::DEBUGFS_MAGIC)),
    ("devpts", Some(libc::DEVPTS_SUPER_MAGIC)),
    // `statfs` takes it for a tmpfs.
    ("devtmpfs", None),
    ("efivarfs", Some(0xde5e_81e4)),
    ("fusectl", Some(0x6573_5543)),
    ("nsfs", Some(libc::NSFS_MAGIC)),
    ("proc", Some(libc::PROC_SUPER_MAGIC)),
    ("pstore", Some(0x6165_676c)),
    ("resctrl", Some(libc::RDTGROUP_SUPER_MAGIC)),
    ("securityfs", Some(libc::SECURITYFS_MAGIC)),
    ("selinuxfs", Some(libc::SELINUX_MAGIC)),
    ("sysfs", Some(libc::SYSFS_MAGIC)),
    ("tracefs", Some(libc::TRACEFS_MAGIC)),
];

pub fn is_type(name: &str) -> bool {
    ALL.iter().any(|(known, _)| *known == name)
}

pub fn is_magic(magic: i64) -> bool {
    ALL.iter().any(|(_, known)| *known == Some(magic))
}
