//! A host whose disks are slow, frozen or served by FUSE, whose clock is stepped, or whose settings are changed.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

use super::workloads::python;
use crate::harness::{Case, Conversation, IDLE, Launch, cgroups, json, read, wait_until};

cases![
    frozen_volume_holds_up_only_its_own_users,
    slow_fsync_holds_up_no_exec,
    every_kind_of_sync_reaches_the_disk,
    clock_and_settings_follow_the_hosts,
    root_may_be_on_fuse_overlayfs,
];

/// Puts `volume` on a disk of its own, and returns the file behind that.
fn mount_disk(case: &Case) -> String {
    let image = case.path("disk");
    File::create(&image).unwrap().set_len(64 << 20).unwrap();
    let mut format = Command::new("mkfs.ext4");
    format.args(["-q", &image]).finish().succeeds();
    // Nothing reaches the disk in the course of a case unless it is asked for.
    case.mount(&[
        "-o",
        "loop,commit=3600,noauto_da_alloc",
        &image,
        &case.folder("volume"),
    ]);
    image
}

/// A sysctl of the host, until this is dropped.
struct Setting(String, String);

impl Setting {
    fn new(name: &str, value: &str) -> Self {
        let path = format!("/proc/sys/{name}");
        let before = read(&path);
        fs::write(&path, value).unwrap();
        Self(path, before)
    }
}

impl Drop for Setting {
    fn drop(&mut self) {
        fs::write(&self.0, &self.1).unwrap();
    }
}

struct Frozen(File);

impl Frozen {
    fn new(path: &str) -> Self {
        let frozen = Self(File::open(path).unwrap());
        frozen.control(0xc004_5877);
        frozen
    }

    fn control(&self, request: libc::Ioctl) {
        // SAFETY: neither FIFREEZE nor FITHAW uses its argument.
        assert_eq!(unsafe { libc::ioctl(self.0.as_raw_fd(), request, 0) }, 0);
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.control(0xc004_5878);
    }
}

fn frozen_volume_holds_up_only_its_own_users(case: &Case) {
    mount_disk(case);
    for name in ["written", "moved", "removed", "chmod", "read"] {
        case.file(&format!("volume/{name}"), "old\n");
    }
    let bundle = case.shell(IDLE).bind(&case.path("volume"), "/volume", "rw");
    let container = bundle.start();
    let (frozen, since) = (Frozen::new(&case.path("volume")), Instant::now());
    let script = "cd /volume; mkdir new & mv moved there & rm removed & chmod 600 chmod &
        echo new >>written & echo started; wait";
    let stuck = (case.command(&["exec", &container.id, "sh", "-c", script])).launch();
    stuck.wait_for("started\n");
    // Longer than the runtime waits for any one answer.
    while since.elapsed() < Duration::from_secs(70) {
        let others = container.exec("echo free >/file; cat /file");
        assert_eq!(others.succeeds(), "free\n");
    }
    drop(frozen);
    stuck.finish().succeeds();
    let after = container.exec("cd /volume; cat written there; ls -d new");
    assert_eq!(after.succeeds(), "old\nnew\nold\nnew\n");
}

fn slow_fsync_holds_up_no_exec(case: &Case) {
    mount_disk(case);
    let device = fs::metadata(case.path("volume")).unwrap().dev();
    let (major, minor) = (libc::major(device), libc::minor(device));
    let limit = json!([{"major": major, "minor": minor, "rate": 200 << 10}]);
    let script = format!(
        "dd if=/dev/zero of=/volume/large bs=1M count=16 conv=fsync 2>/dev/null && echo synced &
        until [ $(stat -c %s /volume/large) = 16777216 ]; do sleep 0.1; done 2>/dev/null; {IDLE}"
    );
    let bundle = (case.shell(&script)).bind(&case.path("volume"), "/volume", "rw");
    let bundle = bundle.set("/linux/resources/blockIO/throttleWriteBpsDevice", limit);
    let container = bundle.start();
    assert!(cgroups::setting(container.pid, "io.max").contains("wbps=204800"));
    container.exec("ls /bin >/listing").succeeds();
    assert_eq!(container.stdio.stdout.so_far(), "ready\n");
    container.stdio.wait_for("synced\n");
}

