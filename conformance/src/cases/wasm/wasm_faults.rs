//! Modules that are broken, or want too much.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::{long_text, own_cache, tool, written};
use crate::harness::{Case, Launch, Outcome, json, lab, names_in};

cases![
    each_fault_gives_one_line,
    module_that_grows_meets_the_memory_limit,
    compiler_is_held_by_the_limits,
    missing_engine_is_named,
];

#[track_caller]
fn assert_ends(outcome: Outcome, status: i32, words: &str) {
    assert_eq!(outcome.code, status, "{outcome:?}");
    outcome.fails_naming(&[words]);
}

fn each_fault_gives_one_line(case: &Case) {
    let module = fs::read(lab("wasm-programs/tool.wasm")).unwrap();
    let bundle = tool(case, &["say", "ready", "count"]);
    let files: [(&str, &[u8], &str); 7] = [
        (
            "cut.wasm",
            &module[..module.len() / 2],
            "invalid WebAssembly",
        ),
        ("empty.wasm", b"", "invalid WebAssembly"),
        (
            "page.wasm",
            b"<html>\nNot found\n</html>\n",
            "invalid WebAssembly",
        ),
        (
            "typed.wat",
            b"(module (func (result i32)))",
            "type mismatch",
        ),
        (
            "import.wat",
            br#"(module (import "env" "no\0a\1bsuch" (func)))"#,
            "unknown import: `env::no such`",
        ),
        ("library.wat", b"(module)", "it is no WASI command"),
        (
            "part.wat",
            br#"(component (import "a:b/c" (instance (export "f" (func)))))"#,
            "a:b/c",
        ),
    ];
    let container = bundle.start();
    let exec = |words: &[&str]| case.runtime(&[&["exec", &container.id], words].concat());
    for (name, contents, words) in files {
        fs::write(bundle.in_root(&format!("/{name}")), contents).unwrap();
        assert_ends(exec(&[&format!("/{name}")]), 126, words);
    }
    assert_ends(exec(&["/import.wat"]), 126, "/import.wat");
    // A new one, since a guest may remember the mode of a file in its root.
    let private = bundle.in_root("/private.wasm");
    fs::write(&private, &module).unwrap();
    fs::set_permissions(private, Permissions::from_mode(0o600)).unwrap();
    let stranger = case.runtime(&["exec", "--user", "1000", &container.id, "/private.wasm"]);
    stranger.fails_naming(&["permission denied"]);
    assert_ends(
        exec(&["/tool.wasm", "trap"]),
        134,
        "`unreachable` instruction executed, in main",
    );
    assert_ends(
        exec(&["/tool.wasm", "descend"]),
        134,
        "call stack exhausted",
    );

    let huge = File::options()
        .write(true)
        .open(bundle.in_root("/cut.wasm"));
    huge.unwrap().set_len(1 << 40).unwrap();
    exec(&["/cut.wasm"]).fails_naming(&["larger than the limit of 256 MiB"]);
    written(case, "first.wasm", &module[..100])
        .run()
        .fails_naming(&["invalid WebAssembly"]);
}

fn module_that_grows_meets_the_memory_limit(case: &Case) {
    let limits = json!({"limit": 48 << 20, "swap": 48 << 20});
    let bundle = tool(case, &["say", "begun", "grow"]).set("/linux/resources/memory", limits);
    assert_eq!(bundle.run().exits(137), "begun\n");
}

fn compiler_is_held_by_the_limits(case: &Case) {
    let cache = own_cache(case, "");
    let limits = json!({"limit": 16 << 20, "swap": 16 << 20});
    let large = written(case, "large.wat", long_text(10_000_000));
    let large = large.set("/linux/resources/memory", limits);
    large.run().fails_naming(&["its compiler was killed"]);

    own_cache(case, "compile_seconds = 1");
    let quota = json!({"quota": 1000, "period": 100_000});
    let slow = written(case, "slow.wat", long_text(500_000)).set("/linux/resources/cpu", quota);
    slow.run().fails_naming(&["took over 1 s to compile"]);
    assert_eq!(names_in(&cache), [""; 0]);
}

fn missing_engine_is_named(case: &Case) {
    let alone = format!("{}/runtier", case.folder("bin"));
    fs::copy(case.subject.program(), &alone).unwrap();
    let bundle = tool(case, &[]);
    bundle.save();
    let run = ["run", "--bundle", &bundle.folder, &bundle.id];
    case.command_of(&alone, &run)
        .finish()
        .fails_naming(&["runtier-wasm: no such file"]);
}
