//! While a guest is suspended, its tap queues only the frames that are for it.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{BPF_ABS, BPF_B, BPF_H, BPF_JA, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W};
use libc::{sock_filter, sock_fprog};

use crate::Topology;

/// Of each family. A program has at most 4096 instructions.
const MAX_ADDRESSES: usize = 1000;
const ETHERTYPE: u32 = 12;
const ARP: u32 = 0x0806;
const ARP_TARGET: u32 = 38;
/// The last four bytes of the destination, which in a neighbour solicitation end as the address does.
const SOLICITED_NODE: u32 = 2;

/// Unicast frames, and the broadcasts that ask for one of its addresses.
pub fn attach(tap: BorrowedFd<'_>, topology: &Topology) -> io::Result<()> {
    let (mut v4, mut v6) = (Vec::new(), Vec::new());
    for subnet in topology.entries.iter().filter_map(|it| it.own_subnet()) {
        match subnet.0 {
            IpAddr::V4(address) => v4.push(address.to_bits()),
            IpAddr::V6(address) => {
                let [.., a, b, c] = address.octets();
                v6.push(u32::from_be_bytes([0xff, a, b, c]));
            }
        }
    }
    let (asked_v4, asked_v6) = (one_of(ARP_TARGET, &v4), one_of(SOLICITED_NODE, &v6));
    let start = [
        step(BPF_LD | BPF_B | BPF_ABS, 0, [0, 0]),
        step(BPF_JMP | BPF_JSET, 1, [1, 0]),
        step(BPF_RET, u32::MAX, [0, 0]),
        step(BPF_LD | BPF_H | BPF_ABS, ETHERTYPE, [0, 0]),
        step(BPF_JMP | BPF_JEQ, ARP, [1, 0]),
        step(
            BPF_JMP | BPF_JA,
            asked_v4.len().try_into().expect("it is bounded"),
            [0, 0],
        ),
    ];
    control(
        tap,
        libc::TUNATTACHFILTER,
        &mut [&start[..], &asked_v4, &asked_v6].concat(),
    )
}

pub fn detach(tap: BorrowedFd<'_>) -> io::Result<()> {
    control(tap, libc::TUNDETACHFILTER, &mut [])
}

/// Ends the program, by whether the word at `offset` is one of these.
fn one_of(offset: u32, words: &[u32]) -> Vec<sock_filter> {
    let accept = |word: &u32| {
        [
            step(BPF_JMP | BPF_JEQ, *word, [0, 1]),
            step(BPF_RET, u32::MAX, [0, 0]),
        ]
    };
    let mut steps = vec![step(BPF_LD | BPF_W | BPF_ABS, offset, [0, 0])];
    steps.extend(words.iter().take(MAX_ADDRESSES).flat_map(accept));
    steps.push(step(BPF_RET, 0, [0, 0]));
    steps
}

fn step(code: u32, k: u32, [jt, jf]: [u8; 2]) -> sock_filter {
    let code = code.try_into().expect("a code has 16 bits");
    sock_filter { code, jt, jf, k }
}

fn control(tap: BorrowedFd<'_>, request: libc::Ioctl, steps: &mut [sock_filter]) -> io::Result<()> {
    let program = sock_fprog {
        len: steps.len().try_into().map_err(io::Error::other)?,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the kernel reads at most the structure and its steps. It would read those again only
    // for a queue that joins the tap, and this one can have no other.
    match unsafe { libc::ioctl(tap.as_raw_fd(), request, &raw const program) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