fn every_kind_of_sync_reaches_the_disk(case: &Case) {
    let _no_write_back = Setting::new("vm/dirty_writeback_centisecs", "0");
    let image = mount_disk(case);
    let single = case.file("volume/single", "");
    let bundle = python(case).bind(&single, "/single", "rw");
    let mut workload = Conversation::with_python(bundle.launch());
    let is_on_disk = |mark: &str| {
        let mut search = Command::new("grep");
        search.args(["-qF", mark, &image]).finish().code == 0
    };
    // With much else to write, the host would start on everything.
    workload.expect("pass", "");
    rustix::fs::sync();
    workload.expect("_ = open('unsynced', 'w').write('mark 0')", "");
    assert!(!is_on_disk("mark 0"));
    let direct = "m = mmap.mmap(-1, 4096); m[:6] = b'mark 4'; \
        _ = os.write(os.open('direct', os.O_CREAT | os.O_WRONLY | os.O_DIRECT | os.O_SYNC), m)";
    for (mark, code) in [
        ("mark 1", "_ = open('one', 'w').write('mark 1'); os.sync()"),
        ("mark 2", "_ = os.system('echo mark 2 >two; sync -f two')"),
        (
            "mark 3",
            "_ = os.system('echo mark 3 >/single; sync -f /single')",
        ),
        ("mark 4", direct),
    ] {
        workload.expect(code, "");
        assert!(is_on_disk(mark), "{code}");
    }
    workload.process.finish().succeeds();
}

fn clock_and_settings_follow_the_hosts(case: &Case) {
    let _raised = Setting::new("vm/max_map_count", "262144");
    let mut workload = Conversation::with_shell(case.shell("exec sh").launch());
    workload.expect("cat /proc/sys/vm/max_map_count", "262144");
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    for step in [3600, -3600] {
        case.busybox(&["date", "-s", &format!("@{}", now().strict_add_signed(step))]);
        // Fewer questions than it would take for the guest's regular check to come round.
        let mut questions = 0;
        wait_until("the workload has the host's time", || {
            questions += 1;
            assert!(questions < 20, "the step of {step} s went unnoticed");
            let seen: u64 = workload.ask("date +%s").trim().parse().unwrap();
            seen.abs_diff(now()) < 60
        });
    }
    workload.process.finish().succeeds();
}

/// Unlike the kernel's overlay, it keeps hard links together when it copies one of them up.
fn root_may_be_on_fuse_overlayfs(case: &Case) {
    let bundle =
        case.shell("cd /home; cat one other; echo new >other; cat one; rm /etc/group; ls /etc/g*");
    let [one, other] = ["/home/one", "/home/other"].map(|path| bundle.in_root(path));
    fs::write(&one, "image\n").unwrap();
    fs::hard_link(&one, other).unwrap();
    let [upper, work, root] = ["upper", "work", "merged"].map(|name| case.folder(name));
    let layers = format!(
        "lowerdir={},upperdir={upper},workdir={work},suid,dev",
        bundle.in_root("")
    );
    Command::new("modprobe").arg("fuse").finish().succeeds();
    let server = Command::new("fuse-overlayfs")
        .args(["-f", "-o", &layers, &root])
        .launch();
    wait_until("it is mounted", || {
        fs::exists(format!("{root}/home")).unwrap()
    });

    let output = bundle.set("/root/path", root.as_str()).run().exits(1);
    assert_eq!(output, "image\nimage\nnew\n");
    assert_eq!(read(&format!("{root}/home/one")), "new\n");
    assert_eq!(read(&one), "image\n");
    case.busybox(&["umount", &root]);
    server.finish().succeeds();
}
