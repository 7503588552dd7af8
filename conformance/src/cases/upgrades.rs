//! The programs are replaced, as a package manager does it, while their containers run.

use super::guest_checkpoints::{assert_answers, restore};
use crate::differences::saves_everything;
use crate::harness::{Case, IDLE, Launch, Shim, lab, parse, read};

cases![
    containers_stay_manageable_when_the_programs_are_replaced,
    guest_of_the_old_programs_is_saved_by_either_and_restored,
];

/// The release that `conformance/run upgrade` names, or else the installation under test itself.
fn old_installation() -> String {
    std::env::var("RUNTIER_OLD_PREFIX").unwrap_or_else(|_| lab("prefix"))
}

/// Puts an installation in the case's folder `prefix`.
fn install(case: &Case, from: &str) {
    case.busybox(&["rm", "-rf", "prefix"]);
    let prefix = case.folder("prefix");
    // The guest's files keep their paths, and with them their template.
    case.busybox(&["ln", "-s", &format!("{from}/share"), &prefix]);
    case.busybox(&["cp", "-a", &format!("{from}/bin"), &prefix]);
}

fn guest_of_the_old_programs_is_saved_by_either_and_restored(case: &Case) {
    let script =
        "exec 3>>/volume/log 4</etc/passwd; echo kept >/removed; exec 5</removed; rm /removed
        echo ready; read line; echo $line >&3; touch /volume/new; cat /volume/log - <&5; read line";
    let script = if saves_everything(case.subject) {
        script
    } else {
        &script.replace("; rm /removed", "")
    };
    let bundle = (case
        .shell(script)
        .bind(&case.folder("volume"), "/volume", "rw"))
    .set("/linux/resources/memory/limit", 32 << 20);
    bundle.save();
    let images = [case.path("by-old"), case.path("by-new")];
    let program = case.path("prefix/bin/runtier");
    let runtime =
        |arguments: &[&str]| case.command_of(&program, &[arguments, &[&bundle.id]].concat());

    install(case, &old_installation());
    let original = runtime(&["run", "--bundle", &bundle.folder]).launch();
    original.wait_for("ready\n");
    let save = ["checkpoint", "--leave-running", "--image-path", &images[0]];
    runtime(&save).finish().succeeds();
    install(case, &lab("prefix"));
    (runtime(&["checkpoint", "--image-path", &images[1]]).finish()).succeeds();
    assert_eq!(original.exit_code(), 137);

    for image in &images {
        case.file("volume/log", "");
        let mut copy = restore(&bundle, image);
        assert_answers(&mut copy, "again", "again\nkept");
        assert_eq!(copy.exec("ls /volume").succeeds(), "log\nnew\n");
        (copy.apply(&["checkpoint", "--image-path", image])).succeeds();
    }
}

fn containers_stay_manageable_when_the_programs_are_replaced(case: &Case) {
    Shim::prepare(case);
    let prefix = case.path("prefix");
    let program = format!("{prefix}/bin/runtier");
    let runtime = |arguments: &[&str]| case.command_of(&program, arguments);
    let succeed = |arguments: &[&str]| runtime(arguments).finish().succeeds();

    install(case, &old_installation());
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

    install(case, &lab("prefix"));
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
