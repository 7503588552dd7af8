//! Real roots, changed by a shell. Each test has a mount namespace of its own.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use rustix::mount::{MountPropagationFlags, mount_change};

use super::*;

const IMAGE: &str = "mkdir -p a/etc/deep a/usr/lib b/usr/share b/var
    echo one >a/etc/one; echo two >a/etc/deep/two; echo lib >a/usr/lib/lib; ln -s one a/etc/link
    echo old >b/usr/share/doc; echo hidden >b/var/hidden; mkdir a/var; mknod a/var/hidden c 0 0";
const WORK: &str = "echo changed >etc/one; rm -r usr/share; mkdir -p new/inner; echo data >new/inner/file
    ln new/inner/file new/twin; mkfifo -m 666 new/fifo; ln -s /etc new/out; chown 7:8 new/twin; chmod 4751 new/twin
    truncate -s 1G new/sparse; echo end >>new/sparse; touch \"$(printf 'not\\377text')\"; mv usr/lib usr/moved";
const DAMAGE: &str = "rm -r etc/deep new/inner; echo evil >etc/one; chmod 700 usr; rm etc/link; mkdir etc/link
    ln -s / new/inner; echo more >>new/twin; rm new/fifo; mkdir -p usr/share/x; echo y >usr/moved/lib; mv var elsewhere
    mkdir -p $(yes d | head -1500 | tr '\\n' /); mv d top; mkdir -p $(yes e | head -1500 | tr '\\n' /)
    mv top $(yes e | head -1500 | tr '\\n' /)";

struct Lab(tempfile::TempDir);

