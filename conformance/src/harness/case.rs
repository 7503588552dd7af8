//! One case's own folder, state root and names.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::lab::lab;
use super::mounts::mounts;
use super::{Launch, Outcome, Subject};

pub struct Case {
    pub subject: Subject,
    /// The start of every container ID and cgroup name of this case, and of no other.
    pub(super) token: String,
    pub(super) expected_mounts: Mutex<Vec<String>>,
    folder: String,
    pub(super) bundles_made: AtomicU32,
    is_configured: AtomicBool,
}

impl Case {
    pub(super) fn new(subject: Subject, folder: &str) -> Self {
        Self {
            subject,
            token: format!("runtier-test-{}-", std::process::id()),
            expected_mounts: Mutex::new(mounts()),
            folder: folder.to_owned(),
            bundles_made: AtomicU32::new(0),
            is_configured: AtomicBool::new(false),
        }
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.folder)
    }

    /// Makes a folder and returns its path.
    pub fn folder(&self, name: &str) -> String {
        let path = self.path(name);
        fs::create_dir_all(&path).expect("make the folder");
        path
    }

    /// Writes a file, with any folders above it, and returns its path.
    pub fn file(&self, name: &str, contents: &str) -> String {
        let path = self.path(name);
        // An absolute link in a container's root leads to the machine's own file.
        let mut inside = Path::new(&path)
            .ancestors()
            .take_while(|it| **it != *self.folder);
        let leads_out = |part: &Path| {
            part.is_symlink()
                && !part
                    .canonicalize()
                    .is_ok_and(|to| to.starts_with(&self.folder))
        };
        assert!(
            !inside.any(leads_out),
            "{name} leads out of the case's folder"
        );
        fs::create_dir_all(Path::new(&path).parent().unwrap()).expect("make the folder");
        fs::write(&path, contents).expect("write the file");
        path
    }

    /// The operator's configuration, for every later command.
    pub fn configure(&self, settings: &str) {
        self.file("operator.toml", settings);
        self.is_configured.store(true, Ordering::Relaxed);
    }

    pub fn state_root(&self) -> String {
        self.path("state")
    }

    /// The subject's program with this case's `--root`, followed by `arguments`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.command_of(&self.subject.program(), arguments)
    }

    pub fn command_of(&self, program: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        if self.is_configured.load(Ordering::Relaxed) {
            command.args(["--config", &self.path("operator.toml")]);
        }
        command.args(["--root", &self.state_root()]).args(arguments);
        // A backtrace would add lines to the errors that the cases count.
        command
            .env_remove("RUST_BACKTRACE")
            .current_dir(&self.folder);
        command
    }

    #[track_caller]
    pub fn runtime(&self, arguments: &[&str]) -> Outcome {
        self.command(arguments).finish()
    }

    /// Runs one of busybox's programs on the host.
    #[track_caller]
    pub fn busybox(&self, arguments: &[&str]) -> String {
        let mut command = Command::new(lab("busybox/bin/busybox"));
        command
            .args(arguments)
            .current_dir(&self.folder)
            .finish()
            .succeeds()
    }

    /// Runs mount(8) in the case's own mount namespace. The result does not count as a leak.
    #[track_caller]
    pub fn mount(&self, arguments: &[&str]) {
        let before = mounts();
        self.busybox(&[&["mount"], arguments].concat());
        let added = mounts().into_iter().filter(|each| !before.contains(each));
        self.expected_mounts.lock().unwrap().extend(added);
    }
}
