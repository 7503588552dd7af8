//! The systemd driver: the container's cgroup is a transient scope that is delegated to us.

mod annotations;
mod bus;
mod limits;
mod manager;
mod name;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{Linux, Spec};
use rustix::process::{Pid, geteuid};

pub use annotations::check_harmless_properties;

use super::files::{read, write};
use super::host::without_dots;
use super::{Cgroup, Instance, Scope, host_is_unified};
use crate::spec::SpecExt;
use crate::{Error, Result};
use manager::{Manager, Property, property};

/// Files that systemd resets along with the rest, though no property that we can change holds them.
const UNMIRRORED: [&str; 2] = ["memory.oom.group", "blkio.bfq.weight"];
const RELOADS_TOLERATED: usize = 10;

impl Scope {
    /// Returns the scope, and where its cgroup will be below the top of each hierarchy.
    pub fn plan(spec: &Spec, id: &str, rootless: bool) -> Result<(Self, PathBuf)> {
        let Ok(booted) = Path::new("/run/systemd/system").metadata() else {
            return Err(Error::Refused(
                "systemd not running on this host, cannot use systemd cgroups manager".into(),
            ));
        };
        // Root in a user namespace has the system's only if that runs in the same namespace.
        let owns_system = geteuid().is_root() && booted.uid() == 0;
        let instance = if rootless && !owns_system {
            Instance::User
        } else {
            Instance::System
        };
        if instance == Instance::User && !host_is_unified() {
            return Err(Error::Refused(
                "cannot use rootless systemd cgroups manager on cgroup v1".into(),
            ));
        }
        let path = spec.linux_field(Linux::cgroups_path);
        let path = path.map(|path| path.to_string_lossy()).unwrap_or_default();
        let (slice, name) = name::parse(&path, id, instance)?;
        let folder = name::folder(&slice, &name)?;
        let unified = spec
            .resources()
            .and_then(|resources| resources.unified().as_ref());
        let oom_group = unified.and_then(|keys| keys.get("memory.oom.group"));
        let mut scope = Self {
            instance,
            slice,
            name,
            description: format!("runtier container {id}"),
            annotations: annotations::of(spec),
            oom_group: oom_group.is_some_and(|value| value.trim() == "1"),
        };
        for (name, value) in scope.annotated()? {
            if let ("Description", Ok(text)) = (name.as_str(), String::try_from(value)) {
                scope.description = text;
            }
        }
        let top = match instance {
            Instance::System => String::new(),
            Instance::User => Manager::connect(instance)?.control_group()?,
        };
        Ok((scope, without_dots(top.as_ref()).join(folder)))
    }

    fn annotated(&self) -> Result<Vec<Property>> {
        let parse = |(name, text): (&String, &String)| annotations::parse(name, text);
        self.annotations.iter().map(parse).collect()
    }

    /// A user may not move a process in from a login session's cgroup, but systemd will.
    pub fn needs_attaching(&self) -> bool {
        self.instance == Instance::User
    }

    /// Starts the scope around its first process: there is no such thing as an empty one.
    pub fn start(&self, pid: Pid) -> Result<()> {
        let io = if host_is_unified() {
            "IOAccounting"
        } else {
            "BlockIOAccounting"
        };
        let mut properties = vec![
            property("Description", self.description.clone()),
            property("Slice", self.slice.clone()),
            property("PIDs", pid_list(pid)),
            property("DefaultDependencies", false),
        ];
        let enabled = [
            "Delegate",
            "MemoryAccounting",
            "CPUAccounting",
            "TasksAccounting",
            io,
        ];
        properties.extend(enabled.map(|name| property(name, true)));
        if !host_is_unified() {
            // systemd moves processes out of a v1 devices cgroup for which it knows of no policy,
            // and out of their rules. This one allows everything until the real rules are set.
            properties.extend(limits::device_properties("b *:* rwm\nc *:* rwm")?);
        }
        let oom_policy = property("OOMPolicy", "kill");
        properties.extend(self.oom_group.then(|| oom_policy.clone()));
        properties.extend(self.annotated()?);

        let mut manager = Manager::connect(self.instance)?;
        let started = without_if_unknown(properties, &oom_policy, |properties| {
            let no_others = Vec::<(String, Vec<Property>)>::new();
            let arguments = (&self.name, "replace", properties, no_others);
            match manager.run_job("StartTransientUnit", &arguments) {
                // A unit that failed keeps its name until it is reset.
                Err(error) if error.is_from_systemd("UnitExists") => {
                    self.reset_failed(&mut manager)?;
                    manager.run_job("StartTransientUnit", &arguments)
                }
                outcome => outcome,
            }
        });
        started.map_err(|error| self.failure("start", &error))
    }

