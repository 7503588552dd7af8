//! Other people's tests of a file system, on a volume. `conformance/run files` builds them.

use super::privileged::privileged;
use super::workloads::debian;
use crate::differences::pjdfstest_failures;
use crate::harness::{Bundle, Case};

cases![pjdfstest_fails_only_as_documented, fsx_finds_no_wrong_byte];

fn suite<'a>(case: &'a Case, arguments: &[&str]) -> Bundle<'a> {
    let programs = std::env::var("RUNTIER_FILE_SUITES").expect("set by conformance/run");
    privileged(debian(case, arguments))
        .bind(&programs, "/suites", "ro")
        .bind(&case.folder("volume"), "/volume", "rw")
        .bind(&case.folder("other"), "/other", "rw")
        .set("/process/cwd", "/volume")
}

fn pjdfstest_fails_only_as_documented(case: &Case) {
    let settings = "[features]
        posix_fallocate = {}
        rename_ctime = {}
        utime_now = {}
        utimensat = {}
        stat_st_birthtime = {}
        [settings]
        naptime = 0.05
        allow_remount = false
        [dummy_auth]
        entries = [['nobody', 'nogroup'], ['daemon', 'daemon']]";
    case.file("other/settings.toml", settings);
    let command = "/suites/pjdfstest -c /other/settings.toml -p /volume -s /other";
    let output = suite(case, &["sh", "-c", command]).run().stdout;
    let named = |verdict: &str| -> Vec<&str> {
        let lines = output.lines().filter(|line| line.ends_with(verdict));
        lines.filter_map(|line| line.split(' ').next()).collect()
    };
    let (passed, mut failed) = (named(" ok"), named(" FAILED"));
    println!("pjdfstest: {}", output.lines().last().unwrap_or_default());
    assert!(passed.len() > 200, "{output}");
    failed.retain(|name| !pjdfstest_failures(case.subject, name));
    assert!(failed.is_empty(), "{failed:#?}\n{output}");
}

fn fsx_finds_no_wrong_byte(case: &Case) {
    let weights = "[weights]
        close_open = 1
        copy_file_range = 1
        fdatasync = 0.2
        fsync = 0.2
        invalidate = 1
        posix_fadvise = 1
        posix_fallocate = 1
        punch_hole = 1
        sendfile = 1";
    case.file("other/settings.toml", weights);
    let script = "for seed in 1 2 3; do
        /suites/fsx -f /other/settings.toml -N 2000 -S $seed -P /other file; done";
    let output = suite(case, &["sh", "-ec", script]).run().succeeds();
    assert_eq!(output.matches("All operations completed A-OK").count(), 3);
}
