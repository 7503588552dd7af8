//! Chains, messages and arguments that make no sense.

use std::fs::File;

use fuse_backend_rs::abi::fuse_abi::Opcode;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::rig::{Host, REQUEST_AT, ROOT, terminated};
use crate::{Error, FileServer, HostFiles};

#[test]
fn the_descriptors_are_checked_at_the_start() {
    let host = Host::new();
    host.write("file", "");
    let open = |path| File::open(host.path(path)).unwrap().into();
    let files = |path| HostFiles::open(&host.path(path));
    assert!(matches!(
        FileServer::new(files("file")),
        Err(Error::Root(_))
    ));
    assert!(matches!(
        FileServer::new(HostFiles {
            proc_self_fd: open(""),
            ..files("")
        }),
        Err(Error::ProcSelfFd(_))
    ));
    assert!(FileServer::new(files("")).is_ok());
}

#[test]
fn bad_chains_are_errors_and_the_server_carries_on() {
    let host = Host::new();
    let guest = host.guest();
    let device = &guest.device;
    for outside in [(1 << 40, 40), (u64::MAX, 40), (REQUEST_AT, u32::MAX)] {
        assert!(matches!(
            device.submit(&[outside], &[]),
            Err(Error::Chain(_))
        ));
    }
    let gigabyte = [(REQUEST_AT, 4 << 20); 256];
    assert!(matches!(
        device.submit(&gigabyte, &[]),
        Err(Error::Oversized(_))
    ));

    let lookup = guest.message(Opcode::Lookup as u32, ROOT, &[&terminated("name")]);
    for (request, room) in [
        (&lookup[..10], 4096),
        (&lookup[..42], 4096),
        (&lookup[..], 8),
    ] {
        assert!(matches!(
            device.exchange(request, room),
            Err(Error::Request(_))
        ));
    }
    assert!(guest.stat(ROOT).is_ok());
}

#[test]
fn absurd_sizes_and_offsets_are_refused() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "file", 0o644).unwrap();
    assert_eq!(guest.read(file, 0, u32::MAX), Err(Errno::INVAL));
    assert_eq!(guest.read(file, u64::MAX, 10), Err(Errno::INVAL));
    assert_eq!(guest.write(file, u64::MAX, b"x"), Err(Errno::INVAL));
    assert_eq!(
        guest.write_with(file, b"x", |write| write.size = 4096),
        Ok(1)
    );
}

#[test]
fn seeded_random_requests_stay_inside_the_share() {
    let host = Host::new();
    host.write("../secret", "outside");
    // Bounds what a random size or offset can allocate.
    host.mount("tmpfs", "", "size=4m");
    let guest = host.guest();
    let mut state = 0x9e37_79b9_7f4a_7c15_u64;
    let mut below = |bound: u64| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        state % bound
    };
    let names = ["a", "b", "..", "../secret", "user.a", ""];
    let mut successes = 0;
    for round in 0..40 {
        guest.mount();
        let file = guest.create(ROOT, &format!("file-{round}"), 0o644).unwrap();
        let root = guest.open(ROOT, OFlags::DIRECTORY).unwrap();
        for _ in 0..500 {
            let mut body = Vec::new();
            for _ in 0..[0, 1, 2, 3, 5, 11][usize::try_from(below(6)).unwrap()] {
                let words = [
                    0,
                    file.node,
                    file.handle,
                    root.handle,
                    below(4096),
                    below(u64::MAX),
                    u64::MAX,
                ];
                body.extend(words[usize::try_from(below(7)).unwrap()].to_le_bytes());
            }
            for _ in 0..below(3) {
                body.extend(terminated(names[usize::try_from(below(6)).unwrap()]));
            }
            let opcode = u32::try_from(below(54)).unwrap();
            // These two would close the handles that the round aims at.
            if opcode == Opcode::Init as u32 || opcode == Opcode::Destroy as u32 {
                continue;
            }
            let node = [ROOT, file.node, file.node + below(4)][usize::try_from(below(3)).unwrap()];
            let room = [0, 16, 200, 8192, 8192][usize::try_from(below(5)).unwrap()];
            if let Ok(reply) = guest
                .device
                .exchange(&guest.message(opcode, node, &[&body]), room)
            {
                assert!(reply.len() <= room);
                successes += usize::from(reply.get(4..8) == Some(&[0; 4]));
            }
        }
    }
    assert!(successes > 200, "only {successes} requests got anywhere");
    assert_eq!(host.read("../secret"), "outside");
    assert_eq!(host.path("..").read_dir().unwrap().count(), 2);
}
