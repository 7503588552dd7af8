//! Parts of the spec that runc's own suite, as we can run it, does not reach.

use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;

use crate::harness::{Case, IDLE, Launch, json, lines, parse, receive_descriptor};

cases![
    seccomp_agent_answers_for_the_container,
    mounts_propagate_in_from_the_host_when_asked,
    no_pivot_hides_the_hosts_files_too,
    session_keyring_is_new_unless_declined,
    label_that_the_host_cannot_apply_is_an_error,
    swap_equal_to_the_limit_means_no_swap,
];

/// Refuses the next system call that the listener reports, with `errno`.
fn refuse_one_call(listener: &impl AsRawFd, errno: i32) {
    // SAFETY: both structures are plain integers, and each ioctl gets the one that it is defined with.
    unsafe {
        let mut call: libc::seccomp_notif = std::mem::zeroed();
        let fd = listener.as_raw_fd();
        assert_eq!(
            libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call),
            0
        );
        let mut answer: libc::seccomp_notif_resp = std::mem::zeroed();
        (answer.id, answer.error) = (call.id, -errno);
        assert_eq!(
            libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer),
            0
        );
    }
}

fn seccomp_agent_answers_for_the_container(case: &Case) {
    let path = case.path("agent.sock");
    let socket = UnixListener::bind(&path).unwrap();
    let profile = json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "listenerPath": path,
        "listenerMetadata": "for the agent",
        "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_NOTIFY"}],
    });
    let bundle = case.shell("mkdir /new 2>&1").set("/linux/seccomp", profile);
    let run = bundle.launch();
    let (message, listener) = receive_descriptor(&socket);
    let message = parse(&message);
    assert_eq!(message["fds"], json!(["seccompFd"]));
    assert_eq!(message["metadata"], "for the agent");
    assert_eq!(message["state"]["id"], bundle.id);
    refuse_one_call(&listener, libc::ENOMEDIUM);
    assert!(run.finish().exits(1).contains("No medium found"));
}

fn mounts_propagate_in_from_the_host_when_asked(case: &Case) {
    let volume = case.folder("volume");
    let later = case.folder("volume/later");
    let bind = |destination: &str, propagation: &str| json!({"type": "bind", "source": volume, "destination": destination, "options": ["rbind", propagation]});
    let container = case
        .shell(IDLE)
        .set("/linux/rootfsPropagation", "rslave")
        .push("/mounts", bind("/follows", "rslave"))
        .push("/mounts", bind("/ignores", "rprivate"))
        .start();
    case.mount(&["-t", "tmpfs", "tmpfs", &later]);
    case.file("volume/later/file", "");
    let seen = container.exec("find /follows /ignores -name file");
    assert_eq!(seen.succeeds(), "/follows/later/file\n");
}

fn no_pivot_hides_the_hosts_files_too(case: &Case) {
    let outside = case.file("outside", "");
    let bundle = case.shell(IDLE);
    let container = bundle.detach(&["run", "--detach", "--no-pivot"]);
    let script = format!("ls /bin/probe; ls {outside} /..{outside} 2>/dev/null");
    assert_eq!(container.exec(&script).exits(1), "/bin/probe\n");
}

fn session_keyring_is_new_unless_declined(case: &Case) {
    let name = std::ffi::CString::new(case.path("keyring")).unwrap();
    // SAFETY: KEYCTL_JOIN_SESSION_KEYRING reads one C string.
    let callers = unsafe { libc::syscall(libc::SYS_keyctl, 1, name.as_ptr()) };
    assert!(callers > 0);
    // KEYCTL_GET_KEYRING_ID of the session keyring.
    let bundle = case.shell(&format!("syscall {} 0 -3", libc::SYS_keyctl));
    let keyring = |flags: &[&str]| {
        lines(
            &bundle
                .command(&[&["run"], flags].concat())
                .finish()
                .succeeds(),
        )
        .remove(0)
    };
    assert_eq!(keyring(&["--no-new-keyring"]), format!("result {callers}"));
    let own = keyring(&[]);
    assert!(
        own.starts_with("result ") && own != format!("result {callers}"),
        "{own}"
    );
}

fn label_that_the_host_cannot_apply_is_an_error(case: &Case) {
    // A host with SELinux refuses the label itself, since no policy has such a type.
    let bundle = case
        .shell("echo ran >/ran")
        .set("/process/selinuxLabel", "no_u:no_r:no_t:s0");
    bundle.run().fails_naming(&["selinux", "attr/exec"]);
    assert!(!std::path::Path::new(&bundle.in_root("/ran")).exists());
}

fn swap_equal_to_the_limit_means_no_swap(case: &Case) {
    // v1 counts memory and swap together, and v2 counts swap alone.
    let script = "cd /sys/fs/cgroup; [ -d memory ] || exec cat memory.swap.max
        echo $(($(cat memory/memory.memsw.limit_in_bytes) - $(cat memory/memory.limit_in_bytes)))";
    let bundle = case
        .shell(script)
        .push("/linux/namespaces", json!({"type": "cgroup"}))
        .set(
            "/linux/resources/memory",
            json!({"limit": 64 << 20, "swap": 64 << 20}),
        );
    assert_eq!(bundle.run().succeeds(), "0\n");
}
