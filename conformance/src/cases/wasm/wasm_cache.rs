//! Who compiles a module, and who gets the code.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use super::{add, long_text, own_cache, scratch, tool, written};
use crate::harness::{Case, Census, IDLE, Launch, Process, json, lab, names_in, read, wait_until};

cases![
    module_is_compiled_once_for_each_tenant,
    cache_stays_within_its_bound,
    compiler_has_no_privileges_and_ends_with_its_container,
    container_cannot_change_the_engine_or_the_code,
    module_runs_without_the_cache,
];

const TENANT: &str = "/annotations/io.runtier.tenant";

fn inodes(cache: &str) -> Vec<u64> {
    let inode = |name| fs::metadata(format!("{cache}/{name}")).unwrap().ino();
    names_in(cache).into_iter().map(inode).collect()
}

fn module_is_compiled_once_for_each_tenant(case: &Case) {
    let cache = own_cache(case, "");
    let hello = |tenant| scratch(case, "hello.wasm", &[]).set(TENANT, tenant);
    let together = ["a"; 3].map(hello);
    for process in together.each_ref().map(|it| it.launch()) {
        assert_eq!(process.finish().succeeds(), "hello\n");
    }
    let first = inodes(&cache);
    assert_eq!(first.len(), 1);
    // What runs is what the cache has.
    let entry = format!("{cache}/{}", names_in(&cache)[0]);
    let mut code = fs::read(&entry).unwrap();
    let word = code.windows(6).position(|it| it == b"hello\0").unwrap();
    code[word] = b'j';
    fs::write(&entry, code).unwrap();
    assert_eq!(hello("a").run().succeeds(), "jello\n");
    assert_eq!(inodes(&cache), first);

    assert_eq!(hello("b").run().succeeds(), "hello\n");
    let other = hello("a").push("/process/args", "name");
    add(&other, "tool.wasm", "/hello.wasm");
    assert_eq!(other.run().succeeds(), "/hello.wasm\n");
    assert_eq!(inodes(&cache).len(), 3);
}

fn cache_stays_within_its_bound(case: &Case) {
    let cache = own_cache(case, "max_cache_mib = 2");
    let with_data = |kib: usize| {
        let data = "x".repeat(kib << 10);
        let text = format!(
            r#"(module (memory 48) (data (i32.const 0) "{data}") (func (export "_start")))"#
        );
        written(case, "data.wat", text).run().succeeds();
        names_in(&cache)
    };
    let strangers = case.file("cache/notes", &"x".repeat(3 << 20));
    // Two fit, even with the padding that arm64 has for its largest pages.
    let often = with_data(750);
    assert_eq!(with_data(751).len(), 3);
    with_data(750);
    let kept = with_data(752);
    assert!(kept.len() == 3 && often.iter().all(|it| kept.contains(it)));
    assert_eq!(with_data(2500), kept);
    assert!(fs::exists(strangers).unwrap());
}

fn compiler_has_no_privileges_and_ends_with_its_container(case: &Case) {
    let cache = own_cache(case, "");
    let quota = json!({"quota": 5000, "period": 100_000});
    let bundle = case.shell(IDLE).set("/linux/resources/cpu", quota);
    fs::write(bundle.in_root("/slow.wat"), long_text(3_000_000)).unwrap();
    let container = bundle.start();
    let compiling = || -> Process {
        let exec = case.command(&["exec", &container.id, "/slow.wat"]).launch();
        let find = || {
            let mut all = Census::default().descendants().into_iter();
            all.find(|it| it.shows("cmdline", "\0compile\0") && it.shows("status", "Seccomp:\t2"))
        };
        wait_until("the compiler is confined", || find().is_some());
        let compiler = find().unwrap();
        for line in ["Uid:\t65534\t65534\t65534", "CapPrm:\t0000000000000000"] {
            assert!(compiler.shows("status", line), "{line}");
        }
        assert!(compiler.shows("cgroup", &container.id));
        exec
    };
    compiling().signal(rustix::process::Signal::KILL);
    wait_until("the compiler has gone", || {
        let all = Census::default().descendants();
        !all.iter().any(|it| it.shows("cmdline", "\0compile\0"))
    });
    let exec = compiling();
    container.kill("KILL").succeeds();
    exec.finish().fails_naming(&["not running"]);
    assert_eq!(names_in(&cache), [""; 0]);
}

fn container_cannot_change_the_engine_or_the_code(case: &Case) {
    let cache = own_cache(case, "");
    let bundle = case
        .shell("")
        .set("/process/args", json!(["/tool.wasm", "count"]));
    add(&bundle, "tool.wasm", "/tool.wasm");
    let container = bundle.start();
    let script = "cmp /proc/1/exe /bin/busybox >/dev/null; echo $?
        chmod 700 /proc/1/exe 2>&-; echo damage 2>&- >>/proc/1/exe || echo kept";
    assert_eq!(container.exec(script).succeeds(), "1\nkept\n");
    let engine = fs::metadata(lab("prefix/bin/runtier-wasm")).unwrap();
    assert_eq!(engine.mode() & 0o777, 0o755);
    if crate::differences::workload_is_visible_on_host(case.subject) {
        let maps = read(&format!("/proc/{}/maps", container.pid));
        let inode = format!(" {} ", inodes(&cache)[0]);
        let range = maps
            .lines()
            .find(|it| it.contains(&inode))
            .expect("the code is mapped");
        let file = format!(
            "/proc/{}/map_files/{}",
            container.pid,
            range.split(' ').next().unwrap()
        );
        let refusal = fs::File::options().write(true).open(file).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ReadOnlyFilesystem);
    }
    if case.subject != crate::harness::Subject::Plain {
        tool(case, &[])
            .bind(&cache, "/cache", "ro")
            .run()
            .fails_naming(&["refuses"]);
    }
}

fn module_runs_without_the_cache(case: &Case) {
    let hello = || scratch(case, "hello.wasm", &[]);
    let cache = own_cache(case, "max_cache_mib = 0");
    assert_eq!(hello().run().succeeds(), "hello\n");
    written(case, "bad.wat", "(module (func (result i32)))")
        .run()
        .fails_naming(&["type mismatch"]);
    assert!(!fs::exists(&cache).unwrap());

    own_cache(case, "");
    fs::set_permissions(case.folder("cache"), fs::Permissions::from_mode(0o777)).unwrap();
    assert_eq!(hello().run().succeeds(), "hello\n");
    assert_eq!(names_in(&cache), [""; 0]);
    case.mount(&[
        "-t",
        "tmpfs",
        "-o",
        "size=8k,mode=700,noexec",
        "small",
        &cache,
    ]);
    assert_eq!(hello().run().succeeds(), "hello\n");
    assert_eq!(names_in(&cache), [""; 0]);
}
