//! The bounds on watches and events.

use rustix::fs::inotify::ReadFlags;
use rustix::io::Errno;

use super::rig::{Guest, Host, ROOT, TIGHT, decode};
use crate::extensions::{EVENTS, UNWATCH, WATCH};

fn masks(guest: &Guest) -> Vec<u32> {
    let reply = guest.call_number(EVENTS, ROOT, &[]).unwrap();
    let (mut rest, mut masks) = (&reply[..], Vec::new());
    while !rest.is_empty() {
        masks.push(decode(&rest[8..]));
        rest = &rest[24 + decode::<usize>(&rest[16..])..];
    }
    masks
}

#[test]
fn watches_are_bounded_and_end_with_their_nodes() {
    let host = Host::new();
    let guest = host.guest();
    let make = |index: usize| guest.mkdir(ROOT, &index.to_string(), 0o755).unwrap();
    let nodes: Vec<_> = (0..TIGHT.watches + 2).map(make).collect();
    let watch = |index: usize| guest.call_number(WATCH, nodes[index], &[]).map(drop);
    (0..TIGHT.watches).try_for_each(watch).unwrap();
    assert_eq!(
        [watch(0), watch(TIGHT.watches)],
        [Ok(()), Err(Errno::NOSPC)]
    );
    guest.forget(nodes[0], 1);
    guest.call_number(UNWATCH, nodes[1], &[]).unwrap();
    (TIGHT.watches..nodes.len()).try_for_each(watch).unwrap();
}

#[test]
fn a_flood_ends_in_an_overflow() {
    let host = Host::new();
    host.mount("tmpfs", "", "");
    let guest = host.guest();
    guest.call_number(WATCH, ROOT, &[]).unwrap();
    for round in 0..4 {
        for index in 0..5000 {
            std::fs::create_dir(host.path(&format!("{round}-{index}"))).unwrap();
        }
        // The guest's own change has the server collect the others.
        guest.mkdir(ROOT, &round.to_string(), 0o755).unwrap();
    }
    let masks = masks(&guest);
    assert_eq!(masks.len(), 16385);
    assert_eq!(masks.last(), Some(&ReadFlags::QUEUE_OVERFLOW.bits()));
}