    /// Moves a process to `below`, a path from the scope's own cgroup.
    pub fn attach(&self, pid: Pid, below: &Path) -> Result<()> {
        let arguments = (&self.name, format!("/{}", below.display()), pid_list(pid));
        let attached = Manager::connect(self.instance)?.call("AttachProcessesToUnit", &arguments);
        attached
            .map(drop)
            .map_err(|error| self.failure("join", &error))
    }

    /// Leaves no unit of ours behind, whether it ran, failed or never started.
    pub fn stop(&self) -> Result<()> {
        let mut manager = match Manager::connect(self.instance) {
            Ok(manager) => manager,
            // The processes are dead, and a container must be deletable after its user logs out.
            Err(error) => {
                log::warn!("{}", self.failure("stop", &error));
                return Ok(());
            }
        };
        if manager.description_of(&self.name)?.as_ref() != Some(&self.description) {
            return Ok(());
        }
        unless_gone(manager.run_job("StopUnit", &(&self.name, "replace")))
            .and_then(|()| self.reset_failed(&mut manager))
            .map_err(|error| self.failure("stop", &error))
    }

    fn reset_failed(&self, manager: &mut Manager) -> Result<()> {
        unless_gone(manager.call("ResetFailedUnit", &(&self.name,)).map(drop))
    }

    /// Runs `change`, which writes to the cgroup's files, and tells systemd the limits that they now
    /// hold along with the properties that `change` returns.
    fn keep(&self, cgroup: &Cgroup, change: impl Fn() -> Result<Vec<Property>>) -> Result<()> {
        let mut manager = Manager::connect(self.instance)?;
        for _ in 0..RELOADS_TOLERATED {
            let mut properties = change()?;
            properties.extend(cgroup.limit_properties());
            // In any other order, systemd says that the unit changed on disk and wants a reload.
            properties.sort_by(|left, right| left.0.cmp(&right.0));
            let unmirrored = UNMIRRORED.map(|file| (file, cgroup.setting(file)));
            let idle = property("CPUWeight", limits::IDLE_WEIGHT);
            without_if_unknown(properties, &idle, |properties| {
                let until_reboot = true;
                let arguments = (&self.name, until_reboot, properties);
                manager.call("SetUnitProperties", &arguments).map(drop)
            })
            .map_err(|error| self.failure("set the properties of", &error))?;
            for (file, before) in unmirrored {
                if let Some(value) =
                    before.filter(|value| Some(value) != cgroup.setting(file).as_ref())
                {
                    write(cgroup.required_dir("blkio")?, file, value)?;
                }
            }
            // A reload may have undone the change before it was read back.
            if !manager.has_reloaded() {
                return Ok(());
            }
        }
        Err(Error::Refused("systemd keeps reloading".into()))
    }

    fn failure(&self, verb: &str, error: &Error) -> Error {
        Error::library(format!("unable to {verb} unit {:?}", self.name), error)
    }
}

impl Cgroup {
    /// Runs `set`, which writes limits to the files, so that they outlast systemd's reloads.
    pub(super) fn keep_limits(&self, set: impl Fn() -> Result<()>) -> Result<()> {
        let Some(scope) = &self.scope else {
            return set();
        };
        // On v1 any change makes systemd deny every device for a moment.
        let pauses = !self.unified && !self.is_frozen() && self.freeze().is_ok();
        let kept = scope.keep(self, || set().map(|()| Vec::new()));
        if pauses {
            self.thaw()?;
        }
        kept
    }

    /// The same for v1's device rules. On v2 systemd leaves our eBPF program alone.
    pub(super) fn keep_device_list(&self, set: impl Fn() -> Result<()>) -> Result<()> {
        let Some(scope) = &self.scope else {
            return set();
        };
        scope.keep(self, || {
            set()?;
            limits::device_properties(&read(self.required_dir("devices")?, "devices.list")?)
        })
    }
}

/// Sends the properties, and again without `recent` if systemd is too old for it.
fn without_if_unknown(
    mut properties: Vec<Property>,
    recent: &Property,
    mut send: impl FnMut(&[Property]) -> Result<()>,
) -> Result<()> {
    match send(&properties) {
        Err(Error::Systemd { reason, .. })
            if properties.contains(recent) && reason.contains(&recent.0) =>
        {
            log::warn!("a reload of systemd will undo a setting: {reason}");
            properties.retain(|property| property != recent);
            send(&properties)
        }
        outcome => outcome,
    }
}

/// systemd drops a scope by itself once the last process has gone.
fn unless_gone(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if error.is_from_systemd("NoSuchUnit") => Ok(()),
        outcome => outcome,
    }
}

fn pid_list(pid: Pid) -> Vec<u32> {
    vec![pid.as_raw_pid().unsigned_abs()]
}
