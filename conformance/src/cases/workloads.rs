//! Real programs in a Debian root.

use crate::harness::{Bundle, Case, assert_expected_kernel, json, lines, read};

cases![python_script_writes_a_file_that_appears_on_the_host];

/// A bundle on the cached Debian root, under an overlay that keeps the cache clean.
pub(super) fn debian<'a>(case: &'a Case, arguments: &[&str]) -> Bundle<'a> {
    let cached = std::env::var("RUNTIER_DEBIAN_ROOT").expect("set by conformance/suite");
    case.mount(&["-t", "tmpfs", "tmpfs", &case.folder("layers")]);
    let [upper, work, root] =
        ["layers/upper", "layers/work", "debian"].map(|name| case.folder(name));
    let layers = format!("lowerdir={cached},upperdir={upper},workdir={work}");
    case.mount(&["-t", "overlay", "-o", &layers, "overlay", &root]);
    case.shell("")
        .set("/root/path", root)
        .set("/process/args", json!(arguments))
}

fn python_script_writes_a_file_that_appears_on_the_host(case: &Case) {
    let script = r#"
with open("/job/result", "w") as result:
    print(sum(number * number for number in range(1000)), file=result)
    print(open("/proc/sys/kernel/random/boot_id").read(), end="", file=result)
print("done")
"#;
    case.file("job/script.py", script);
    let bundle = debian(case, &["python3", "/job/script.py"]).bind(&case.path("job"), "/job", "rw");
    assert_eq!(bundle.run().succeeds(), "done\n");
    let result = lines(&read(&case.path("job/result")));
    assert_eq!(result[0], "332833500");
    assert_expected_kernel(case.subject, &result[1]);
}