impl Lab {
    fn new(size: &str) -> Self {
        runtier_container::sys::unshare(libc::CLONE_NEWNS.cast_unsigned()).unwrap();
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )
        .unwrap();
        let lab = Self(tempfile::tempdir().unwrap());
        lab.run(
            "",
            &format!("mount -t tmpfs -o size={size} lab $PWD; cd $PWD; {IMAGE}"),
        );
        lab
    }

    fn run(&self, dir: &str, script: &str) -> String {
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-ec", &format!("umask 022; {script}")])
            .current_dir(self.path(dir))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn overlay(&self, name: &str, options: &str) -> Tree {
        let layers = format!("lowerdir=$PWD/a:$PWD/b,upperdir=$PWD/{name}.u,workdir=$PWD/{name}.w");
        self.run(
            "",
            &format!(
                "mkdir {name} {name}.u {name}.w; mount -t overlay -o {layers},{options} o {name}"
            ),
        );
        let overlay = Overlay::of(&self.path(name)).unwrap().unwrap();
        Tree {
            layers: Some(overlay.open().unwrap()),
            ..self.plain(name)
        }
    }

    fn plain(&self, name: &str) -> Tree {
        let root = without_devices(&self.path(name)).unwrap();
        Tree { root, layers: None }
    }

    fn listing(&self, name: &str) -> String {
        self.run(name, "find . -maxdepth 5 ! -type d -printf '%p %y %m %U:%G %s %T@ %l\\n' -o -printf '%p %m %T@\\n' | sort
            find . -maxdepth 5 -type f -size -1000k | sort | xargs -d '\\n' cat; find . -maxdepth 5 -type f -links +1 | sort")
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        rustix::mount::unmount(self.0.path(), rustix::mount::UnmountFlags::DETACH).unwrap();
    }
}

fn capture(tree: &Tree, created: SystemTime) -> (Index, File) {
    let (data, list) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    let capture = Capture::begin(tree, Some(&data), created, 8 << 20).unwrap();
    capture.finish(8 << 20).unwrap().0.write(&list).unwrap();
    (Index::read(&list).unwrap(), data)
}

#[test]
fn a_root_goes_back_and_that_can_be_undone() {
    for options in ["redirect_dir=off", "redirect_dir=on", "plain"] {
        let lab = Lab::new("64m");
        let tree = if options == "plain" {
            drop(lab.overlay("image", "redirect_dir=off"));
            lab.run("", "cp -a image root");
            lab.plain("root")
        } else {
            lab.overlay("root", options)
        };
        lab.run("root", WORK);
        let (saved, (index, data)) = (lab.listing("root"), capture(&tree, SystemTime::now()));
        lab.run("root", DAMAGE);
        let damaged = lab.listing("root");

        drop(Restoration::apply(&tree, &index, &data, false, None).unwrap());
        assert_eq!(lab.listing("root"), damaged, "{options}");
        Restoration::commit([Restoration::apply(&tree, &index, &data, false, None).unwrap()]);
        assert_eq!(lab.listing("root"), saved, "{options}");
    }
}

#[test]
fn a_restoration_whose_process_has_gone_is_undone_from_its_log() {
    let lab = Lab::new("64m");
    let tree = lab.overlay("root", "redirect_dir=off");
    lab.run("root", WORK);
    let (saved, (index, data)) = (lab.listing("root"), capture(&tree, SystemTime::now()));
    lab.run("root", DAMAGE);
    let (damaged, log) = (lab.listing("root"), tempfile::tempfile().unwrap());
    let apply = || Restoration::apply(&tree, &index, &data, false, log.try_clone().ok()).unwrap();
    let recover = |tree: &Tree| {
        Restoration::recover(tree.root.try_clone().unwrap(), log.try_clone().unwrap())
    };

    std::mem::forget(apply());
    assert_ne!(lab.listing("root"), damaged);
    let elsewhere = recover(&lab.overlay("other", "redirect_dir=off")).unwrap_err();
    assert_eq!(elsewhere.to_string(), "another root is there now");
    for _ in 0..2 {
        recover(&tree).unwrap();
        assert_eq!(lab.listing("root"), damaged);
    }
    Restoration::commit([apply()]);
    recover(&tree).unwrap();
    assert_eq!(lab.listing("root"), saved);
}

#[test]
fn a_new_overlay_gets_the_changes_and_shares_the_rest() {
    let lab = Lab::new("64m");
    let (first, second) = (
        lab.overlay("first", "redirect_dir=on"),
        lab.overlay("second", "redirect_dir=off"),
    );
    lab.run("first", WORK);
    let (index, data) = capture(&first, SystemTime::now());
    Restoration::commit([Restoration::apply(&second, &index, &data, true, None).unwrap()]);
    assert_eq!(lab.listing("second"), lab.listing("first"));
    assert!(!lab.path("second.u/etc/deep").exists());
    assert!(data.metadata().unwrap().len() < 8192);
}

#[test]
fn a_full_disk_leaves_the_root_as_it_was() {
    let lab = Lab::new("1m");
    let tree = lab.overlay("root", "redirect_dir=off");
    lab.run(
        "root",
        &format!("{WORK}; head -c 600000 /dev/urandom >usr/large"),
    );
    let (index, data) = capture(&tree, SystemTime::now());
    lab.run(
        "root",
        "rm -r etc new usr/large; head -c 700000 /dev/urandom >filler",
    );
    let before = lab.listing("root");
    let error = Restoration::apply(&tree, &index, &data, false, None)
        .err()
        .unwrap();
    assert_eq!(error.to_string(), "/usr/large: no space left on device");
    assert_eq!(lab.listing("root"), before);
}

#[test]
fn a_capture_stays_within_its_room() {
    let lab = Lab::new("8m");
    lab.run("a", "head -c 2000000 /dev/zero >large");
    let (tree, data) = (lab.plain("a"), tempfile::tempfile().unwrap());
    let capture = Capture::begin(&tree, Some(&data), SystemTime::now(), 1 << 20);
    let error = capture.and_then(|it| it.finish(1 << 20)).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::QuotaExceeded);
    assert!(data.metadata().unwrap().len() <= 1 << 20);
}

