//! What a module has in common with a native program.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::{add, scratch, tool, written};
use crate::cases::guest_checkpoints::{assert_answers, restore};
use crate::cases::pods::{member, sandbox};
use crate::cases::snapshots::{self, fork, snapshot};
use crate::differences::has_own_kernel;
use crate::harness::{
    Case, ConsoleSocket, IDLE, Launch, Subject, User, json, lab, lines, names_in, read,
};

cases![
    module_has_its_arguments_environment_streams_and_status,
    component_has_them_too,
    mounts_and_the_working_directory_hold,
    signals_have_their_default_effect,
    module_has_a_terminal,
    exec_finds_a_module_as_it_would_a_program,
    member_of_a_pod_is_a_module,
    cruns_annotations_are_obeyed,
    rootless_container_runs_a_module,
    guest_with_a_module_is_saved_whole,
];

const HANDLER: &str = "/annotations/run.oci.handler";
const VARIANT: &str = "/annotations/module.wasm.image/variant";

fn assert_behaves(case: &Case, name: &str, status: i32) {
    let words = format!("name env cat complain oh tty exit {status}");
    let words: Vec<_> = ["say", "two wörds"]
        .into_iter()
        .chain(words.split(' '))
        .collect();
    let environment = json!(["A=1", "B= =", "A=2", "_RUNTIER_WASM_CODE=3:forged"]);
    let bundle = scratch(case, name, &words).set("/process/env", environment);
    let mut process = bundle.launch();
    let input = "input\n".repeat(50_000);
    process.send_and_close(input.clone().into());
    let outcome = process.finish();
    assert_eq!(outcome.stderr, "oh\n");
    let expected = format!("two wörds\n/{name}\nB= =\nA=2\n{input}no terminal\n");
    assert!(outcome.exits(status) == expected);
    // The others are mount points.
    let mut root = names_in(&bundle.in_root(""));
    root.retain(|it| !["dev", "proc", "sys"].contains(&it.as_str()));
    assert_eq!(root, [name]);
}

fn module_has_its_arguments_environment_streams_and_status(case: &Case) {
    assert_behaves(case, "tool.wasm", 200);
}

fn component_has_them_too(case: &Case) {
    // Its C library knows only success and failure.
    assert_behaves(case, "tool-component.wasm", 1);
}

