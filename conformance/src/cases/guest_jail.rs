//! The VMM's jail, as the host sees it in /proc.

use std::fs;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Case, Container, IDLE, Launch, json, lab, lines, read, wait_until};

cases![
    source_that_is_swapped_after_the_check_is_refused,
    vmm_has_only_its_own_namespaces_files_and_capabilities,
    vmms_memory_has_nothing_of_the_hosts_hooks_or_the_engine,
    host_enforces_read_only_and_hides_what_is_covered,
    killed_vmm_is_a_failure_with_a_message,
    stopped_vmm_cannot_hold_off_sigkill,
    guest_that_falls_silent_for_a_while_runs_on,
    exec_whose_output_was_cut_short_does_not_succeed,
];

pub(super) fn vmm_of(container: &Container) -> i32 {
    let listed = container.apply(&["ps", "--format", "json"]).succeeds();
    let pids: Vec<i32> = serde_json::from_str(&listed).expect("a list of numbers");
    let found = pids.into_iter().find(|pid| is_vmm(*pid));
    found.expect("the VMM is listed")
}

fn is_vmm(pid: i32) -> bool {
    read(&format!("/proc/{pid}/comm")) == "runtier-vmm\n"
}

fn names_in(folder: &str) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name()).collect();
    names.sort();
    names
        .iter()
        .map(|name| name.display().to_string())
        .collect()
}

fn link(path: &str) -> String {
    fs::read_link(path).unwrap().display().to_string()
}

fn vmm_has_only_its_own_namespaces_files_and_capabilities(case: &Case) {
    let container = case.shell(IDLE).start();
    let vmm = format!("/proc/{}", vmm_of(&container));
    let supervisor = format!("/proc/{}", container.pid);

    for thread in names_in(&format!("{vmm}/task")) {
        let status = lines(&read(&format!("{vmm}/task/{thread}/status")));
        // CHOWN, DAC_OVERRIDE, FOWNER, FSETID and SETFCAP.
        let sets = ["CapEff", "CapPrm", "CapBnd"].map(|set| format!("{set}: 000000008000001b"));
        let others = ["NoNewPrivs: 1", "Seccomp: 2"].map(String::from);
        // KVM's own helper runs in the kernel only.
        if status[0].contains("kvm-") {
            continue;
        }
        for line in sets.iter().chain(&others) {
            assert!(status.contains(line), "{line} is not in {status:?}");
        }
    }
    for kind in ["mnt", "pid", "net", "ipc", "uts"] {
        let of = |process: &str| link(&format!("{process}/ns/{kind}"));
        assert_ne!(of(&vmm), of("/proc/self"));
        assert_ne!(of(&vmm), of(&supervisor));
    }
    let root = names_in(&format!("{vmm}/root"));
    assert_eq!(root, ["empty-file", "empty-folder", "share"]);
    assert_eq!(names_in(&format!("{vmm}/root/share")), ["0"]);
    let mounts = lines(&read(&format!("{vmm}/mounts")));
    assert_eq!(mounts.len(), 2, "{mounts:?}");
    assert!(mounts.iter().all(|mount| mount.contains("nosuid,nodev")));
    assert_eq!(read(&format!("{vmm}/environ")).trim_matches('\0'), "");

    let descriptors = |process: &str| -> Vec<String> {
        let numbers = names_in(&format!("{process}/fd"));
        let open = |number| fs::read_link(format!("{process}/fd/{number}")).ok();
        let targets = numbers.iter().filter_map(open);
        targets.map(|path| path.display().to_string()).collect()
    };
    let (engines, console) = (descriptors("/proc/self"), link(&format!("{vmm}/fd/1")));
    assert!(!engines.contains(&console));
    for target in descriptors(&vmm) {
        // "/" is the mount of its own descriptors, and /net/tun its tap, on the /dev that it has left.
        let kinds = ["anon_inode:", "socket:", "/share", "/net/tun", "/1/pagemap"];
        let own = kinds.iter().any(|kind| target.starts_with(kind));
        assert!(own || target == console || target == "/", "{target}");
    }
}

/// Whether any page of the process that is in use holds each of `texts`.
fn memory_holds<const N: usize>(pid: i32, texts: [&str; N]) -> [bool; N] {
    let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
    let mut found = [false; N];
    for line in read(&format!("/proc/{pid}/maps")).lines() {
        let (range, rest) = line.split_once(' ').unwrap();
        let (start, end) = range.split_once('-').unwrap();
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).unwrap());
        // The larger ones are the guest's RAM, which the guest can read anyway.
        if !rest.starts_with("rw") || end - start > 16 << 20 {
            continue;
        }
        let mut bytes = vec![0; (end - start).try_into().unwrap()];
        if memory.read_exact_at(&mut bytes, start).is_ok() {
            let text = String::from_utf8_lossy(&bytes);
            for (found, wanted) in found.iter_mut().zip(texts) {
                *found |= text.contains(wanted);
            }
        }
    }
    found
}