#[test]
fn another_image_is_told_by_its_contents() {
    let lab = Lab::new("8m");
    lab.run("", "cp -R a copy");
    let (index, data) = capture(&lab.plain("a"), SystemTime::now());
    let compare = || {
        let (original, copy) = (lab.plain("a"), lab.plain("copy"));
        let is_same = digest(original.root).unwrap() == digest(&copy.root).unwrap();
        (
            is_same,
            first_difference(&copy, &index, Some(&data)).unwrap(),
        )
    };
    assert_eq!(compare(), (true, None));
    lab.run("copy", "echo TWO >etc/deep/two");
    assert_eq!(compare(), (false, Some(Path::new("etc/deep/two").into())));
}

#[test]
fn an_index_cannot_name_what_is_outside_the_root() {
    let lab = Lab::new("8m");
    for name in ["..", "a/b", "", "/etc"] {
        let (mut index, _) = capture(&lab.plain("b"), SystemTime::now());
        index.0[0].entries[0].0 = name.into();
        let file = tempfile::tempfile().unwrap();
        index.write(&file).unwrap();
        assert!(Index::read(&file).is_err(), "{name}");
    }
}

/// The fixture is a capture of [`WORK`] on an overlay of [`IMAGE`].
#[test]
fn format_1_is_restored_and_its_layers_are_known() {
    let lab = Lab::new("64m");
    let fixture =
        |name| File::open(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let [restored, _] = ["restored", "expected"].map(|it| lab.overlay(it, "redirect_dir=off"));
    lab.run("expected", WORK);
    let index = Index::read(&fixture("root-1.files")).unwrap();
    let restoration =
        Restoration::apply(&restored, &index, &fixture("root-1.data"), true, None).unwrap();
    Restoration::commit([restoration]);
    let [restored, expected] = ["restored", "expected"].map(|name| {
        lab.run(name, "find . -exec touch -h -d @0 {} +");
        lab.listing(name)
    });
    assert_eq!(restored, expected);
    assert_eq!(
        digest(lab.plain("b").root).unwrap(),
        "deb48cc83487fa5e67237efc18269cac650aaccbed3a5af81aef57a60cdbe11b"
    );
}

#[test]
fn whiteouts_go_back_and_devices_stay() {
    let lab = Lab::new("8m");
    let (tree, saved) = (lab.plain("a"), lab.listing("a"));
    let (index, data) = capture(&tree, SystemTime::now());
    lab.run("a", "mv var/hidden var/other; mknod null c 1 3");
    Restoration::commit([Restoration::apply(&tree, &index, &data, false, None).unwrap()]);
    lab.run("a", "touch -r . ../time; rm null; touch -r ../time .");
    assert_eq!(lab.listing("a"), saved);
}

#[test]
fn each_name_of_a_file_with_many_holes_counts() {
    let lab = Lab::new("64m");
    lab.run(
        "a",
        "for i in $(seq 100); do echo | dd of=holes bs=8k seek=$i status=none; done
        for i in $(seq 300); do ln holes $i; done",
    );
    let (tree, data) = (lab.plain("a"), tempfile::tempfile().unwrap());
    let capture = Capture::begin(&tree, Some(&data), SystemTime::now(), 1 << 20);
    let error = capture.and_then(|it| it.finish(1 << 20)).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::QuotaExceeded);
}

#[test]
fn a_change_is_seen_in_any_part_of_a_large_file() {
    let lab = Lab::new("64m");
    lab.run(
        "a",
        "echo first >large; truncate -s 1000000 large; seq 400000 >>large; cp -a . ../copy",
    );
    let (index, data) = capture(&lab.plain("a"), SystemTime::now());
    for offset in [0, 500_000, 1 << 20, 3_000_000] {
        let difference = || first_difference(&lab.plain("copy"), &index, Some(&data)).unwrap();
        assert_eq!(difference(), None);
        lab.run(
            "copy",
            &format!("printf x | dd of=large bs=1 seek={offset} conv=notrunc"),
        );
        assert_eq!(difference(), Some("large".into()));
        lab.run("", "cp a/large copy/");
    }
}
