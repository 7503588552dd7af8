//! Real programs in a Debian root.

use crate::harness::{Bundle, Case, assert_expected_kernel, json, lines, read};

cases![python_script_writes_a_file_that_appears_on_the_host];

/// Mounts an overlay on `lower` and returns its path. What is written goes to `layers/upper`.
pub(super) fn overlay(case: &Case, lower: &str) -> String {
    case.mount(&["-t", "tmpfs", "tmpfs", &case.folder("layers")]);
    let [upper, work, root] =
        ["layers/upper", "layers/work", "merged"].map(|name| case.folder(name));
    let layers = format!("lowerdir={lower},upperdir={upper},workdir={work}");
    case.mount(&["-t", "overlay", "-o", &layers, "overlay", &root]);
    root
}

/// A bundle on the cached Debian root, under an overlay that keeps the cache clean.
pub(super) fn debian<'a>(case: &'a Case, arguments: &[&str]) -> Bundle<'a> {
    let cached = std::env::var("RUNTIER_DEBIAN_ROOT").expect("set by conformance/suite");
    case.shell("")
        .set("/root/path", overlay(case, &cached))
        .set("/process/args", json!(arguments))
        .set("/process/env", json!(["PATH=/usr/sbin:/usr/bin"]))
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
