//! Open files that have a name.

use std::io::ErrorKind;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::mount::MountFlags;

use super::{mount_overlay, refusal};
use crate::Error;
use crate::tests::rig::{Host, ROOT};

#[test]
fn each_restore_carries_on_in_its_own_copy_with_the_same_access() {
    let host = Host::new();
    host.write("input", "text");
    host.write("log", "1");
    let guest = host.guest();
    let input = guest.open(guest.walk("input"), OFlags::RDONLY).unwrap();
    let appending = OFlags::WRONLY | OFlags::APPEND;
    let log = guest.open(guest.walk("log"), appending).unwrap();
    guest.rename((ROOT, "log"), (ROOT, "old"), 0).unwrap();
    let state = guest.device.save();
    for text in ["a", "b", "c"] {
        let copy = host.copy();
        let guest = copy.restore(&state).unwrap();
        assert_eq!(guest.read(input, 0, 9).unwrap(), b"text");
        assert_eq!(guest.write(input, 0, b"x"), Err(Errno::BADF));
        assert_eq!(guest.read(log, 0, 9), Err(Errno::BADF));
        let written = guest.write_with(log, text.as_bytes(), |it| it.flags = appending.bits());
        assert_eq!((written, copy.read("old")), (Ok(1), format!("1{text}")));
        assert!(guest.open(input.node, OFlags::RDONLY).unwrap().handle > log.handle);
        guest.close(log).unwrap();
    }
    assert_eq!(host.read("old"), "1");
}

#[test]
fn what_the_host_moved_is_followed() {
    let host = Host::new();
    host.shell("mkdir -p a/b cwd; echo log > a/b/log; echo old > rotated; touch cwd/marker");
    let guest = host.guest();
    let open = |path| guest.open(guest.walk(path), OFlags::RDONLY).unwrap();
    let [log, rotated] = ["a/b/log", "rotated"].map(open);
    let cwd = guest.walk("cwd");
    guest.stat(cwd).unwrap();
    host.shell("mkdir -p x/y; mv a cwd x/y; mv rotated x/y/cwd/1; echo new > rotated");
    let (state, copy) = (guest.device.save(), host.copy());
    let guest = copy.restore(&state).unwrap();
    assert_eq!(guest.read(log, 0, 9).unwrap(), b"log\n");
    assert_eq!(guest.read(rotated, 0, 9).unwrap(), b"old\n");
    assert_eq!(guest.lookup(cwd, "1"), Ok(rotated.node));
    assert_eq!(
        ["x/y/a/b/log", "x/y/cwd"].map(|path| guest.walk(path)),
        [log.node, cwd]
    );
    assert_ne!(guest.walk("rotated"), rotated.node);
    copy.shell("rm x/y/cwd/1");
    assert!(refusal(&copy, &state).starts_with("/x/y/cwd/1 was open"));
}

#[test]
fn an_open_file_that_cannot_be_had_fails_the_restore_by_its_path() {
    let host = Host::new();
    host.write("0/a\nb", "");
    let guest = host.guest();
    guest.open(guest.walk("0/a\nb"), OFlags::RDWR).unwrap();
    let state = guest.device.save();
    let missing = r"/0/a\nb was open at the checkpoint, and is now missing or another kind of file";
    for change in [
        "rm 0/*",
        "rm -r 0",
        "mv 0 1; ln -s 1 0",
        "set 0/*; rm \"$1\"; mkfifo \"$1\"",
    ] {
        let copy = host.copy();
        copy.shell(change);
        assert_eq!(refusal(&copy, &state), missing, "{change}");
        assert_eq!(copy.open_descriptors(), 0);
    }
    host.rename("0", "1");
    host.bind("1", "0", MountFlags::RDONLY);
    assert!(refusal(&host, &state).contains("opened again: Read-only file system"));
}

#[test]
fn a_new_overlay_mount_takes_over() {
    let host = Host::new();
    host.mount("tmpfs", "../layers", "");
    host.shell(
        "mkdir ../lower; cd ../lower; echo image | tee sh data > removed; ln sh ls; ln sh cp",
    );
    mount_overlay(&host, &host.path("../lower"));
    let guest = host.guest();
    let sh = guest.walk("root/sh");
    let open = |path| guest.open(guest.walk(path), OFlags::RDWR).unwrap();
    let [ls, data, removed] = ["root/ls", "root/data", "root/removed"].map(open);
    guest.unlink(guest.walk("root"), "removed").unwrap();
    let state = guest.device.save();

    for with_changes in [true, false] {
        let copy = Host::new();
        copy.mount("tmpfs", "../layers", "");
        if with_changes {
            copy.shell(&format!(
                "cp -a {} ../layers",
                host.path("../layers/upper").display()
            ));
        }
        mount_overlay(&copy, &host.path("../lower"));
        let guest = copy.restore(&state).unwrap();
        for file in [ls, data, removed] {
            guest.write(file, 0, b"guest").unwrap();
            assert_eq!(guest.read(file, 0, 9).unwrap(), b"guest\n");
        }
        let paths = ["root/sh", "root/ls", "root/data"];
        assert_eq!(paths.map(|path| guest.walk(path)), [sh, ls.node, data.node]);
        assert_eq!(
            paths.map(|path| copy.read(path)),
            ["image\n", "guest\n", "guest\n"]
        );
    }
    assert_eq!(host.read("root/data"), "image\n");
}

#[test]
fn a_save_that_fails_at_any_byte_changes_nothing() {
    let host = Host::new();
    let guest = host.guest();
    let file = guest.create(ROOT, "file", 0o600).unwrap();
    guest.write(file, 0, b"kept").unwrap();
    guest.unlink(ROOT, "file").unwrap();
    guest.list(guest.open(ROOT, OFlags::DIRECTORY).unwrap(), 0, true);
    let (state, descriptors) = (guest.device.save(), host.open_descriptors());
    for room in 0..state.len() {
        let saved = (guest.device).run(move |server| server.save(&mut &mut vec![0; room][..]));
        assert!(matches!(saved, Err(Error::Save(cause)) if cause.kind() == ErrorKind::WriteZero));
    }
    assert_eq!(
        (guest.device.save(), host.open_descriptors()),
        (state, descriptors)
    );
    assert_eq!(guest.read(file, 0, 9).unwrap(), b"kept");
}
