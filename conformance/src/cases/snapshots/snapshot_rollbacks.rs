//! Taking a sandbox back in place.

use super::{COUNTER, NAME, ask, configure, counter, is_suspended, on_overlay, snapshot};
use crate::cases::pods::{member, sandbox};
use crate::cases::workloads::debian_programs;
use crate::harness::{Bundle, Case, Conversation, Launch, Network, PYTHON, http_get, json, read};

cases![
    memory_disk_and_overlay_go_back_and_a_volume_does_not,
    plain_folder_goes_back_too,
    pod_goes_back_as_one,
    mapped_file_on_a_volume_is_never_taken_back,
    execs_end_and_the_network_goes_on,
];

const PREPARE: &str = "word=saved; mkdir -p /work/deep; echo one >/work/file; ln /work/file /work/link
    ln -s file /work/symlink; mkfifo /work/fifo; chmod 640 /work/file; chown 5:6 /work/deep; rm /bin/vi
    echo one >/scratch/note; echo one >/volume/note; exec 3>>/work/log 4<>/work/gone 5</work/gone
    rm /work/gone; echo first >&3; echo unnamed >&4";
const DAMAGE: &str = "word=damaged; echo second >&3; echo two >>/work/file; rm -r /work /bin/awk
    echo two >/scratch/note; echo two >/volume/note; mkdir /work /bin/vi; touch /new";
const DESCRIBE: &str = "echo $word; ls /; ls /bin | md5sum; stat -c '%N %F %a %u:%g %h %Y' /work/*
    cat /work/file /work/log /scratch/note";

fn one_line(script: &str) -> String {
    script.replace('\n', ";")
}

fn goes_back(case: &Case, bundle: Bundle) {
    configure(case, "");
    let bundle = (bundle.bind(&case.folder("volume"), "/volume", "rw"))
        .set("/annotations/io.runtier.vm.disk", "8");
    let mut container = bundle.start();
    ask(&mut container, &one_line(PREPARE));
    let saved = ask(&mut container, &one_line(DESCRIBE));
    snapshot(case, "create", &container, "good").succeeds();
    let saved = saved.replace("<2>", "<3>");
    for is_asleep in [false, true] {
        ask(&mut container, &one_line(DAMAGE));
        if is_asleep {
            snapshot(case, "create", &container, "bad").succeeds();
            container.apply(&["suspend"]).succeeds();
        }
        snapshot(case, "rollback", &container, "good").succeeds();
        assert!(!is_suspended(&container));
        assert_eq!(ask(&mut container, &one_line(DESCRIBE)), saved);
        let open = ask(&mut container, "echo more >&3; cat /work/log - <&5");
        assert_eq!(open, "first\nmore\nunnamed\n<4>");
    }
    assert_eq!(read(&case.path("volume/note")), "two\n");

    // And forward again.
    snapshot(case, "rollback", &container, "bad").succeeds();
    let seen = ask(
        &mut container,
        "echo $word /work/* /bin/aw*; cat /scratch/note",
    );
    assert_eq!(seen, "damaged /work/* /bin/aw*\ntwo\n<6>");
    container.stdio.send("exit 9\n");
    assert_eq!(container.exit_code(), 9);
}

fn memory_disk_and_overlay_go_back_and_a_volume_does_not(case: &Case) {
    goes_back(case, on_overlay(case, counter(case)));
}

fn plain_folder_goes_back_too(case: &Case) {
    let (bundle, root) = (counter(case), case.path("own"));
    // The usual one has hard links to the other cases' files.
    case.busybox(&["cp", "-a", &bundle.in_root(""), &root]);
    goes_back(case, bundle.set("/root/path", root));
}

fn pod_goes_back_as_one(case: &Case) {
    configure(case, "");
    let pod = sandbox(case).start();
    let named = |name| on_overlay(case, member(case, &pod, COUNTER)).set(NAME, name);
    let [mut first, mut second] = ["first", "second"].map(|name| named(name).start());
    ask(&mut first, "echo first >/note");
    ask(&mut second, "echo second >/note");
    snapshot(case, "create", &second, "both").succeeds();
    ask(&mut first, "rm /note");

    let third = named("third").start();
    snapshot(case, "rollback", &pod, "both").fails_naming(&["no container like third"]);
    drop((third, second));
    snapshot(case, "rollback", &pod, "both").fails_naming(&["second is not running"]);
    assert_eq!(ask(&mut first, "cat /note 2>/dev/null"), "<3>");

    // The kubelet has restarted it, with another ID and a new root.
    let mut second = named("second").start();
    snapshot(case, "rollback", &first, "both").succeeds();
    assert_eq!(ask(&mut first, "cat /note"), "first\n<2>");
    assert_eq!(ask(&mut second, "cat /note"), "second\n<2>");
    assert_eq!(second.exec("cat /note").succeeds(), "second\n");
    assert_eq!(
        named("later").script("echo joined").run().succeeds(),
        "joined\n"
    );
    second.stdio.send("exit 3\n");
    assert_eq!(second.exit_code(), 3);
    first.assert_status("running");
}

fn execs_end_and_the_network_goes_on(case: &Case) {
    configure(case, "");
    let network = Network::new();
    network.plug(0);
    let script = format!("echo saved >/page; httpd -h / -p 8080; {COUNTER}");
    let bundle = on_overlay(case, counter(case).script(&script));
    let container = bundle.joining("network", &network.path()).start();
    let exec = |script: &str| {
        let exec = (case.command(&["exec", &container.id, "sh", "-c", script])).launch();
        exec.wait_for("ready\n");
        exec
    };
    let earlier = exec("echo ready; exec sleep 1001");
    snapshot(case, "create", &container, "busy").succeeds();
    let later = exec("echo changed >/page; echo ready; exec sleep 1002");
    assert_eq!(http_get("10.0.0.2:8080", "/page"), b"changed\n");
    snapshot(case, "rollback", &container, "busy").succeeds();
    assert_eq!([earlier.exit_code(), later.exit_code()], [137, 137]);
    assert_eq!(http_get("10.0.0.2:8080", "/page"), b"saved\n");
    let sleepers = container.exec("ps -o args | grep ^sleep");
    assert_eq!(sleepers.succeeds(), "sleep 1001\n");
}

fn mapped_file_on_a_volume_is_never_taken_back(case: &Case) {
    configure(case, "");
    let file = case.file("volume/mapped", "empty");
    let bundle = debian_programs(on_overlay(case, case.shell("")))
        .bind(&case.path("volume"), "/volume", "rw")
        .set("/process/args", json!(["python3", "-ISc", PYTHON]));
    let mut python = Conversation::with_python(bundle.launch());
    let apply = |verb: &[&str], name: &[&str]| {
        case.runtime(&[verb, &[&bundle.id], name].concat())
            .succeeds();
    };
    python.expect(
        "m = mmap.mmap(os.open('/volume/mapped', os.O_RDWR), 0); m[:] = b'saved'",
        "",
    );
    apply(&["snapshot", "create"], &["dirty"]);
    assert_eq!(read(&file), "saved");
    python.expect("m[:] = b'later'", "");
    apply(&["suspend"], &[]);
    assert_eq!(read(&file), "later");
    apply(&["snapshot", "rollback"], &["dirty"]);
    python.expect("m[:]", "b'later'");
    python.process.finish().succeeds();
    assert_eq!(read(&file), "later");
}
