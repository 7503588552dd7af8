//! Saving a container, and forking it.

use std::fs::{self, File};
use std::io::{Read, pipe};
use std::os::unix::fs::FileExt;
use std::process::Stdio;
use std::time::UNIX_EPOCH;

use rustix::fs::{FlockOperation, SeekFrom, flock, seek};

use super::privileged::privileged;
use super::workloads::debian;
use crate::arch::{CLOCK_SOURCE, OTHER_ARCHITECTURE};
use crate::differences::{has_vmm, saves_everything};
use crate::harness::{
    Bundle, Case, Container, Launch, Network, http_get, json, lines, parse, read, wait_until,
};

cases![
    python_carries_on_in_three_copies,
    paused_container_is_saved_with_its_disk_and_gets_a_new_network,
    failures_are_named_and_leave_the_container_running,
    output_that_nobody_has_read_is_in_the_image,
    flipped_bit_is_refused_even_after_a_good_restore,
    changed_files_are_refused_in_the_root_and_seen_on_a_volume,
    watchers_are_told_that_they_have_missed_changes,
    counter_keeps_time_across_a_restore,
];

pub(super) const ECHO: &str = "echo ready; while read line; do n=$((n + 1)); echo $n $line; done";

#[track_caller]
pub(super) fn assert_answers(container: &mut Container, line: &str, answer: &str) {
    container.stdio.send(&format!("{line}\n"));
    container.stdio.wait_for(&format!("{answer}\n"));
}

pub(super) fn restore<'a>(bundle: &Bundle<'a>, image: &str) -> Container<'a> {
    bundle.detach(&["restore", "--detach", "--image-path", image])
}

fn open_part(image: &str, part: &str) -> File {
    let mut files = fs::read_dir(image).unwrap().map(|it| it.unwrap().path());
    let path = files.find(|path| path.extension().unwrap() == part);
    let mut options = File::options();
    options.read(true).write(true).open(path.unwrap()).unwrap()
}

fn small<'a>(case: &'a Case, script: &str) -> Bundle<'a> {
    (case.shell(script)).set("/linux/resources/memory/limit", 32 << 20)
}

fn python_carries_on_in_three_copies(case: &Case) {
    let program = r#"
import os, sys
log, unnamed = open("/data/log", "w"), open("/data/unnamed", "w+")
os.unlink("/data/unnamed")
print("ready", flush=True)
for count, line in enumerate(sys.stdin, 1):
    for file in log, unnamed:
        file.write(line)
        file.flush()
    unnamed.seek(0)
    print(os.urandom(8).hex(), count, *unnamed.read().split(), flush=True)
"#;
    let program = if saves_everything(case.subject) {
        program
    } else {
        &program.replace("os.unlink", "os.stat")
    };
    let bundle = |data: &str| {
        debian(case, &["python3", "-S", "-c", program]).bind(&case.path(data), "/data", "rw")
    };
    let image = case.path("image");
    case.folder("data");
    let mut original = bundle("data").start();
    assert_answers(&mut original, "before", " 1 before");
    original
        .apply(&["checkpoint", "--image-path", &image])
        .succeeds();
    assert_eq!(original.exit_code(), 137);
    original.apply(&["state"]).fails_naming(&["does not exist"]);

    let mut copies = ["a", "b", "c"].map(|name| {
        case.busybox(&["cp", "-a", "data", name]);
        (name, restore(&bundle(name), &image))
    });
    for (name, copy) in &mut copies {
        assert_answers(copy, name, &format!(" 2 before {name}"));
    }
    assert_answers(&mut copies[0].1, "more", " 3 before a more");
    let logs = ["data", "a", "b", "c"].map(|name| read(&case.path(&format!("{name}/log"))));
    assert_eq!(
        logs,
        [
            "before\n",
            "before\na\nmore\n",
            "before\nb\n",
            "before\nc\n"
        ]
    );
    let [a, b, c] = copies
        .each_ref()
        .map(|(_, copy)| copy.stdio.stdout.so_far()[..16].to_owned());
    assert!(a != b && b != c && a != c);
    let (_, last) = &mut copies[2];
    last.stdio.send_and_close(Vec::new());
    assert_eq!(last.exit_code(), 0);
}

