//! The stacked filter. Every call that could do harm has arguments that the kernel rejects.

use libc::{EAFNOSUPPORT, ENOSYS, EPERM, EPROTONOSUPPORT};

use super::calls::numbered;
use super::{granting, loosening, run_plain, run_with};
use crate::harness::{Case, json, lines};

cases![
    io_uring_is_closed,
    userfaultfd_is_closed,
    bpf_is_closed,
    perf_events_are_closed,
    keyrings_are_closed,
    user_namespaces_are_closed,
    mounting_is_closed,
    modules_are_closed,
    kexec_is_closed,
    rare_sockets_are_closed,
    terminal_injection_is_closed,
    rare_calls_are_closed,
    unknown_calls_are_closed,
    x32_is_closed,
    common_calls_stay_open,
    clone3_gets_enosys_whatever_the_bundles_filter_says,
    rewritten_cache_entry_does_not_weaken_the_bundles_filter,
];

/// With these the kernel has no reason of its own to answer EPERM.
const POWERS: [&str; 7] = [
    "CAP_SYS_ADMIN",
    "CAP_SYS_MODULE",
    "CAP_SYS_BOOT",
    "CAP_SYS_PTRACE",
    "CAP_SYS_PACCT",
    "CAP_NET_RAW",
    "CAP_SYSLOG",
];
/// In the upper half of an argument, where the kernel does not look.
const GARBAGE: i64 = 0x1234 << 32;

/// `calls` are in the probe's notation. Each fails with its errno under `hardened`, and ends in
/// another way under `plain` and once the rule is loosened.
#[track_caller]
fn assert_closed(case: &Case, rule: &str, groups: &[(i32, &str)]) {
    let calls = groups
        .iter()
        .flat_map(|(errno, calls)| numbered(calls).into_iter().map(move |call| (call, errno)));
    let (actions, denied): (Vec<_>, Vec<_>) = calls
        .map(|(call, errno)| (call.clone(), format!("{call}: errno {errno}")))
        .unzip();
    let mut bundle = granting(case.shell(&format!("probe {}", actions.join(" "))), &POWERS);
    let open = lines(&run_plain(&mut bundle).succeeds());
    assert_eq!(open.len(), denied.len());
    for (seen, denial) in open.iter().zip(&denied) {
        assert_ne!(seen, denial, "the call is closed under plain too");
    }
    // The capabilities stay, so the filter alone makes the difference.
    let mut loosened = vec!["admin-capabilities", "capabilities"];
    let run = |rules: &[&str]| lines(&run_with(&bundle, &loosening(case, rules)).succeeds());
    assert_eq!(run(&loosened), denied);
    loosened.push(rule);
    assert_eq!(run(&loosened), open);
}

fn io_uring_is_closed(case: &Case) {
    let calls = "64:425 64:426,-1 64:427,-1 32:425 32:426,-1 32:427,-1";
    assert_closed(case, "io-uring", &[(EPERM, calls)]);
}

fn userfaultfd_is_closed(case: &Case) {
    assert_closed(
        case,
        "userfaultfd",
        &[(EPERM, "64:userfaultfd,1 32:userfaultfd,1")],
    );
}

fn bpf_is_closed(case: &Case) {
    assert_closed(case, "bpf", &[(EPERM, "64:bpf,9999 32:bpf,9999")]);
}

fn perf_events_are_closed(case: &Case) {
    assert_closed(
        case,
        "perf-events",
        &[(EPERM, "64:perf_event_open 32:perf_event_open")],
    );
}

fn keyrings_are_closed(case: &Case) {
    let calls = "64:add_key 64:request_key 64:keyctl,0,-3 32:add_key 32:request_key 32:keyctl,0,-3";
    assert_closed(case, "keyrings", &[(EPERM, calls)]);
}

fn user_namespaces_are_closed(case: &Case) {
    let user = i64::from(libc::CLONE_NEWUSER);
    let child = user | i64::from(libc::SIGCHLD);
    let calls = format!(
        "clone-newuser 64:clone,{} 32:clone,{child} 64:unshare,{user} 32:unshare,{}",
        child | GARBAGE,
        user | GARBAGE
    );
    let groups = [(EPERM, calls.as_str()), (ENOSYS, "64:435 32:435")];
    assert_closed(case, "user-namespaces", &groups);
}

fn mounting_is_closed(case: &Case) {
    let calls = "64:mount 64:umount2 64:pivot_root 32:mount 32:umount 32:umount2 32:pivot_root
        64:428 64:429 64:430 64:431,-1 64:432,-1 64:433 64:442 32:428 32:429 32:430 32:442";
    assert_closed(case, "mounting", &[(EPERM, calls)]);
    // `open_tree_attr`, which libseccomp may not know.
    let calls = numbered("64:467 32:467");
    let bundle = case.shell(&format!("probe {}", calls.join(" ")));
    let output = run_with(&bundle, &loosening(case, &["unknown-calls"])).succeeds();
    let denied = Vec::from_iter(calls.iter().map(|call| format!("{call}: errno 1")));
    assert_eq!(lines(&output), denied);
}

fn modules_are_closed(case: &Case) {
    let calls = "64:init_module 64:finit_module,-1 64:delete_module 32:init_module 32:finit_module,-1 32:delete_module";
    assert_closed(case, "modules", &[(EPERM, calls)]);
}