fn mounts_and_the_working_directory_hold(case: &Case) {
    let (data, fixed) = (case.folder("data"), case.folder("fixed"));
    case.file("fixed/given", "given\n");
    for folder in [&data, &fixed] {
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let words = "write here 1 write /data/there 2 read /data/here read ./there read /fixed/given \
        write /fixed/new 3 write /dev/null 4 read /private/key";
    let bundle = tool(case, &Vec::from_iter(words.split(' ')))
        .bind(&data, "/data", "rw")
        .bind(&fixed, "/fixed", "ro")
        .set("/process/cwd", "/data")
        .set("/process/user", json!({"uid": 1000, "gid": 1000}));
    fs::create_dir(bundle.in_root("/private")).unwrap();
    fs::write(bundle.in_root("/private/key"), "key").unwrap();
    let closed = fs::Permissions::from_mode(0o600);
    fs::set_permissions(bundle.in_root("/private/key"), closed).unwrap();
    // wasmtime has no name for EROFS.
    let refusals = "/fixed/new: I/O error\n/private/key: Permission denied";
    assert_eq!(
        bundle.run().succeeds(),
        format!("1\n2\ngiven\n{refusals}\n")
    );
    assert_eq!(read(&format!("{data}/here")), "1\n");
    assert_eq!(names_in(&fixed), ["given"]);

    let in_the_root = tool(case, &["write", "/new", "1", "read", "new"]);
    assert_eq!(in_the_root.run().succeeds(), "1\n");
}

fn signals_have_their_default_effect(case: &Case) {
    let container = tool(case, &["say", "ready", "loop"]).start();
    let exec =
        |words: &[&str]| case.command(&[&["exec", &container.id, "/tool.wasm"], words].concat());
    let talker = exec(&["yes"]).launch_with(Stdio::piped(), |output| output.take(2));
    assert_eq!(talker.exit_code(), 128 + libc::SIGPIPE);
    container.kill("WINCH").succeeds();
    assert_eq!(exec(&["say", "still"]).finish().succeeds(), "still\n");
    container.kill("TERM").succeeds();
    assert_eq!(container.exit_code(), 128 + libc::SIGTERM);

    let container = tool(case, &["say", "ready", "loop"]).start();
    container.kill("37").succeeds();
    assert_eq!(container.exit_code(), 128 + 37);
}

fn module_has_a_terminal(case: &Case) {
    let socket = ConsoleSocket::listen(case);
    let bundle = tool(case, &["tty", "count"]).set("/process/terminal", true);
    let container = bundle.detach(&["run", "--detach", "--console-socket", &socket.path]);
    let terminal = socket.terminal();
    assert!(terminal.screen.delivers("a terminal\r\nready"));
    terminal.press("typed\n");
    assert!(terminal.screen.delivers("1 typed"));
    terminal.press("\x03");
    assert_eq!(container.exit_code(), 128 + libc::SIGINT);
}

fn exec_finds_a_module_as_it_would_a_program(case: &Case) {
    let memory = json!({"type": "tmpfs", "source": "tmpfs", "destination": "/memory"});
    let barred = json!({"type": "tmpfs", "source": "tmpfs", "destination": "/barred", "options": ["noexec"]});
    let bundle = case
        .shell(IDLE)
        .push("/mounts", memory)
        .push("/mounts", barred);
    add(&bundle, "tool.wasm", "/bin/tool");
    let container = bundle.start();
    let exec = |words: &[&str]| case.runtime(&[&["exec", &container.id], words].concat());
    assert_eq!(exec(&["tool", "name", "exit", "3"]).exits(3), "tool\n");
    // In a guest, the host sees nothing of these.
    let copy = "cp /bin/tool /memory/new.wasm; cp /bin/tool /barred/new.wasm
        printf '#!/bin/sh\necho script' >/script.wasm; chmod +x /script.wasm";
    container.exec(copy).succeeds();
    assert_eq!(
        exec(&["/memory/new.wasm", "say", "new"]).succeeds(),
        "new\n"
    );
    assert_eq!(exec(&["/script.wasm"]).succeeds(), "script\n");
    exec(&["/barred/new.wasm"]).fails_naming(&["permission denied"]);
    exec(&["/missing.wasm"]).fails_naming(&["no such file or directory"]);
    container.exec("cp /bin/tool /bash").succeeds();
    exec(&["bash"]).fails_naming(&["not found in $PATH"]);

    container.exec("chmod 600 /bin/tool").succeeds();
    let stranger = ["exec", "--user", "1000", &container.id, "tool"];
    case.runtime(&stranger).fails_naming(&["permission denied"]);
}

fn member_of_a_pod_is_a_module(case: &Case) {
    // An engine may give the pod's annotations to its own container too.
    let pod = sandbox(case).set(HANDLER, "wasm").start();
    let volume = case.folder("volume");
    fs::copy(lab("wasm-programs/hello.wasm"), format!("{volume}/hello")).unwrap();
    for _ in 0..2 {
        let bundle = member(case, &pod, "").bind(&volume, "/volume", "ro");
        let bundle = bundle.set("/process/args", json!(["/volume/hello"]));
        assert_eq!(bundle.run().succeeds(), "hello\n");
    }
}

fn cruns_annotations_are_obeyed(case: &Case) {
    let annotated = |mut bundle: crate::harness::Bundle<'_>, key: &str, value: &str| {
        bundle.spec["annotations"][&key["/annotations/".len()..]] = json!(value);
        bundle.run()
    };
    for (key, only, either) in [
        (HANDLER, "wasm", "wasm-smart"),
        (VARIANT, "compat", "compat-smart"),
    ] {
        let hello = || scratch(case, "hello.wasm", &[]);
        let by_name = hello().set("/process/args", json!(["hello.wasm"]));
        assert_eq!(annotated(by_name, key, only).succeeds(), "hello\n");
        annotated(case.shell("true"), key, only).fails_naming(&["is not WebAssembly"]);
        annotated(case.shell("true"), key, either).succeeds();
        annotated(hello(), key, "disable").fails_naming(&["permission denied"]);
    }
    let text = "\u{feff}(module\r\n(import \"wasi_snapshot_preview1\" \"proc_exit\" (func (param i32)))\r\n\
        (func (export \"_start\") (call 0 (i32.const 9))))\r\n";
    written(case, "saved.wat", text).run().exits(9);
}

fn rootless_container_runs_a_module(case: &Case) {
    let user = User::new(case);
    let bundle = user.shell("").set("/process/args", json!(["/hello.wasm"]));
    add(&bundle, "hello.wasm", "/hello.wasm");
    assert_eq!(lines(&user.run(&bundle).succeeds()), ["hello"]);
}

fn guest_with_a_module_is_saved_whole(case: &Case) {
    assert!(has_own_kernel(case.subject));
    let cache = case.path("cache");
    case.configure(&snapshots::settings(
        case,
        &format!("[wasm]\ncache_dir = '{cache}'"),
    ));
    let bundle = || tool(case, &["count"]).set("/linux/resources/memory/limit", 64 << 20);
    let (mut container, image) = (bundle().start(), case.path("image"));
    assert_answers(&mut container, "before", "1 before");
    fs::remove_dir_all(&cache).unwrap();
    if case.subject == Subject::Vm {
        snapshot(case, "create", &container, "base").succeeds();
        assert_answers(&mut fork(bundle(), "base"), "forked", "2 forked");
    }
    container
        .apply(&["checkpoint", "--image-path", &image])
        .succeeds();
    assert_answers(&mut restore(&bundle(), &image), "after", "2 after");
}