fn paused_container_is_saved_with_its_disk_and_gets_a_new_network(case: &Case) {
    let script =
        format!("echo kept >/scratch/page; sync; httpd -h /scratch -p 8080; exec 2>&-; {ECHO}");
    let bundle = |network: &Network| {
        let bundle = (case.shell(&script).joining("network", &network.path()))
            .set("/linux/resources/memory/limit", 128 << 20);
        if has_vmm(case.subject) {
            return bundle.set("/annotations/io.runtier.vm.disk", "16");
        }
        bundle.push(
            "/mounts",
            json!({"destination": "/scratch", "type": "tmpfs"}),
        )
    };
    let (old, new, image) = (Network::new(), Network::new(), case.path("image"));
    old.plug(0);
    new.plug(1);
    let mut original = bundle(&old).start();
    original.apply(&["pause"]).succeeds();
    let save = [
        "checkpoint",
        "--leave-running",
        "--tcp-established",
        "--image-path",
        &image,
    ];
    original.apply(&save).succeeds();
    original.assert_status("paused");
    original.apply(&["resume"]).succeeds();
    assert_answers(&mut original, "old", "1 old");
    original.exec("echo changed >/scratch/page").succeeds();

    let mut copy = restore(&bundle(&new), &image);
    assert_answers(&mut copy, "new", "1 new");
    assert_eq!(http_get("10.0.0.2:8080", "/page"), b"changed\n");
    assert_eq!(http_get("10.1.0.2:8080", "/page"), b"kept\n");
    assert_eq!(new.enter(|| http_get("127.0.0.1:8080", "/page")), b"kept\n");
    let seen = copy.exec("grep -o '[a-z0-9]*:' /proc/net/dev | tr -d : | sort; cat /scratch/page");
    assert_eq!(seen.succeeds(), "eth1\nlo\nkept\n");

    // A copy can be saved in its turn, over the image that it came from.
    copy.apply(&save).succeeds();
    let files = if has_vmm(case.subject) { 4 } else { 3 };
    assert_eq!(fs::read_dir(&image).unwrap().count(), files);
    copy.kill("KILL").succeeds();
    assert_eq!(copy.exit_code(), 137);
    drop(copy);
    let mut second = restore(&bundle(&new), &image);
    assert_answers(&mut second, "again", "2 again");
    second.stdio.send_and_close(Vec::new());
    assert_eq!(second.exit_code(), 0);
}

fn failures_are_named_and_leave_the_container_running(case: &Case) {
    let bundle = || small(case, ECHO);
    let mut container = bundle().create();
    let (full, image) = (case.folder("small"), case.path("image"));
    case.mount(&["-t", "tmpfs", "-o", "size=64k", "small", &full]);
    let id = container.id.clone();
    let save_to = |dir: &str| case.runtime(&["checkpoint", "--image-path", dir, &id]);
    container.apply(&["pause"]).succeeds();
    save_to(&image).fails_naming(&["never started"]);
    container.apply(&["resume"]).succeeds();
    container.start();
    container.stdio.wait_for("ready\n");
    save_to(&full).fails_naming(&["no space"]);
    assert_eq!(fs::read_dir(&full).unwrap().count(), 0);
    let exec = case.command(&["exec", &id, "sh", "-c", ECHO]).launch();
    exec.wait_for("ready\n");
    save_to(&image).fails_naming(&["while an exec"]);
    exec.finish().succeeds();
    assert_answers(&mut container, "still", "1 still");
    save_to(&image).succeeds();

    let refused = |bundle: Bundle, words: &str| {
        let outcome = bundle
            .command(&["restore", "--image-path", &image])
            .finish();
        outcome.fails_naming(&[words]);
    };
    refused(bundle().bind(&full, "/extra", "rw"), "/extra");
    refused(
        bundle().set("/annotations/io.runtier.tier", "plain"),
        "and this container has the plain tier",
    );
    for (part, words) in [("memory", "memory"), ("state", "truncated")] {
        let file = open_part(&image, part);
        file.set_len(file.metadata().unwrap().len() / 2).unwrap();
        refused(bundle(), words);
    }
    let mut manifest = parse(&read(&format!("{image}/checkpoint.json")));
    manifest["architecture"] = json!(OTHER_ARCHITECTURE);
    case.file("image/checkpoint.json", &manifest.to_string());
    refused(bundle(), "another architecture");
    case.file("image/checkpoint.json", &json!({"version": 99}).to_string());
    refused(bundle(), "checkpoint format 99");
}

fn output_that_nobody_has_read_is_in_the_image(case: &Case) {
    let (image, last) = (case.path("image"), 200_000);
    let bundle = small(case, &format!("exec seq {last}"));
    let (mut reader, writer) = pipe().unwrap();
    let pid_file = case.path("pid");
    let create = bundle.command(&["create", "--pid-file", &pid_file]);
    // The shell puts the pipe in the place of the output, which the harness would read.
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", "exec \"$@\" >&0 </dev/null", "sh"]);
    shell.arg(create.get_program()).args(create.get_args());
    shell.launch_with(Stdio::from(writer), |it| it).detached();
    drop(shell);
    case.runtime(&["start", &bundle.id]).succeeds();
    let (file, blocked) = if has_vmm(case.subject) {
        ("/proc/1/wchan", "pipe_write")
    } else {
        ("/proc/1/status", "(sleeping)")
    };
    wait_until("every buffer on the way is full", || {
        let waits = ["exec", &bundle.id, "cat", file];
        let is_full = rustix::io::ioctl_fionread(&reader).unwrap() > 32 << 10;
        is_full && case.runtime(&waits).succeeds().contains(blocked)
    });
    let save = ["checkpoint", "--image-path", &image, &bundle.id];
    case.runtime(&save).succeeds();

    let mut all = String::new();
    reader.read_to_string(&mut all).unwrap();
    let restored = bundle.command(&["restore", "--image-path", &image]);
    all += &{ restored }.finish().succeeds();
    let expected: String = (1..=last).map(|number| format!("{number}\n")).collect();
    assert!(all == expected, "{} of {} bytes", all.len(), expected.len());
}

