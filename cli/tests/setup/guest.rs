//! With a small stand-in for the source, whose build takes no time.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::{Host, names, outcome, write_script};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Its kernel holds `mark`.
fn source(host: &Host, version: &str, mark: &str) -> PathBuf {
    let folder = host.path("my source");
    let build = format!(
        "mkdir -p \"$1\" && cd \"$1\" && mkdir -p bin share/runtier && ln -s runtier bin/runtier-vm
         printf '#!/bin/sh\\necho runtier version {version}' >bin/runtier && chmod +x bin/runtier
         printf {mark} | tee share/runtier/vmlinux >share/runtier/initrd"
    );
    write_script(&folder.join("scripts/build"), &build);
    write_script(&folder.join("guest-kernel/build"), "");
    folder
}

fn commit(folder: &Path) -> String {
    let script = "git init -q && git add . && git -c user.name=test -c user.email=test \
                  -c commit.gpgsign=false commit -qm change && git rev-parse HEAD";
    let commit = outcome(Command::new("sh").args(["-c", script]).current_dir(folder));
    commit.unwrap().trim().into()
}

fn record(host: &Host, origin: &str) {
    let installs = json!({ "installs": {
        "other 1.0.0 (git+file:///other#abc)": {},
        format!("runtier {VERSION} ({origin})"): {},
    }});
    fs::write(host.path(".crates2.json"), installs.to_string()).unwrap();
}

fn url(folder: &Path) -> String {
    format!("file://{}", folder.display())
        .replace(' ', "%20")
        .replace('"', "%22")
}

/// The kernel that it installed.
fn setup(host: &Host, flags: &[&str]) -> Result<String, String> {
    let result = outcome(host.runtier().args(["setup", "guest"]).args(flags));
    assert!(!host.path("share/runtier/.setup").exists());
    result.map(|_| fs::read_to_string(host.path("share/runtier/vmlinux")).unwrap())
}

#[test]
fn check_names_the_command() {
    let host = Host::with("");
    let output = host
        .runtier()
        .arg("--config")
        .arg(&host.file)
        .arg("check")
        .output();
    assert!(
        String::from_utf8(output.unwrap().stdout)
            .unwrap()
            .contains("`runtier setup guest`")
    );
}

#[test]
fn the_recorded_commit_is_built_and_not_a_later_one() {
    let host = Host::new();
    let folder = source(&host, VERSION, "first");
    record(
        &host,
        &format!("git+{}?branch=main#{}", url(&folder), commit(&folder)),
    );
    commit(&source(&host, VERSION, "second"));

    assert_eq!(setup(&host, &[]).unwrap(), "first");
    assert_eq!(setup(&host, &["--source", "my source"]).unwrap(), "first");
    // The link leads to this program, and not to the one that was built.
    let report = outcome(Command::new(host.program("runtier-vm")).arg("--version"));
    assert!(report.unwrap().starts_with("runtier-vm version"));
}

#[test]
fn a_recorded_folder_is_built_as_it_is() {
    let host = Host::new();
    commit(&source(&host, VERSION, "committed"));
    let package = source(&host, VERSION, "edited").join("runtime");
    record(&host, &format!("path+{}", url(&package)));
    assert_eq!(setup(&host, &[]).unwrap(), "edited");
}

#[test]
fn a_tarball_must_be_of_this_version() {
    let host = Host::new();
    for (version, expected) in [("9.9.9", Err("version 9.9.9")), (VERSION, Ok("packed"))] {
        source(&host, version, "packed");
        let pack =
            "rm -rf top; 'my source/scripts/build' top && tar -czf release:1.tgz --force-local top";
        outcome(
            Command::new("sh")
                .args(["-c", pack])
                .current_dir(host.path("")),
        )
        .unwrap();
        match (setup(&host, &["--from", "release:1.tgz"]), expected) {
            (Ok(kernel), Ok(expected)) => assert_eq!(kernel, expected),
            (Err(error), Err(expected)) => assert!(error.contains(expected), "{error}"),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn a_failure_names_its_cause_and_installs_nothing() {
    let host = Host::with("no archive");
    write_script(&source(&host, VERSION, "x").join("scripts/build"), "exit 3");
    for (flags, cause) in [
        (&[][..], "give --source"),
        (&["--source", "etc"], "not runtier's source"),
        (&["--source", "absent"], "get the source from absent"),
        (&["--source", "my source"], "scripts/build failed"),
        (&["--from", "absent"], "unpack absent: No such file"),
        (&["--from", "etc/config"], "unpack etc/config"),
    ] {
        let error = setup(&host, flags).unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(names(&host.path("bin")), ["runtier"]);
        assert_eq!(names(&host.path("share/runtier")), [""; 0]);
    }
}
