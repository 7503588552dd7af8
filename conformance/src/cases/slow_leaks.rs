//! Many containers in a row, each ended roughly.
//!
//! The harness looks for processes, mounts, cgroups and state when the case ends.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Bundle, Case, IDLE, Launch, Network, ip, wait_until};

cases![hundred_killed_containers_leave_nothing];

type Ending = fn(&Case, &Bundle);

const ENDINGS: [Ending; 5] = [
    killed_while_it_runs_an_exec,
    killed_before_it_starts,
    killed_behind_the_runtimes_back,
    deleted_while_running,
    deleted_while_paused,
];

fn killed_while_it_runs_an_exec(case: &Case, bundle: &Bundle) {
    let container = bundle.start();
    let exec = ["exec", &container.id, "sh", "-c", IDLE];
    let exec = case.command(&exec).launch();
    exec.wait_for("ready\n");
    container.kill("KILL").succeeds();
    assert_eq!((exec.exit_code(), container.exit_code()), (137, 137));
    container.apply(&["delete"]).succeeds();
}

fn killed_before_it_starts(_: &Case, bundle: &Bundle) {
    let container = bundle.create();
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
    container.apply(&["delete"]).succeeds();
}

fn killed_behind_the_runtimes_back(_: &Case, bundle: &Bundle) {
    let container = bundle.start();
    kill_process(Pid::from_raw(container.pid).unwrap(), Signal::KILL).unwrap();
    assert_eq!(container.exit_code(), 137);
    container.apply(&["delete"]).succeeds();
}

fn deleted_while_running(_: &Case, bundle: &Bundle) {
    let container = bundle.start();
    container.apply(&["delete", "--force"]).succeeds();
    assert_eq!(container.exit_code(), 137);
}

fn deleted_while_paused(_: &Case, bundle: &Bundle) {
    let container = bundle.start();
    container.apply(&["pause"]).succeeds();
    container.apply(&["delete", "--force"]).succeeds();
    assert_eq!(container.exit_code(), 137);
}

fn hundred_killed_containers_leave_nothing(case: &Case) {
    let volume = case.folder("volume");
    // As a pod's does, this namespace outlives its containers.
    let network = Network::new();
    network.plug(0);
    let links = || [ip("link"), network.ip("link")].map(|list| list.matches(" mtu ").count());
    let baseline = links();
    for ending in ENDINGS.iter().cycle().take(100) {
        let script = format!("exec 3>>/volume/open; {IDLE}");
        let bundle = case.shell(&script).bind(&volume, "/volume", "rw");
        ending(case, &bundle.joining("network", &network.path()));
    }
    wait_until("no link is left over", || links() == baseline);
}