fn flipped_bit_is_refused_even_after_a_good_restore(case: &Case) {
    let image = case.path("image");
    let bundle = small(case, ECHO).set("/annotations/io.runtier.vm.disk", "8");
    let container = bundle.start();
    (container.apply(&["checkpoint", "--image-path", &image])).succeeds();
    drop(container);
    for part in &["memory", "disk"][..=usize::from(has_vmm(case.subject))] {
        assert_answers(&mut restore(&bundle, &image), "whole", "1 whole");
        let (file, mut byte) = (open_part(&image, part), [0]);
        let at = seek(&file, SeekFrom::Data(0)).unwrap() + 2000;
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[byte[0] ^ 4], at).unwrap();
        let outcome = (bundle.command(&["restore", "--image-path", &image])).finish();
        outcome.fails_naming(&[&format!(".{part}: this part of the checkpoint")]);
        file.write_all_at(&byte, at).unwrap();
    }
}

fn changed_files_are_refused_in_the_root_and_seen_on_a_volume(case: &Case) {
    let script = &format!(
        "exec 3</data 4</volume/data; cat /data /volume/data >/dev/null
        syscall {} 4 {}; echo ready; while read line; do cat <&4; done",
        libc::SYS_flock,
        libc::LOCK_EX
    );
    let bundle = small(case, script).bind(&case.folder("volume"), "/volume", "rw");
    let (image, in_root) = (case.path("image"), bundle.in_root("/data"));
    let on_volume = case.file("volume/data", "before\n");
    fs::write(&in_root, "before\n").unwrap();
    let container = bundle.start();
    (container.apply(&["checkpoint", "--image-path", &image])).succeeds();
    drop(container);

    let refused = |words: &str| {
        let outcome = (bundle.command(&["restore", "--image-path", &image])).finish();
        outcome.fails_naming(&[words]);
    };
    for contents in ["", "beside\n"] {
        fs::write(&in_root, contents).unwrap();
        refused("/data was open at the checkpoint, and its contents have changed");
    }
    fs::write(&in_root, "before\n").unwrap();
    fs::write(&on_volume, "BEHIND\n").unwrap();
    assert_answers(&mut restore(&bundle, &image), "read", "BEHIND");
    if !saves_everything(case.subject) {
        return;
    }
    let lock = || {
        let file = File::open(&on_volume).unwrap();
        flock(&file, FlockOperation::NonBlockingLockShared).map(|()| file)
    };
    wait_until("the lock has gone with the guest", || lock().is_ok());
    let rival = lock().unwrap();
    refused("another process has locked it");
    drop(rival);
    let copy = restore(&bundle, &image);
    assert!(lock().is_err());
    drop(copy);
    wait_until("the lock has gone with the guest", || lock().is_ok());
}

fn watchers_are_told_that_they_have_missed_changes(case: &Case) {
    let program = format!(
        "{}watch('/volume'); print('ready', flush=True); until('overflow'); until('create after')",
        include_str!("programs/watch.py")
    );
    let bundle = debian(case, &["python3", "-uS", "-c", &program]);
    let bundle = bundle.bind(&case.folder("volume"), "/volume", "rw");
    let (container, image) = (bundle.start(), case.path("image"));
    (container.apply(&["checkpoint", "--image-path", &image])).succeeds();
    drop(container);

    case.file("volume/between", "");
    let copy = restore(&bundle, &image);
    copy.stdio.wait_for("overflow\n");
    case.file("volume/after", "");
    assert_eq!(copy.stdio.stdout.whole(), "overflow\ncreate after\n");
}

/// A guest on a real processor chooses the TSC by itself.
fn counter_keeps_time_across_a_restore(case: &Case) {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    case.configure("[vm]\nmax_cpus = 2");
    let script = format!("echo {CLOCK_SOURCE} >{source}; echo ready; exec sh");
    let bundle = privileged(small(case, &script)).set("/annotations/io.runtier.vm.cpus", "2");
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let mut uptime = 0.0;
    let mut check = |container: &Container| {
        let script = format!(
            "cat {source}; date +%s; sleep 2; date +%s; for cpu in 1 2 1; do taskset $cpu cut -d' ' -f1 /proc/uptime; done"
        );
        let (before, output, after) = (now(), container.exec(&script).succeeds(), now());
        let lines = lines(&output);
        assert_eq!(lines[0], CLOCK_SOURCE);
        let [first, second]: [u64; 2] = [1, 2].map(|index| lines[index].parse().unwrap());
        assert!(
            before <= first + 1 && first + 2 <= second && second <= after + 1,
            "{first} and {second}, within {before} and {after}"
        );
        for line in &lines[3..] {
            let later: f64 = line.parse().unwrap();
            assert!(later >= uptime, "from {uptime} back to {later}");
            uptime = later;
        }
    };
    let (original, image) = (bundle.start(), case.path("image"));
    check(&original);
    (original.apply(&["checkpoint", "--image-path", &image])).succeeds();
    assert_eq!(original.exit_code(), 137);
    check(&restore(&bundle, &image));
}
