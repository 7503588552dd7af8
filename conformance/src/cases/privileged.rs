//! A privileged container has a whole kernel to use, as an engine or a VPN inside it would.

use super::hardened::granting;
use super::workloads::debian;
use crate::differences::has_own_kernel;
use crate::harness::{Bundle, Case, IDLE, json, lab, lines, parse, read};

cases![
    kernel_offers_namespaces_file_systems_and_networks,
    overlay_has_its_upper_layer_on_a_volume,
    commands_work_after_the_container_divides_its_cgroup,
    guest_has_mitigations_and_none_of_the_hosts_devices,
];

/// In the order of their numbers.
const CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID \
    SETPCAP LINUX_IMMUTABLE NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER \
    SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE \
    SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP MAC_OVERRIDE MAC_ADMIN \
    SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";

/// Docker grants every capability that it has itself.
fn own_capabilities() -> Vec<String> {
    let status = read("/proc/self/status");
    let mask = status.lines().find_map(|line| line.strip_prefix("CapEff:"));
    let mask = u64::from_str_radix(mask.unwrap().trim(), 16).unwrap();
    let numbered = CAPABILITIES.split(' ').enumerate();
    let held = numbered.filter(|(number, _)| mask >> number & 1 == 1);
    held.map(|(_, name)| format!("CAP_{name}")).collect()
}

/// What `docker run --privileged` changes. No driver is behind the two nodes for the host's hardware.
pub(super) fn privileged(mut bundle: Bundle) -> Bundle {
    for mount in bundle.spec["mounts"].as_array_mut().unwrap() {
        if let Some(options) = mount.get_mut("options").and_then(|all| all.as_array_mut()) {
            options.retain(|option| option != "ro");
        }
    }
    for (path, kind, major, minor) in [
        ("/dev/host-disk", "b", 60, 0),
        ("/dev/fuse", "c", 10, 229),
        ("/dev/host-card", "c", 60, 1),
        ("/dev/net/tun", "c", 10, 200),
    ] {
        let node =
            json!({"path": path, "type": kind, "major": major, "minor": minor, "fileMode": 0o666});
        bundle = bundle.push("/linux/devices", node);
    }
    let capabilities = own_capabilities();
    let capabilities: Vec<_> = capabilities.iter().map(String::as_str).collect();
    let allow_all = json!([{"allow": true, "access": "rwm"}]);
    granting(bundle, &capabilities)
        .set("/process/noNewPrivileges", false)
        .set("/linux/resources/devices", allow_all)
        .push("/linux/namespaces", json!({"type": "cgroup"}))
}

fn kernel_offers_namespaces_file_systems_and_networks(case: &Case) {
    let script = r#"
        echo devices: $(busybox find /dev -name 'host-*' | busybox wc -l)
        echo user: $(setpriv --reuid 1000 --regid 1000 --clear-groups unshare -r cat /proc/self/uid_map)

        busybox mount -t tmpfs tmpfs /mnt; cd /mnt; busybox mkdir upper work merged mirror
        echo lower >/srv/file
        busybox mount -t overlay -o lowerdir=/srv,upperdir=upper,workdir=work overlay merged
        echo upper >>merged/file; echo overlay: $(busybox cat /srv/file upper/file)

        bindfs /srv mirror; echo mirrored >>mirror/file
        echo fuse: $(busybox stat -f -c %t mirror) $(busybox cat /srv/file); busybox umount mirror

        ip netns add peer
        ip -batch - <<END
            tuntap add tun0 mode tun
            link add bridge0 up type bridge
            link add near up master bridge0 type veth peer name far netns peer
            address add 192.0.2.1/24 dev bridge0
END
        ip -netns peer -batch - <<END
            address add 192.0.2.2/24 dev far
            link set far up
END
        echo tun: $(busybox ls /sys/class/net/tun0/tun_flags)
        reach() { if busybox ping -c 1 -w 60 $1 >/dev/null 2>&1; then echo yes; else echo no; fi; }
        echo bridge: $(reach 192.0.2.2)
        nft 'table ip test {
            chain translate { type nat hook output priority -100; ip daddr 192.0.2.3 dnat to 192.0.2.2; }
        }'
        echo translated: $(reach 192.0.2.3)
        nft 'table inet test { chain block { type filter hook output priority 0; ip daddr 192.0.2.2 drop; }; }'
        echo filtered: $(reach 192.0.2.2)"#;
    let busybox = lab("busybox/bin/busybox");
    let bundle =
        privileged(debian(case, &["sh", "-ec", script])).bind(&busybox, "/usr/bin/busybox", "ro");
    // Overlays stack only two deep, and in the nested host the root is two already.
    let bundle = bundle.bind(&case.folder("lower"), "/srv", "rw");
    let expected = [
        if has_own_kernel(case.subject) {
            "devices: 0"
        } else {
            "devices: 2"
        },
        "user: 0 1000 1",
        "overlay: lower lower upper",
        &format!("fuse: {:x} lower mirrored", libc::FUSE_SUPER_MAGIC),
        "tun: /sys/class/net/tun0/tun_flags",
        "bridge: yes",
        "translated: yes",
        "filtered: no",
    ];
    assert_eq!(lines(&bundle.run().succeeds()), expected);
}

