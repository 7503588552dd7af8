//! What databases and package managers ask of a file system, on a volume and on the root.

use std::fs;

use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::hardened::granting;
use super::workloads::debian;
use crate::harness::{Case, lines, read};

cases![
    user_attributes_and_file_capabilities_are_kept,
    locks_mappings_and_two_sqlite_writers_work,
    files_may_outnumber_the_runtimes_descriptors,
    binds_may_outnumber_the_soft_limit_on_descriptors,
];

#[track_caller]
fn attribute(path: &str, name: &str) -> Vec<u8> {
    let mut value = [0; 64];
    let length = getxattr(path, name, &mut value).expect("read the attribute");
    value[..length].to_vec()
}

fn user_attributes_and_file_capabilities_are_kept(case: &Case) {
    let note = case.file("volume/note", "");
    for name in ["user.host", "user.doomed"] {
        setxattr(&note, name, b"outside", XattrFlags::CREATE).unwrap();
    }
    let script = "cd /volume
        setfattr -n user.workload -v inside note; setfattr -x user.doomed note; getfattr -d note
        for copy in /volume/grep /grep; do
            cp /usr/bin/grep $copy; setcap cap_kill+p $copy; getcap $copy
            setpriv --reuid 1000 $copy CapPrm /proc/self/status
        done
        echo >>/grep; setpriv --reuid 1000 /grep CapPrm /proc/self/status";
    let bundle = debian(case, &["sh", "-ec", script]).bind(&case.path("volume"), "/volume", "rw");
    let bundle = granting(bundle, &["CAP_KILL", "CAP_SETFCAP", "CAP_SETUID"])
        .set("/process/noNewPrivileges", false);

    let kill = 1_u8 << 5;
    let gained = format!("CapPrm: {kill:016x}");
    let expected = [
        "# file: note",
        "user.host=\"outside\"",
        "user.workload=\"inside\"",
        "",
        "/volume/grep cap_kill=p",
        &gained,
        "/grep cap_kill=p",
        &gained,
        // A write takes the capability away.
        "CapPrm: 0000000000000000",
    ];
    assert_eq!(lines(&bundle.run().succeeds()), expected);
    assert_eq!(attribute(&note, "user.workload"), b"inside");
    let stored = attribute(&case.path("volume/grep"), "security.capability");
    assert_eq!(stored[4], kill, "{stored:?}");
}

fn locks_mappings_and_two_sqlite_writers_work(case: &Case) {
    let volume = case.folder("volume");
    let script = include_str!("programs/shared_files.py");
    let arguments = ["python3", "-ISc", script, "/volume", "/srv"];
    let bundle = debian(case, &arguments).bind(&volume, "/volume", "rw");
    let each_folder = "\
        flock: refused, then granted\n\
        lockf: refused, then granted\n\
        mapping: from the child\n\
        sqlite: wal, 40 rows, counter 40, ok\n";
    assert_eq!(bundle.run().succeeds(), each_folder.repeat(2));
    assert_eq!(read(&format!("{volume}/mapped")), "from the child");
}

fn files_may_outnumber_the_runtimes_descriptors(case: &Case) {
    let (folders, files_in_each, descriptors) = (12, 40, 256);
    for folder in 0..folders {
        for file in 0..files_in_each {
            case.file(&format!("volume/{folder}/deeper/{file}"), "x");
        }
    }
    // The hard limit too, or a runtime would raise its own again.
    let limit = Rlimit {
        current: Some(descriptors),
        maximum: Some(descriptors),
    };
    setrlimit(Resource::Nofile, limit).unwrap();

    // The file that is held open and the working folder must outlast the walk.
    let script = "set -eo pipefail; cd /volume/0/deeper; echo kept >held; exec 3<held; rm held
        find /volume -type f -size 1c | xargs cat | wc -c; cat - 0 <&3; rm -r /volume/1?";
    let volume = case.path("volume");
    let output = case.shell(script).bind(&volume, "/volume", "rw").run();
    let total = folders * files_in_each;
    assert_eq!(output.succeeds(), format!("{total}\nkept\nx"));
    assert_eq!(fs::read_dir(volume).unwrap().count(), folders - 2);
}

fn binds_may_outnumber_the_soft_limit_on_descriptors(case: &Case) {
    let (binds, descriptors) = (100, 64);
    let mut bundle = case.shell("cat /mnt/* | wc -c");
    for number in 0..binds {
        let source = case.file(&format!("sources/{number}"), "x");
        bundle = bundle.bind(&source, &format!("/mnt/{number}"), "ro");
    }
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = Some(descriptors);
    setrlimit(Resource::Nofile, limit).unwrap();
    assert_eq!(bundle.run().succeeds(), format!("{binds}\n"));
}