fn vmms_memory_has_nothing_of_the_hosts_hooks_or_the_engine(case: &Case) {
    let secrets = ["hooks-argument", "hooks-variable", "engines-variable"];
    let hook = json!({
        "path": lab("busybox/bin/busybox"),
        "args": ["true", secrets[0]],
        "env": [format!("TOKEN={}", secrets[1])],
    });
    let bundle = case.shell(IDLE).push("/hooks/poststop", hook);
    let mut run = bundle.command(&["run"]);
    let run = run.env("TOKEN", secrets[2]).launch();
    run.wait_for("ready\n");
    let listed = case.runtime(&["ps", "--format", "json", &bundle.id]);
    let pids: Vec<i32> = serde_json::from_str(&listed.succeeds()).unwrap();
    let (vmm, supervisor): (Vec<_>, Vec<_>) = pids.into_iter().partition(|pid| is_vmm(*pid));
    // The supervisor is a fork of the runtime, which shows that the search finds them.
    assert!(
        supervisor
            .iter()
            .any(|pid| memory_holds(*pid, secrets) == [true; 3])
    );
    assert_eq!(memory_holds(vmm[0], secrets), [false; 3]);
    case.runtime(&["kill", &bundle.id, "KILL"]).succeeds();
    assert_eq!(run.exit_code(), 137);
}

/// Goes where a guest that has taken over its kernel, or the VMM, could go.
fn host_enforces_read_only_and_hides_what_is_covered(case: &Case) {
    case.mount(&["-t", "tmpfs", "tmpfs", &case.folder("sealed/inner")]);
    case.file("work/.git/config", "settings\n");
    case.file("work/.env", "secret\n");
    case.file("work/keys/key", "secret\n");
    let script = "cd /work; cat .env .git/config; ls keys; touch new; touch .git/new 2>/dev/null";
    let container = case
        .shell(&format!("{script}; {IDLE}"))
        .set("/root/readonly", true)
        .bind(&case.path("sealed"), "/sealed", "ro")
        .bind(&case.path("work"), "/work", "rw")
        .bind(&case.path("work/.git"), "/work/.git", "ro")
        .bind("/dev/null", "/work/.env", "ro")
        .set("/linux/maskedPaths", json!(["/work/keys"]))
        .start();
    assert_eq!(container.stdio.stdout.so_far(), "settings\nready\n");

    let share = format!("/proc/{}/root/share", vmm_of(&container));
    for folder in ["", "0", "1", "1/inner", "2/.git", "3"] {
        let refused = fs::write(format!("{share}/{folder}/new"), "").unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::ReadOnlyFilesystem, "{folder}");
    }
    assert_eq!(read(&format!("{share}/2/.env")), "");
    assert!(names_in(&format!("{share}/2/keys")).is_empty());
    assert_eq!(read(&case.path("work/new")), "");
}

fn signal_vmm(container: &Container, signal: Signal) {
    kill_process(Pid::from_raw(vmm_of(container)).unwrap(), signal).unwrap();
}

fn killed_vmm_is_a_failure_with_a_message(case: &Case) {
    let container = case.shell(IDLE).start();
    let exec = ["exec", &container.id, "sh", "-c", IDLE];
    let exec = case.command(&exec).launch();
    exec.wait_for("ready\n");
    signal_vmm(&container, Signal::KILL);
    assert_eq!((container.exit_code(), exec.exit_code()), (137, 137));
    let message = container.stdio.stderr.whole();
    assert_eq!(message, "runtier: the VMM was killed by signal 9\n");
}

fn stopped_vmm_cannot_hold_off_sigkill(case: &Case) {
    let container = case.shell(IDLE).start();
    signal_vmm(&container, Signal::STOP);
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
}

/// The hook stands in for another sandbox that can write to the source's folder.
fn source_that_is_swapped_after_the_check_is_refused(case: &Case) {
    let volume = case.folder("volume");
    let busybox = lab("busybox/bin/busybox");
    let swap = format!(
        "{busybox} rmdir {volume}; {busybox} ln -s {} {volume}",
        case.state_root()
    );
    let hook = json!({"path": busybox, "args": ["sh", "-c", swap]});
    let bundle = case.shell("true").bind(&volume, "/volume", "ro");
    bundle
        .push("/hooks/createRuntime", hook)
        .run()
        .fails_naming(&["engine-sockets"]);
}

fn guest_that_falls_silent_for_a_while_runs_on(case: &Case) {
    let container = case.shell(IDLE).start();
    let vmm = Pid::from_raw(vmm_of(&container)).unwrap();
    kill_process(vmm, Signal::STOP).unwrap();
    (container.exec("true")).fails_naming(&["did not answer within 60 seconds"]);
    kill_process(vmm, Signal::CONT).unwrap();
    assert_eq!(container.exec("echo back").succeeds(), "back\n");
}

fn exec_whose_output_was_cut_short_does_not_succeed(case: &Case) {
    let container = case.shell(IDLE).start();
    // More than the host's pipes hold, and less than they and the guest hold together.
    let flood = ["exec", &container.id, "head", "-c", "400000", "/dev/zero"];
    let (held, release) = std::io::pipe().unwrap();
    let exec = case
        .command(&flood)
        .launch_with(Stdio::null(), |mut stdout| {
            // The first byte shows that the process has started; the rest waits for `release`.
            stdout.read_exact(&mut [0]).unwrap();
            held.chain(stdout)
        });
    wait_until("the process has exited", || {
        container.exec("pidof head").code == 1
    });
    kill_process(Pid::from_raw(vmm_of(&container)).unwrap(), Signal::KILL).unwrap();
    assert_eq!(container.exit_code(), 137);
    drop(release);
    assert_eq!(exec.exit_code(), 255);
}
