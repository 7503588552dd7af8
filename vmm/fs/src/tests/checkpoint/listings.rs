//! Directory listings that are under way.

use rustix::fs::OFlags;

use super::mount_overlay;
use crate::tests::rig::{Guest, Host, Open};

fn names_from(guest: &Guest, directory: Open, mut offset: u64, plus: bool) -> Vec<String> {
    let mut names = Vec::new();
    loop {
        let page = guest.list(directory, offset, plus);
        let Some(last) = page.last() else {
            return names;
        };
        offset = last.next;
        names.extend(page.into_iter().map(|entry| entry.name));
    }
}

/// As `rm -r` does: the guest removes what it has seen, having stopped in the middle of a reply.
fn list_across_a_checkpoint(host: &Host, pages: usize, plus: bool) {
    let guest = host.guest();
    let directory = guest
        .open(guest.walk("root/many"), OFlags::DIRECTORY)
        .unwrap();
    let (mut offset, mut seen) = (0, Vec::new());
    for _ in 0..pages {
        for entry in guest.list(directory, offset, plus).into_iter().take(20) {
            if !entry.name.starts_with('.') {
                guest.unlink(directory.node, &entry.name).unwrap();
            }
            offset = entry.next;
            seen.push(entry.name);
        }
    }
    let (state, copy) = (guest.device.save(), host.copy());
    let mut rest = names_from(&guest, directory, offset, plus);
    assert_eq!(seen.len() + rest.len(), 302);
    assert!(rest.iter().all(|name| !seen.contains(name)));

    let index = rest.iter().rposition(|name| !name.starts_with('.'));
    copy.shell(&format!(
        "cd root/many; rm {}; touch new",
        rest.remove(index.unwrap())
    ));
    let guest = copy.restore(&state).unwrap();
    let guest = copy.restore(&guest.device.save()).unwrap();
    assert_eq!(names_from(&guest, directory, offset, plus), rest);
    assert!(names_from(&guest, directory, 0, plus).contains(&"new".into()));
}

#[test]
fn a_listing_goes_on_with_each_name_once_until_it_is_rewound() {
    for (pages, plus) in [(1, false), (3, true)] {
        let host = Host::new();
        host.shell("mkdir -p root/many; cd root/many; touch $(seq 300)");
        list_across_a_checkpoint(&host, pages, plus);
    }
}

#[test]
fn saving_does_not_disturb_a_listing_on_an_overlay() {
    let host = Host::new();
    host.mount("tmpfs", "../layers", "");
    host.shell("mkdir -p ../layers/lower/many; cd ../layers/lower/many; touch $(seq 300)");
    mount_overlay(&host, &host.path("../layers/lower"));
    list_across_a_checkpoint(&host, 1, true);
}
