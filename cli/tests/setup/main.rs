//! `runtier setup`, run on scratch files. conformance/packages has the real engines read the results.

mod containerd;
mod docker;
mod files;
mod guest;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// An installation of the program alone, as `cargo install` leaves it, and a configuration file.
struct Host {
    prefix: TempDir,
    file: PathBuf,
}

impl Host {
    fn new() -> Self {
        // Beside the program, so that a hard link can stand in for a copy.
        let prefix = tempfile::Builder::new()
            .prefix("a \"prefix\" ")
            .tempdir_in(env!("CARGO_TARGET_TMPDIR"))
            .unwrap();
        fs::create_dir(prefix.path().join("bin")).unwrap();
        fs::create_dir(prefix.path().join("etc")).unwrap();
        let program = prefix.path().join("bin/runtier");
        fs::hard_link(env!("CARGO_BIN_EXE_runtier"), program).unwrap();
        let file = prefix.path().join("etc/config");
        Self { prefix, file }
    }

    fn with(contents: impl AsRef<[u8]>) -> Self {
        let host = Self::new();
        fs::write(&host.file, contents).unwrap();
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.prefix.path().canonicalize().unwrap().join(name)
    }

    fn program(&self, name: &str) -> String {
        self.path("bin").join(name).to_str().unwrap().into()
    }

    fn runtier(&self) -> Command {
        let mut command = Command::new(self.program("runtier"));
        command.current_dir(self.prefix.path());
        command
    }

    /// The machine's own engines are not in the PATH.
    fn setup(&self, engine: &str, flags: &[&str]) -> Result<String, String> {
        let mut command = self.runtier();
        command
            .env("PATH", self.path("bin"))
            .args(["setup", engine]);
        outcome(command.args(flags).arg("--file").arg(&self.file))
    }

    /// Also checks that a second run changes nothing.
    fn write(&self, engine: &str) -> String {
        self.setup(engine, &["--write"]).unwrap();
        let first = (fs::read_to_string(&self.file).unwrap(), self.etc());
        let report = self.setup(engine, &["--write"]).unwrap();
        assert!(report.contains("is up to date"), "{report}");
        assert_eq!(first, (fs::read_to_string(&self.file).unwrap(), self.etc()));
        first.0
    }

    fn assert_refuses(&self, engine: &str, cause: &str) {
        let before = (fs::read(&self.file).ok(), self.etc());
        let error = self.setup(engine, &["--write"]).unwrap_err();
        assert!(error.contains(cause), "{error}");
        assert_eq!(before, (fs::read(&self.file).ok(), self.etc()));
    }

    fn etc(&self) -> Vec<String> {
        names(&self.path("etc"))
    }
}

/// Standard output, or after a failure standard error.
fn outcome(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    match output.status.code() {
        Some(0) => Ok(String::from_utf8(output.stdout).unwrap()),
        Some(1) => Err(String::from_utf8(output.stderr).unwrap()),
        _ => panic!("{output:?}"),
    }
}

fn names(folder: &Path) -> Vec<String> {
    let entries = folder.read_dir().unwrap();
    let mut names: Vec<_> = entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect();
    names.sort();
    names
}

fn write_script(path: &Path, body: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    // Through a process: a file that this one has open for writing could not be executed while
    // another test is forking.
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"printf '#!/bin/sh\n%s\n' "$1" >"$0""#]);
    outcome(shell.arg(path).arg(body)).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

fn toml(text: &str) -> toml_edit::DocumentMut {
    text.parse().unwrap()
}
