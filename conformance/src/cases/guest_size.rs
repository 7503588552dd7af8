//! How large a guest is, how that changes, and what the host pays for it.

use std::os::unix::fs::MetadataExt;

use super::guest_jail::vmm_of;
use crate::harness::{Case, Container, IDLE, Launch, cgroups, lines, read, wait_until};

cases![
    annotations_size_the_guest_within_the_operators_bounds,
    update_grows_and_shrinks_the_guest,
    freed_memory_returns_to_the_host,
    scratch_disk_is_bounded_and_leaves_nothing,
];

const MIB: u64 = 1 << 20;
/// The most of three readings, since free pages do not count while they are being reported to the host.
const PRINT_SIZE: &str = "nproc; for pause in 0 0.3 0.3; do sleep $pause
    awk '/^MemAvailable/ { print int($2 / 1024) }' /proc/meminfo; done | sort -n | tail -n 1";

/// Touches so much memory, and frees it.
pub fn fill(mib: u32) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1 2>/dev/null")
}

/// The processors and the available memory that the workload sees.
#[track_caller]
pub fn size_of(container: &Container) -> [u64; 2] {
    let seen = lines(&container.exec(PRINT_SIZE).succeeds());
    [0, 1].map(|index| seen[index].parse().unwrap())
}

pub fn host_limit_mib(container: &Container) -> u64 {
    let file = if cgroups::is_unified() {
        "memory.max"
    } else {
        "memory.limit_in_bytes"
    };
    cgroups::setting(container.pid, file)
        .parse::<u64>()
        .unwrap()
        / MIB
}

fn annotations_size_the_guest_within_the_operators_bounds(case: &Case) {
    let config = case.file("config.toml", "[vm]\nmax_cpus = 2\nmax_memory_mib = 200\n");
    let run = |cpus: &str, memory: &str| {
        case.shell(PRINT_SIZE)
            .set("/annotations/io.runtier.vm.cpus", cpus)
            .set("/annotations/io.runtier.vm.memory", memory)
            .command(&["--config", &config, "run"])
            .finish()
    };
    let seen = lines(&run("2", "200").succeeds());
    assert_eq!(seen[0], "2");
    assert!((200..264).contains(&seen[1].parse().unwrap()), "{seen:?}");
    run("3", "200").fails_naming(&["io.runtier.vm.cpus"]);
    run("2", "201").fails_naming(&["io.runtier.vm.memory"]);
}

fn update_grows_and_shrinks_the_guest(case: &Case) {
    let config = case.file("config.toml", "[vm]\nmax_cpus = 2\nmax_memory_mib = 3000\n");
    let container = case
        .shell(IDLE)
        .set("/linux/resources/memory/limit", 32 * MIB)
        .set("/linux/resources/cpu/quota", 100_000)
        .detach(&["--config", &config, "run", "--detach"]);
    let update = |flags: &[&str]| container.apply(&[&["update"], flags].concat()).succeeds();
    let assert_size = |vcpus: u64, memory: std::ops::Range<u64>| {
        let size = size_of(&container);
        assert!(size[0] == vcpus && memory.contains(&size[1]), "{size:?}");
    };
    assert_size(1, 32..96);
    assert_eq!(container.exec(&fill(100)).code, 137);

    update(&["--memory", "200M"]);
    container.exec(&fill(195)).succeeds();
    update(&["--memory", "1T"]);
    assert_size(1, 3000..3200);
    assert!(host_limit_mib(&container) > 3000);

    // While it has one vCPU, which each call of the supervisor wakes.
    update(&["--memory", "600M"]);
    assert!(host_limit_mib(&container) < 3000);

    update(&["--memory", "600M", "--cpu-quota", "200000"]);
    update(&["--memory", "100M"]);
    wait_until("the host's limit has followed the guest", || {
        let has_followed = host_limit_mib(&container) < 400;
        if !has_followed {
            // In the emulated host an idle vCPU can sleep through its wake-up. An exec rouses it.
            container.exec("true").succeeds();
            update(&["--memory", "100M"]);
        }
        has_followed
    });
    assert_size(2, 100..200);
    container.exec(&fill(95)).succeeds();
}

fn freed_memory_returns_to_the_host(case: &Case) {
    let script = "dd if=/dev/zero of=/ballast/big bs=4M count=256 2>/dev/null; echo ready
        read go; rm /ballast/big; read never";
    let ballast =
        serde_json::json!({"type": "tmpfs", "source": "tmpfs", "destination": "/ballast"});
    let mut container = case.shell(script).push("/mounts", ballast).start();
    let statistics = format!("/proc/{}/statm", vmm_of(&container));
    let resident_mib = || {
        let pages = read(&statistics).split(' ').nth(1).map(str::parse::<u64>);
        pages.unwrap().unwrap() * 4096 / MIB
    };
    let full = resident_mib();
    assert!(full > 1024, "{full}");
    container.stdio.send("go\n");
    wait_until("the host has the memory back", || {
        resident_mib() < full - 960
    });
}

fn scratch_disk_is_bounded_and_leaves_nothing(case: &Case) {
    let folder = case.folder("disks");
    let config = format!("[vm]\nmax_disk_mib = 32\ndisk_dir = '{folder}'\n");
    let config = case.file("config.toml", &config);
    let script = "grep -o '/scratch ext4' /proc/mounts; cd /scratch; ls
        dd if=/dev/zero of=big bs=1M count=40 conv=fsync 2>&1 | grep -o 'No space'
        sync; echo ready; read go; rm big; sync; read never";
    let with_disk = |mib: &str| {
        case.shell(script)
            .set("/process/user/uid", 1000)
            .set("/root/readonly", true)
            .set("/annotations/io.runtier.vm.disk", mib)
    };
    let refused = with_disk("33")
        .command(&["--config", &config, "run"])
        .finish();
    refused.fails_naming(&["io.runtier.vm.disk"]);

    let mut container = with_disk("32").detach(&["--config", &config, "run", "--detach"]);
    container.stdio.wait_for("ready\n");
    let said = container.stdio.stdout.so_far();
    assert_eq!(said, "/scratch ext4\nNo space\nready\n");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);

    let descriptors = std::fs::read_dir(format!("/proc/{}/fd", vmm_of(&container))).unwrap();
    let mut descriptors = descriptors.flatten().map(|entry| entry.path());
    let disk = descriptors.find(|fd| fd.read_link().is_ok_and(|to| to.starts_with(&folder)));
    let disk = disk.expect("the VMM has the disk open");
    let used_mib = || disk.metadata().unwrap().blocks() * 512 / MIB;
    assert!((24..=32).contains(&used_mib()), "{}", used_mib());
    container.stdio.send("go\n");
    wait_until("the host has the space back", || used_mib() < 4);
}
