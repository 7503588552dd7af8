//! The programs are replaced, as a package manager does it, while their containers run.

use crate::harness::{Case, IDLE, Launch, Shim, lab, parse, read};

cases![containers_stay_manageable_when_the_programs_are_replaced];

fn containers_stay_manageable_when_the_programs_are_replaced(case: &Case) {
    Shim::prepare(case);
    // The guest's files keep their paths, and with them their template.
    let prefix = case.folder("prefix");
    case.busybox(&["ln", "-s", &lab("prefix/share"), &prefix]);
    let install = || {
        case.busybox(&["rm", "-rf", "prefix/bin"]);
        case.busybox(&["cp", "-a", &lab("prefix/bin"), &prefix]);
    };
    let program = format!("{prefix}/bin/runtier");
    let runtime = |arguments: &[&str]| case.command_of(&program, arguments);
    let succeed = |arguments: &[&str]| runtime(arguments).finish().succeeds();

    install();
    let script = format!("trap 'exit 7' TERM; {IDLE}");
    let [own, shims] = [(); 2].map(|()| {
        let bundle = case.shell(&script);
        bundle.set("/linux/resources/memory/limit", 32 << 20)
    });
    let (id, pid_file) = (own.id.as_str(), case.path("pid"));
    own.save();
    let run = ["run", "--pid-file", &pid_file, "--bundle", &own.folder, id];
    let attached = runtime(&run).launch();
    attached.wait_for("ready\n");
    let shim = Shim::start_from(&prefix, &shims);
    shim.call("Create", shim.creation()).unwrap();

    install();
    let state = parse(&succeed(&["state", id]));
    assert_eq!(state["status"], "running");
    assert_eq!(state["pid"].to_string(), read(&pid_file));
    assert_eq!(succeed(&["exec", id, "echo", "alive"]), "alive\n");
    succeed(&["update", "--pids-limit", "100", id]);
    succeed(&["pause", id]);
    succeed(&["resume", id]);
    succeed(&["kill", id, "TERM"]);
    assert_eq!(attached.exit_code(), 7);

    // The old shim's helpers come from a file that no longer has a name.
    shim.call("Start", shim.request()).unwrap();
    shim.call("Start", shim.add_exec("once")).unwrap();
    assert_eq!(parse(&succeed(&["state", &shims.id]))["status"], "running");
    shim.dismiss();
}
