//! A guest without a VMM, and what wakes it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{FlockOperation, flock};

use super::{COUNTER, ask, configure, counter, is_suspended};
use crate::cases::guest_jail::vmm_of;
use crate::cases::pods::{member, sandbox};
use crate::harness::{
    Case, Census, ConsoleSocket, Container, IDLE, Launch, Network, http_get, json, parse, read,
    wait_until,
};

cases![
    command_exec_input_and_signal_each_wake_it,
    packet_wakes_it_and_connections_survive,
    idle_pod_sleeps_and_a_busy_one_does_not,
    open_files_locks_and_a_terminal_are_kept,
    it_can_be_paused_resized_and_killed_asleep,
    failure_leaves_it_running,
    folder_that_stays_open_keeps_its_covers,
];

fn vmms() -> usize {
    let all = Census::default().descendants();
    all.iter().filter(|it| it.name == "runtier-vmm").count()
}

#[track_caller]
fn suspend(container: &Container) {
    container.apply(&["suspend"]).succeeds();
    assert!(is_suspended(container));
    assert_eq!(vmms(), 0);
}

fn command_exec_input_and_signal_each_wake_it(case: &Case) {
    configure(case, "");
    let bundle = counter(case).script(&format!("trap 'exit 7' TERM; {COUNTER}"));
    let mut container = bundle.set("/annotations/io.runtier.vm.disk", "8").start();
    assert_eq!(ask(&mut container, "echo kept >/scratch/note"), "<1>");

    suspend(&container);
    suspend(&container);
    container.assert_status("running");
    let stats = parse(&container.apply(&["events", "--stats"]).succeeds());
    assert!(
        stats["data"]["pids"]["current"].as_u64() > Some(0),
        "{stats}"
    );
    case.runtime(&["list"]).succeeds();
    assert_eq!(vmms(), 0);
    container.apply(&["wake"]).succeeds();
    assert!(!is_suspended(&container));
    assert_eq!(vmms(), 1);

    suspend(&container);
    // The clock has to have something to catch up with.
    std::thread::sleep(Duration::from_secs(4));
    let now = || UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (before, said, after) = (now(), container.exec("date +%s").succeeds(), now());
    assert!((before - 1..=after + 1).contains(&said.trim().parse().unwrap()));

    suspend(&container);
    assert_eq!(ask(&mut container, "cat /scratch/note"), "kept\n<2>");
    suspend(&container);
    container.kill("TERM").succeeds();
    assert_eq!(container.exit_code(), 7);
}

fn packet_wakes_it_and_connections_survive(case: &Case) {
    configure(case, "");
    let network = Network::new();
    network.plug(0);
    let script = format!(
        "echo page >/page; httpd -h / -p 8080; nc -ll -p 7007 -e cat &
        until netstat -lt | grep -q ':7007 '; do sleep 0.1; done; {IDLE}"
    );
    let bundle = counter(case).script(&script);
    let container = bundle.joining("network", &network.path()).start();
    let mut open = BufReader::new(TcpStream::connect("10.0.0.2:7007").unwrap());
    let mut echo = |word: &str| {
        writeln!(open.get_mut(), "{word}").unwrap();
        let mut line = String::new();
        open.read_line(&mut line).unwrap();
        assert_eq!(line.trim_end(), word);
    };
    echo("before");
    suspend(&container);
    echo("after");
    for address in ["10.0.0.2:8080", "[fd00::2]:8080"] {
        container.apply(&["suspend"]).succeeds();
        assert_eq!(http_get(address, "/page"), b"page\n");
    }
    container.apply(&["suspend"]).succeeds();
    assert_eq!(
        network.enter(|| http_get("127.0.0.1:8080", "/page")),
        b"page\n"
    );

    // Nobody sends a datagram again, so this one must not be lost. The guest counts it as unwanted.
    let unwanted = || container.exec("awk '/^Udp: [0-9]/ {print $3}' /proc/net/snmp");
    assert_eq!(unwanted().succeeds(), "0\n");
    container.apply(&["suspend"]).succeeds();
    let socket = UdpSocket::bind("10.0.0.1:0").unwrap();
    socket.send_to(b"once", "10.0.0.2:9").unwrap();
    wait_until("it wakes", || !is_suspended(&container));
    assert_eq!(unwanted().succeeds(), "1\n");
}

