//! Real programs in a Debian root.

use crate::differences::assert_expected_kernel;
use crate::harness::{Bundle, Case, Conversation, PYTHON, Subject, json, lines, read};

cases![python_script_writes_a_file_that_appears_on_the_host];

/// Mounts an overlay on `lower` and returns its path. What is written goes to `layers/upper`.
pub(super) fn overlay(case: &Case, lower: &str) -> String {
    // Each further one lies deeper.
    let mut below = String::new();
    while std::fs::exists(case.path(&format!("{below}layers"))).unwrap() {
        below += "next/";
    }
    let folder = |name: &str| case.folder(&format!("{below}{name}"));
    case.mount(&["-t", "tmpfs", "tmpfs", &folder("layers")]);
    let [upper, work, root] = ["layers/upper", "layers/work", "merged"].map(folder);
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

/// Lends Debian's programs to a busybox root. A first snapshot reads the whole image, and Debian's is large.
pub(super) fn debian_programs<'a>(bundle: Bundle<'a>) -> Bundle<'a> {
    let cached = std::env::var("RUNTIER_DEBIAN_ROOT").expect("set by conformance/suite");
    let bind = |bundle: Bundle<'a>, at| bundle.bind(&format!("{cached}{at}"), at, "ro");
    (["/usr", "/lib", "/lib64"].into_iter().fold(bundle, bind))
        .set("/process/env", json!(["PATH=/bin:/usr/bin"]))
}

/// An interpreter whose working directory is the case's folder `volume`.
pub(super) fn python(case: &Case) -> Bundle<'_> {
    debian(case, &["python3", "-ISc", PYTHON])
        .bind(&case.folder("volume"), "/volume", "rw")
        .set("/process/cwd", "/volume")
}

/// The same on the host's kernel, whatever the subject.
pub(super) fn python_on_host(case: &Case) -> Conversation {
    let bundle = match case.subject {
        Subject::Vm => python(case).set("/annotations/io.runtier.tier", "plain"),
        _ => python(case),
    };
    Conversation::with_python(bundle.launch())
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