/// As an engine inside the container has with its data on a volume.
fn overlay_has_its_upper_layer_on_a_volume(case: &Case) {
    case.file("volume/lower/folder/old", "");
    case.file("volume/lower/file", "lower\n");
    let script = "set -e; cd /volume; mkdir upper work merged
        layer() { mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged; }
        layer; echo upper >>merged/file; rm -r merged/folder; mkdir merged/folder
        touch merged/folder/new; umount merged; layer; cat merged/file; ls merged/folder";
    let bundle = privileged(case.shell(script)).bind(&case.path("volume"), "/volume", "rw");
    assert_eq!(bundle.run().succeeds(), "lower\nupper\nnew\n");
}

/// Once a cgroup hands controllers down, no process may enter it. systemd and dockerd both do that.
fn commands_work_after_the_container_divides_its_cgroup(case: &Case) {
    let script = format!(
        "set -e; cd /sys/fs/cgroup; mkdir init job; echo 1 >init/cgroup.procs
        echo +cpu +cpuset +io +memory +pids >cgroup.subtree_control; echo 1 >job/pids.max
        trap 'echo signalled' USR1; set +e; {IDLE}"
    );
    let container = privileged(case.shell(&script)).start();
    assert_eq!(
        container.exec("cat /proc/self/cgroup").succeeds(),
        "0::/init\n"
    );
    let limited = container.exec("echo 0 >/sys/fs/cgroup/job/cgroup.procs; exec probe fork");
    assert_eq!(
        limited.succeeds(),
        format!("fork: errno {}\n", libc::EAGAIN)
    );

    container
        .apply(&["update", "--pids-limit", "60"])
        .succeeds();
    let event = parse(&container.apply(&["events", "--stats"]).succeeds());
    assert_eq!(event["data"]["pids"], json!({"current": 2, "limit": 60}));
    case.runtime(&["kill", "--all", &container.id, "USR1"])
        .succeeds();
    container.stdio.wait_for("signalled\n");
}

fn guest_has_mitigations_and_none_of_the_hosts_devices(case: &Case) {
    let script = "cd /sys/devices/system/cpu/vulnerabilities; cat meltdown spectre_v1 spectre_v2
        cat /proc/cmdline; mknod /dev/kvm c 10 232; cat /dev/kvm 2>&1; ls /sys/block";
    let seen = lines(&privileged(case.shell(script)).run().succeeds());
    // With mitigations off, each of these says "Vulnerable" on any processor that has the flaw.
    for state in &seen[..3] {
        let is_safe = state.starts_with("Mitigation: ") || state == "Not affected";
        assert!(is_safe, "{seen:#?}");
    }
    assert!(!seen[3].contains("mitigations="), "{seen:#?}");
    assert_eq!(seen[4..], ["cat: can't open '/dev/kvm': No such device"]);
}
