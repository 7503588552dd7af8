//! Shares made of several mounts.

use std::os::unix::fs::MetadataExt;

use fuse_backend_rs::abi::fuse_abi::{ATTR_SUBMOUNT, SetattrValid};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::rig::{Host, ROOT};

#[test]
fn a_read_only_bind_stays_read_only_beside_a_writable_one() {
    let host = Host::new();
    host.write("../source/file", "kept");
    host.bind("../source", "rw", MountFlags::NODEV);
    host.bind("../source", "ro", MountFlags::RDONLY);
    let guest = host.guest();
    let writable = guest.open(guest.walk("rw/file"), OFlags::RDWR).unwrap();
    let (directory, file) = (guest.walk("ro"), guest.walk("ro/file"));
    assert_ne!(file, writable.node);
    let errors = [
        guest.open(file, OFlags::WRONLY).err(),
        guest.set(file, SetattrValid::SIZE, |_| {}).err(),
        guest.set(file, SetattrValid::MODE, |_| {}).err(),
        guest.set(file, SetattrValid::UID, |_| {}).err(),
        guest.set(file, SetattrValid::MTIME, |_| {}).err(),
        guest.set_xattr(file, "user.a", b"b").err(),
        guest.create(directory, "new", 0o644).err(),
        guest.unlink(directory, "file").err(),
    ];
    assert_eq!(errors, [Some(Errno::ROFS); 8]);
    assert_eq!(guest.link(file, guest.walk("rw"), "link"), Err(Errno::XDEV));
    assert_eq!(guest.contents(file).unwrap(), "kept");
}

#[test]
fn mounts_are_announced_even_when_made_later() {
    let host = Host::new();
    let guest = host.guest();
    host.write("plain/file", "");
    assert_eq!(guest.lookup(ROOT, "volume"), Err(Errno::NOENT));
    host.mount("tmpfs", "volume", "");
    host.bind("plain", "bound", MountFlags::NODEV);
    for (name, flags) in [
        ("plain", 0),
        ("volume", ATTR_SUBMOUNT),
        ("bound", ATTR_SUBMOUNT),
    ] {
        assert_eq!(guest.entry(ROOT, name).unwrap().attr.flags, flags, "{name}");
    }
}

#[test]
fn single_files_from_two_file_systems_get_distinct_numbers() {
    let host = Host::new();
    for name in ["one", "two"] {
        host.mount("tmpfs", &format!("../{name}"), "");
        host.write(&format!("../{name}/file"), name);
        host.bind(&format!("../{name}/file"), name, MountFlags::NODEV);
    }
    assert_eq!(host.stat("one").ino(), host.stat("two").ino());
    let guest = host.guest();
    let [one, two] = ["one", "two"].map(|name| guest.entry(ROOT, name).unwrap());
    assert_ne!(one.attr.ino, two.attr.ino);
    assert_eq!(guest.stat(one.nodeid).unwrap().ino, one.attr.ino);
    assert_eq!((one.attr.flags, one.attr_valid), (0, 0));
    assert_eq!(guest.contents(two.nodeid).unwrap(), "two");
}

#[test]
fn a_copy_up_keeps_the_node_and_changes_only_one_hard_link() {
    let host = Host::new();
    host.mount("tmpfs", "../layers", "");
    for file in [
        "lower/bin/sh",
        "lower/bin/single",
        "upper/.keep",
        "work/.keep",
    ] {
        host.write(&format!("../layers/{file}"), "image");
    }
    let layers = host.path("../layers");
    std::fs::hard_link(layers.join("lower/bin/sh"), layers.join("lower/bin/ls")).unwrap();
    let options = "lowerdir=@/lower,upperdir=@/upper,workdir=@/work,index=off";
    host.mount(
        "overlay",
        "root",
        &options.replace('@', layers.to_str().unwrap()),
    );
    // Long enough for the copies to get another birth time.
    std::thread::sleep(std::time::Duration::from_millis(30));

    let guest = host.guest();
    let [bin, sh, ls, single] =
        ["", "/sh", "/ls", "/single"].map(|name| guest.walk(&format!("root/bin{name}")));
    assert_eq!(guest.contents(sh).unwrap(), "image");
    for node in [ls, single] {
        guest
            .write(guest.open(node, OFlags::WRONLY).unwrap(), 0, b"guest")
            .unwrap();
    }
    assert_eq!(host.read("root/bin/ls"), "guest");
    assert_eq!(host.read("root/bin/sh"), "image");
    assert_eq!(
        ["root/bin", "root/bin/sh", "root/bin/single"].map(|path| guest.walk(path)),
        [bin, sh, single]
    );
}