fn kexec_is_closed(case: &Case) {
    // Too many segments and unknown flags: nothing is loaded or unloaded.
    let calls = "64:kexec_load,0,9999,0,32768 32:kexec_load,0,9999,0,32768 64:kexec_file_load,-1,-1,0,0,1073741824";
    assert_closed(case, "kexec", &[(EPERM, calls)]);
}

fn rare_sockets_are_closed(case: &Case) {
    let packet = i64::from(libc::AF_PACKET);
    let families = format!(
        "64:socket,{packet},3 64:socket,{},3 32:socket,{packet},3 64:socketpair,{packet},3 32:socketpair,{packet},3",
        packet | GARBAGE
    );
    // A packet socket by way of AF_INET, raw IP, and netlink for user sockets.
    let protocols = "64:socket,2,10 64:socket,2,3,255 64:socket,16,3,2 32:socket,16,3,2";
    let groups = [
        (EAFNOSUPPORT, families.as_str()),
        (EPROTONOSUPPORT, protocols),
        (ENOSYS, "32:socketcall,1 32:socketcall,8"),
    ];
    assert_closed(case, "socket-families", &groups);
}

fn terminal_injection_is_closed(case: &Case) {
    let (typing, console) = (0x5412, 0x541c);
    let calls = format!(
        "64:ioctl,-1,{typing} 64:ioctl,-1,{} 64:ioctl,-1,{console} 32:ioctl,-1,{typing}",
        typing | GARBAGE
    );
    assert_closed(case, "terminal-injection", &[(EPERM, &calls)]);
}

fn rare_calls_are_closed(case: &Case) {
    // 443 is quotactl_fd.
    let calls = "64:modify_ldt 64:setns,-1 64:syslog,10 64:ustat 64:443,-1 32:modify_ldt 32:setns,-1 32:pciconfig_read";
    assert_closed(case, "rare-calls", &[(EPERM, calls)]);
}

fn unknown_calls_are_closed(case: &Case) {
    let calls = "held:400 held:468 held:1000";
    assert_closed(case, "unknown-calls", &[(ENOSYS, calls)]);
}

fn x32_is_closed(case: &Case) {
    let call = format!("held:{}", 0x4000_0000 | libc::SYS_bpf);
    let mut bundle = case.shell(&format!("probe {call}"));
    assert_eq!(run_plain(&mut bundle).succeeds(), format!("{call}: ok\n"));
    let outcome = run_with(&bundle, &loosening(case, &["unknown-calls"]));
    assert_eq!(outcome.succeeds(), format!("{call}: errno {ENOSYS}\n"));
}

fn common_calls_stay_open(case: &Case) {
    // getpid, unsharing descriptors, and Unix, TCP, UDP and routing sockets.
    let calls = "fork 32:getpid 32:set_tls
        held:466 64:unshare,1024 64:socket,1,1 64:socket,2,524289,6 64:socket,2,2 64:socket,16,3 32:socket,2,1";
    let calls = numbered(calls);
    let expected: Vec<_> = calls.iter().map(|call| format!("{call}: ok")).collect();
    let output = case
        .shell(&format!("probe {}", calls.join(" ")))
        .run()
        .succeeds();
    assert_eq!(lines(&output), expected);
}

fn clone3_gets_enosys_whatever_the_bundles_filter_says(case: &Case) {
    for action in ["SCMP_ACT_ERRNO", "SCMP_ACT_KILL_PROCESS", "SCMP_ACT_LOG"] {
        // Forbidding `seccomp` must not keep the tier's filter out either.
        let rules = json!([
            {"names": ["clone3"], "action": action},
            {"names": ["seccomp", "getppid"], "action": "SCMP_ACT_ERRNO", "errnoRet": 77},
        ]);
        let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": rules});
        let getppid = format!("64:{}", libc::SYS_getppid);
        let bundle = case.shell(&format!("probe 64:435 {getppid} 64:425"));
        assert_eq!(
            lines(&bundle.set("/linux/seccomp", profile).run().succeeds()),
            [
                "64:435: errno 38",
                &format!("{getppid}: errno 77"),
                "64:425: errno 1"
            ]
        );
    }
}

fn rewritten_cache_entry_does_not_weaken_the_bundles_filter(case: &Case) {
    case.mount(&["-t", "tmpfs", "tmpfs", "/run"]);
    let rule = json!({"names": ["times"], "action": "SCMP_ACT_ERRNO"});
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
    let script = format!("syscall {}", libc::SYS_times);
    let bundle = case.shell(&script).set("/linux/seccomp", profile);
    let assert_denied = || assert_eq!(bundle.run().succeeds(), format!("errno {EPERM}\n"));
    assert_denied();

    let mut entries = std::fs::read_dir("/run/runtier-seccomp").unwrap();
    let entry = entries.next().expect("the profile is kept").unwrap().path();
    let compiled = std::fs::read(&entry).unwrap();
    let allow_all = u64::from(libc::BPF_RET) | u64::from(libc::SECCOMP_RET_ALLOW) << 32;
    std::fs::write(&entry, allow_all.to_ne_bytes()).unwrap();
    assert_denied();
    assert_eq!(std::fs::read(&entry).unwrap(), compiled);
    assert_denied();
}
