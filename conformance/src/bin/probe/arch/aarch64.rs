use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::c_long;
use rustix::fs::{MemfdFlags, memfd_create};

const ADDRESS: u32 = 0x1_0000;
const HEADERS: u32 = 52 + 32;
const CODE: [u32; 7] = [
    0xe28f_8014, // adr r8, the words after these
    0xe898_009f, // ldm r8, {r0-r4, r7}
    0xef00_0000, // svc 0
    0xe270_0000, // rsbs r0, r0, #0
    0x43a0_0000, // movmi r0, #0
    0xe3a0_7001, // mov r7, #SYS_exit
    0xef00_0000, // svc 0
];

/// Only `execve` changes the mode, so this becomes a program that exits with the call's errno.
pub fn compat([number, a, b, c, d, e]: [c_long; 6]) -> io::Result<c_long> {
    let size = HEADERS + 4 * (7 + 6);
    let header = [
        0x464c_457f,
        0x1_0101,
        0,
        0,
        40 << 16 | 2,
        1,
        ADDRESS + HEADERS,
        52,
        0,
        5 << 24,
        32 << 16 | 52,
        1,
        0,
    ];
    let segment = [1, 0, ADDRESS, ADDRESS, size, size, 5, 0x1_0000];
    let low_half = |it: c_long| u32::try_from(it & 0xffff_ffff).expect("it was masked");
    let words = [
        &header[..],
        &segment,
        &CODE,
        &[a, b, c, d, e, number].map(low_half),
    ]
    .concat();
    let mut program = File::from(memfd_create("compat", MemfdFlags::CLOEXEC)?);
    program.write_all(&Vec::from_iter(
        words.into_iter().flat_map(u32::to_le_bytes),
    ))?;
    let error = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd())).exec();
    panic!("run a 32-bit program: {error}")
}