fn idle_pod_sleeps_and_a_busy_one_does_not(case: &Case) {
    configure(case, "");
    let pod = sandbox(case)
        .set("/annotations/io.runtier.idle", "1")
        .start();
    let mut worker = member(case, &pod, COUNTER).start();
    wait_until("it sleeps", || is_suspended(&worker) && is_suspended(&pod));

    // Each takes several times as long as it may be idle.
    let wakes = || {
        let vmm = Census::default().descendants().into_iter();
        vmm.filter(|it| it.name == "runtier-vmm")
            .map(|it| it.pid)
            .collect::<Vec<_>>()
    };
    let mut exec = case
        .command(&["exec", &worker.id, "sh", "-c", COUNTER])
        .launch();
    exec.wait_for("ready\n");
    let first = wakes();
    exec.send("sleep 5\n");
    exec.wait_for("<1>\n");
    assert_eq!(wakes(), first);
    exec.finish().succeeds();
    ask(
        &mut worker,
        "timeout 5 sh -c 'while :; do :; done' 2>/dev/null",
    );
    assert_eq!(wakes(), first);

    wait_until("it sleeps again", || is_suspended(&pod));
    assert_eq!(
        member(case, &pod, "echo joined").run().succeeds(),
        "joined\n"
    );
    assert_eq!(ask(&mut worker, ""), "<2>");
    for value in ["0", "-1", "soon", "1.5", ""] {
        let bundle = counter(case).set("/annotations/io.runtier.idle", value);
        bundle.run().fails_naming(&["io.runtier.idle"]);
    }
}

fn open_files_locks_and_a_terminal_are_kept(case: &Case) {
    configure(case, "");
    let script = format!(
        "exec 3>/volume/log 4<>/volume/gone 5</volume/gone; rm /volume/gone; echo unnamed >&4
        syscall {} 3 {} >/dev/null; {COUNTER}",
        libc::SYS_flock,
        libc::LOCK_EX
    );
    let bundle = (counter(case).script(&script))
        .bind(&case.folder("volume"), "/volume", "rw")
        .set("/process/terminal", true);
    let socket = ConsoleSocket::listen(case);
    let container = bundle.detach(&["create", "--console-socket", &socket.path]);
    let terminal = socket.terminal();
    container.start();
    terminal.screen.wait_for("ready\r\n");
    let log = File::open(case.path("volume/log")).unwrap();
    let is_locked = || flock(&log, FlockOperation::NonBlockingLockShared).is_err();

    suspend(&container);
    assert!(is_locked());
    fs::rename(case.path("volume/log"), case.path("volume/moved")).unwrap();
    case.file("volume/new", "fresh\n");
    terminal.press("echo later >&3; cat /volume/new - <&5\r");
    terminal.screen.wait_for("fresh\r\nunnamed\r\n<1>\r\n");
    assert_eq!(read(&case.path("volume/moved")), "later\n");
    assert!(is_locked());
    terminal.press("exec 3>&-\r");
    wait_until("the lock has gone", || !is_locked());
}

fn it_can_be_paused_resized_and_killed_asleep(case: &Case) {
    configure(case, "");
    let memory = json!({"destination": "/memory", "type": "tmpfs", "options": ["size=64m"]});
    let mut container = counter(case).push("/mounts", memory).start();
    suspend(&container);
    container.apply(&["pause"]).succeeds();
    container.assert_status("paused");
    container.apply(&["wake"]).fails_naming(&["paused"]);
    container.apply(&["resume"]).succeeds();
    container.apply(&["update", "--memory", "200M"]).succeeds();
    let filled = ask(
        &mut container,
        "dd if=/dev/zero of=/dev/null bs=100M count=1 2>/dev/null; echo $?",
    );
    assert_eq!(filled, "0\n<1>");
    // Enough has changed that the whole image is written.
    ask(
        &mut container,
        "cp /bin/busybox /memory/a; yes | head -c 40000000 >/memory/b",
    );
    let sum = ask(&mut container, "cat /memory/a /memory/b | md5sum");
    for count in [4, 5] {
        suspend(&container);
        let again = ask(&mut container, "cat /memory/a /memory/b | md5sum");
        assert_eq!(again, sum.replace("<3>", &format!("<{count}>")));
    }
    suspend(&container);
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
    container.apply(&["suspend"]).fails_naming(&["stopped"]);
}

fn failure_leaves_it_running(case: &Case) {
    configure(case, "");
    let mut container = counter(case).start();
    case.mount(&["-t", "tmpfs", "disks", &case.path("disks")]);
    container.apply(&["suspend"]).fails_naming(&["disk_dir"]);
    assert_eq!(ask(&mut container, ""), "<1>");
    let plain = case
        .shell(IDLE)
        .set("/annotations/io.runtier.tier", "plain");
    (plain.start().apply(&["suspend"])).fails_naming(&["needs the vm tier"]);
    (case.runtime(&["suspend", "no-such-container"])).fails_naming(&["does not exist"]);
}

fn folder_that_stays_open_keeps_its_covers(case: &Case) {
    configure(case, "");
    case.file("volume/key", "secret");
    let script = format!("exec 3</volume; ls /volume >/dev/null; {COUNTER}");
    let mut container = (counter(case).script(&script))
        .bind(&case.path("volume"), "/volume", "rw")
        .push("/linux/maskedPaths", "/volume/key")
        .start();
    suspend(&container);
    ask(&mut container, "");
    // What a guest that took the VMM over could read.
    let descriptors = fs::read_dir(format!("/proc/{}/fd", vmm_of(&container))).unwrap();
    let seen = descriptors.flat_map(|it| fs::read_to_string(it.unwrap().path().join("key")));
    let seen: Vec<_> = seen.collect();
    assert!(
        !seen.is_empty() && seen.iter().all(String::is_empty),
        "{seen:?}"
    );
}
