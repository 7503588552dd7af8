//! Workloads that ask for far more than their limits. Each flood has an end of its own, in case a limit fails.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use super::{MIB, Neighbour};
use crate::cases::guest_size::{fill, host_limit_mib};
use crate::differences::has_own_kernel;
use crate::harness::{Case, Launch, cgroups, json, parse, read, wait_until};

cases![
    fork_flood_stops_at_the_limit,
    memory_flood_is_killed_within_the_limit,
    output_flood_waits_for_its_reader,
];

fn fork_flood_stops_at_the_limit(case: &Case) {
    let mut neighbour = Neighbour::start(case);
    let container = case
        .shell("echo ready; exec probe fork-flood")
        .set("/linux/resources/pids/limit", 40)
        .start();
    container.stdio.wait_for("refused\n");
    let event = parse(&container.apply(&["events", "--stats"]).succeeds());
    assert_eq!(event["data"]["pids"], json!({"current": 40, "limit": 40}));
    let on_host: u32 = cgroups::setting(container.pid, "pids.current")
        .parse()
        .unwrap();
    assert!(on_host <= 40, "{on_host}");
    neighbour.assert_runs_on();
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
}

fn memory_flood_is_killed_within_the_limit(case: &Case) {
    let mut neighbour = Neighbour::start(case);
    // Processes at once, then files in memory, which no kill frees.
    let script = format!(
        "for each in 1 2 3 4; do {} & hogs=\"$hogs $!\"; done
        for hog in $hogs; do wait $hog; echo $?; done; echo ready
        read go; exec dd if=/dev/zero of=/ballast/file bs=1M count=400",
        fill(200)
    );
    let ballast = json!({"type": "tmpfs", "source": "tmpfs", "destination": "/ballast", "options": ["size=1g"]});
    let mut container = case
        .shell(&script)
        .push("/mounts", ballast)
        .set("/linux/resources/memory/limit", 64 * MIB)
        .set("/linux/resources/memory/swap", 64 * MIB)
        .start();
    assert_eq!(
        container.stdio.stdout.so_far(),
        "137\n137\n137\n137\nready\n"
    );
    // A guest's overhead is stated in docs/reference/vm-tier.md.
    let limit = host_limit_mib(&container);
    assert!(
        limit
            <= if has_own_kernel(case.subject) {
                230
            } else {
                64
            }
    );
    let cgroup = cgroups::folder(&cgroups::path_of(container.pid, "memory"), "memory");

    container.stdio.send("go\n");
    assert_eq!(container.exit_code(), 137);
    let said = container.stdio.stderr.whole();
    assert!(!said.contains("VMM"), "{said}");
    let file = if cgroups::is_unified() {
        "memory.peak"
    } else {
        "memory.max_usage_in_bytes"
    };
    let peak: u64 = read(&format!("{cgroup}/{file}")).trim().parse().unwrap();
    // The kernel lets a process that it is killing go a little over.
    assert!((60..limit + 4).contains(&(peak / MIB)), "{peak}");
    neighbour.assert_runs_on();
}

fn output_flood_waits_for_its_reader(case: &Case) {
    const CHUNK: u64 = 64 << 10;
    let mut neighbour = Neighbour::start(case);
    let bundle = case.shell(&format!(
        "chunk=$(printf %{CHUNK}s .); for each in $(seq 256); do echo >>/sent; printf %s \"$chunk\"; done"
    ));
    let (held, release) = std::io::pipe().unwrap();
    let run = (bundle.command(&["run"])).launch_with(Stdio::null(), |stdout| held.chain(stdout));
    let sent = || fs::metadata(bundle.in_root("/sent")).map_or(0, |file| file.len());
    wait_until("the flood has stalled", || {
        let before = sent();
        (0..5).for_each(|_| neighbour.assert_runs_on());
        before > 0 && sent() == before
    });
    // Pipes, sockets and buffers on the way hold this much.
    assert!(sent() * CHUNK < 2 * MIB, "{} chunks", sent());
    drop(release);
    assert_eq!(run.finish().succeeds().len() as u64, 256 * CHUNK);
}
