//! The gateway under a workload's whole weight. These run only in the test bed.

use std::fs;

use rustix::process::{Resource, getrlimit, setrlimit};

use super::{World, count, gateway_of, records};
use crate::harness::{Case, Launch, json, read, wait_until};

cases![
    abandoned_connections_give_their_slots_up,
    stalled_downloads_take_bounded_memory,
    short_connections_outnumber_the_usual_ports,
    repeats_hide_no_first_use,
];

fn abandoned_connections_give_their_slots_up(case: &Case) {
    // The server is in this process, and never closes one.
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let world = World::new(case);
    let bundle = world.probing("agent", "python3 -S /probes.py abandon_every_slot");
    assert_eq!(bundle.run().succeeds(), "3\n");
}

fn stalled_downloads_take_bounded_memory(case: &Case) {
    let world = World::new(case);
    let script = "echo ready; python3 -S /probes.py stall_downloads";
    let container = world.probing("agent", script).start();
    container.stdio.wait_for("stalled\n");
    let gateway = gateway_of(&container);
    let number = |text: &str| {
        text.trim_matches(|c: char| !c.is_ascii_digit())
            .parse::<u64>()
            .unwrap()
    };
    // Its own, and that of its sockets and its pipes.
    let taken = || {
        let status = read(&format!("/proc/{gateway}/status"));
        let own = number(status.lines().find(|it| it.starts_with("RssAnon")).unwrap()) << 10;
        let sockets = world.network.enter(|| {
            std::process::Command::new("ss")
                .arg("-tmpHO")
                .finish()
                .succeeds()
        });
        let queues = (sockets
            .lines()
            .filter(|it| it.contains(&format!("pid={gateway},"))))
        .flat_map(|it| it.split_once("skmem:(").unwrap().1.split(','))
        .filter(|it| it.starts_with(['r', 'w']) && it.as_bytes()[1].is_ascii_digit());
        let files = fs::read_dir(format!("/proc/{gateway}/fd"))
            .unwrap()
            .flatten();
        let pipes = files.filter(|it| {
            it.path()
                .read_link()
                .is_ok_and(|it| it.to_string_lossy().starts_with("pipe"))
        });
        let piped =
            pipes.filter_map(|it| rustix::io::ioctl_fionread(fs::File::open(it.path()).ok()?).ok());
        [own, queues.map(number).sum(), piped.sum::<u64>() / 2].map(|bytes| bytes >> 20)
    };
    let mut last = [0; 3];
    wait_until("the buffers are full", || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        std::mem::replace(&mut last, taken()) == last
    });
    println!("MiB of the gateway, its sockets and its pipes: {last:?}");
    assert!(last[1] > 0 && last.iter().sum::<u64>() < 64, "{last:?}");
}

fn short_connections_outnumber_the_usual_ports(case: &Case) {
    let world = World::new(case);
    // Without timestamps, no port in TIME_WAIT can be used again.
    (world.internet).enter(|| fs::write("/proc/sys/net/ipv4/tcp_timestamps", "0").unwrap());
    let bundle = world.probing("agent", "python3 -S /probes.py many_short_connections");
    assert_eq!(bundle.run().succeeds(), "8000\n");
}

fn repeats_hide_no_first_use(case: &Case) {
    let world = World::new(case);
    let script = "python3 -S /probes.py repeat_a_lookup use_new_destinations; curl -s http://api.example.test";
    let bundle = world.probing("agent", script);
    bundle.run().succeeds();
    let records = records(case, &bundle.id);
    assert!(records.iter().any(|it| it["allowed"].as_u64() > Some(0)));
    let is_new = |name: &&str| name.starts_with("new");
    let names = records.iter().filter_map(|it| it["name"].as_str());
    assert_eq!(names.filter(is_new).count(), 200);
    assert_eq!(
        count(&records, &json!({"destination": "192.0.2.10:80"}))
            + count(&records, &json!({"destination": "[2001:db8::10]:80"})),
        1
    );
}
