//! A bundle with a busybox root, whose configuration a case edits before it runs.

use std::fs;
use std::process::Command;
use std::sync::atomic::Ordering;

use super::{Case, Container, Launch, Outcome, Process, Subject, Value, json, lab, parse};

pub struct Bundle<'a> {
    pub id: String,
    pub folder: String,
    pub spec: Value,
    pub(super) case: &'a Case,
}

impl Case {
    /// A bundle for this subject that runs `script` with busybox's shell.
    pub fn shell(&self, script: &str) -> Bundle<'_> {
        let number = self.bundles_made.fetch_add(1, Ordering::Relaxed);
        let folder = self.folder(&format!("bundle-{number}"));
        Bundle::new(self, format!("{}{number}", self.token), folder, script)
    }
}

impl<'a> Bundle<'a> {
    pub(super) fn new(case: &'a Case, id: String, folder: String, script: &str) -> Self {
        // Hard links are cheap, and no case changes a file that the root starts with.
        case.busybox(&["cp", "-al", &lab("busybox"), &format!("{folder}/rootfs")]);
        let bundle = Self {
            id,
            folder,
            spec: Value::Null,
            case,
        };
        bundle
            .based_on(parse(include_str!("../../fixtures/base.json")))
            .script(script)
    }

    /// Starts again from `spec`, with this bundle's root and cgroup and the subject's tier.
    pub fn based_on(mut self, spec: Value) -> Self {
        self.spec = spec;
        self.spec["root"]["path"] = json!("rootfs");
        self.spec["linux"]["cgroupsPath"] = json!(format!("/{}", self.id));
        match self.case.subject {
            Subject::Runc => self,
            tier => self.set("/annotations/io.runtier.tier", tier.name()),
        }
    }

    pub fn script(self, script: &str) -> Self {
        self.set("/process/args", json!(["sh", "-c", script]))
    }

    /// Sets the field at a path such as `/process/cwd`, making the objects above it.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.field(path) = value.into();
        self
    }

    /// Appends to the list at `path`.
    pub fn push(mut self, path: &str, value: impl Into<Value>) -> Self {
        match self.field(path) {
            Value::Array(list) => list.push(value.into()),
            absent => *absent = json!([value.into()]),
        }
        self
    }

    pub fn without(mut self, path: &str) -> Self {
        let (parent, name) = path.rsplit_once('/').expect("a path starts with a slash");
        if let Some(Value::Object(fields)) = self.spec.pointer_mut(parent) {
            fields.remove(name);
        }
        self
    }

    /// Adds a bind mount; `access` is `rw` or `ro`.
    pub fn bind(self, source: &str, destination: &str, access: &str) -> Self {
        let options = ["rbind", access];
        self.push(
            "/mounts",
            json!({"type": "bind", "source": source, "destination": destination, "options": options}),
        )
    }

    /// Where a path of the container's root is on the host.
    pub fn in_root(&self, path: &str) -> String {
        format!("{}/rootfs{path}", self.folder)
    }

    pub fn config_path(&self) -> String {
        format!("{}/config.json", self.folder)
    }

    pub fn save(&self) {
        fs::write(self.config_path(), self.spec.to_string()).expect("write config.json");
    }

    /// Saves the configuration and gives `RUNTIME ARGUMENTS --bundle FOLDER ID`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.save();
        self.case
            .command(&[arguments, &["--bundle", &self.folder, &self.id]].concat())
    }

    #[track_caller]
    pub fn run(&self) -> Outcome {
        self.command(&["run"]).finish()
    }

    /// Starts `run` and leaves it attached.
    pub fn launch(&self) -> Process {
        self.command(&["run"]).launch()
    }

    #[track_caller]
    pub fn create(&self) -> Container<'a> {
        self.detach(&["create"])
    }

    /// Creates and starts a container whose script prints `ready`, and waits for that.
    #[track_caller]
    pub fn start(&self) -> Container<'a> {
        let container = self.create();
        container.start();
        container.stdio.wait_for("ready\n");
        container
    }

    /// Runs a command that leaves a container behind: `create` or `run --detach`, with any flags.
    #[track_caller]
    pub fn detach(&self, arguments: &[&str]) -> Container<'a> {
        let pid_file = format!("{}/init.pid", self.folder);
        let mut command = self.command(&[arguments, &["--pid-file", &pid_file]].concat());
        Container::new(self.case, &self.id, command.launch().detached(), &pid_file)
    }

    fn field(&mut self, path: &str) -> &mut Value {
        let names = path.split('/').skip(1);
        names.fold(&mut self.spec, |parent, name| &mut parent[name])
    }
}
