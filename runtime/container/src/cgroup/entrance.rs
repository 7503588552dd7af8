//! Putting a new process into the cgroups.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;
use rustix::process::{Pid, getpid};

use super::Cgroup;
use super::files::write;
use super::layout::hierarchies_of;
use crate::channel::Channel;
use crate::{Child, Context, Error, ProcessHandle, Result, sys};

/// The way into a container's cgroups.
pub struct Entrance<'a> {
    cgroup: &'a Cgroup,
    /// One for each hierarchy.
    dirs: Vec<PathBuf>,
    /// The container's first process, whose cgroup serves when the top one can hold no process.
    follow: Option<&'a ProcessHandle>,
    is_first: bool,
}

impl Cgroup {
    /// For the process that the container starts with.
    pub fn first_entrance(&self) -> Entrance<'_> {
        Entrance {
            cgroup: self,
            dirs: self
                .hierarchies
                .iter()
                .map(|hierarchy| hierarchy.dir.clone())
                .collect(),
            follow: None,
            is_first: true,
        }
    }

    /// Moves a helper that has done its work inside back to the caller's own cgroups.
    pub(crate) fn let_out(&self, pid: Pid) -> Result<()> {
        let own = hierarchies_of("self", self.unified)?;
        (own.iter()).try_for_each(|hierarchy| write(&hierarchy.dir, "cgroup.procs", pid))
    }

    /// For a later process. Each of `sub_cgroups` is `PATH` or `CONTROLLERS:PATH`.
    pub fn later_entrance<'a>(
        &'a self,
        sub_cgroups: &[String],
        first: &'a ProcessHandle,
    ) -> Result<Entrance<'a>> {
        let mut entrance = self.first_entrance();
        entrance.is_first = false;
        entrance.follow = (self.unified && sub_cgroups.is_empty()).then_some(first);
        for choice in sub_cgroups {
            let (controllers, path) = choice.split_once(':').unwrap_or(("", choice));
            if Path::new(path)
                .components()
                .any(|part| part == Component::ParentDir)
            {
                return Err(Error::Spec(format!("{path} is not a sub cgroup path")));
            }
            let named: Vec<&str> = controllers.split_terminator(',').collect();
            if let Some(unknown) = named
                .iter()
                .find(|name| self.unified || self.dir(name).is_none())
            {
                return Err(Error::Spec(format!(
                    "unknown controller {unknown} in sub-cgroup paths"
                )));
            }
            for (hierarchy, dir) in self.hierarchies.iter().zip(&mut entrance.dirs) {
                if named.is_empty()
                    || hierarchy
                        .controllers
                        .iter()
                        .any(|name| named.contains(&name.as_str()))
                {
                    *dir = hierarchy.dir.join(path.trim_start_matches('/'));
                }
            }
        }
        Ok(entrance)
    }
}

impl Entrance<'_> {
    /// Forks. The child runs `child`, telling it whether it got into the cgroups, and exits with
    /// what that returns. The caller must have one thread.
    pub fn fork(&self, child: impl FnOnce(Result<()>) -> i32) -> Result<Child> {
        if let Some(scope) = &self.cgroup.scope {
            if self.is_first && self.cgroup.pids()?.is_empty() {
                return self.fork_and_admit(child, |pid| {
                    scope.start(pid)?;
                    // systemd leaves out the controllers and v1 hierarchies that it does not know.
                    self.cgroup.make_dirs()
                });
            } else if scope.needs_attaching() {
                return self.fork_and_admit(child, |pid| scope.attach(pid, &self.landing()?));
            }
        }
        let v2 = self
            .cgroup
            .hierarchies
            .iter()
            .position(|hierarchy| hierarchy.controllers.is_empty());
        let born_inside = v2.and_then(|index| {
            let dir = File::open(&self.dirs[index]).ok()?;
            // Whatever stops this stops the slow way too, which has the clearer error.
            sys::fork_into_cgroup(dir.as_fd()).ok()
        });
        let forked = match born_inside {
            Some(forked) => forked,
            None => sys::fork(0).action("fork")?,
        };
        match forked {
            Some(pid) => Child::adopt(pid),
            None => sys::exit(child(self.join(v2.filter(|_| born_inside.is_some())))),
        }
    }

    /// Holds the child back until `admit` has had systemd move it.
    fn fork_and_admit(
        &self,
        child: impl FnOnce(Result<()>) -> i32,
        admit: impl FnOnce(Pid) -> Result<()>,
    ) -> Result<Child> {
        let (ours, theirs) = Channel::pair()?;
        let Some(pid) = sys::fork(0).action("fork")? else {
            drop(ours);
            let admitted = theirs.wait();
            drop(theirs);
            sys::exit(child(admitted.and_then(|()| self.join(None))));
        };
        let forked = Child::adopt(pid)?;
        admit(pid)?;
        ours.send(&())?;
        Ok(forked)
    }

    /// A place that can hold a process, from the top of the container's v2 cgroup.
    fn landing(&self) -> Result<PathBuf> {
        let top = self.cgroup.required_dir("unified")?;
        let dir = match self.follow {
            Some(first) => cgroup_of(first, top)?,
            None => self.dirs[0].clone(),
        };
        Ok(dir
            .strip_prefix(top)
            .map(Path::to_owned)
            .unwrap_or_default())
    }

    fn join(&self, already_in: Option<usize>) -> Result<()> {
        for (index, dir) in self
            .dirs
            .iter()
            .enumerate()
            .filter(|(index, _)| Some(*index) != already_in)
        {
            // A thread that moves only itself on v1 avoids the global lock that cgroup.procs takes.
            if !self.cgroup.hierarchies[index].controllers.is_empty()
                && write(dir, "tasks", 0).is_ok()
            {
                continue;
            }
            let joined = match (write(dir, "cgroup.procs", 0), self.follow) {
                // The container has enabled controllers for its own sub-cgroups.
                (Err(error), Some(first)) if error.is(Errno::BUSY) => {
                    write(&cgroup_of(first, dir)?, "cgroup.procs", 0)
                }
                (outcome, _) => outcome,
            };
            joined.map_err(|error| {
                Error::Reported(format!("error adding pid {} to cgroups: {error}", getpid()))
            })?;
        }
        match &self.cgroup.rdt {
            Some(group) if !self.is_first => group.add_caller(),
            _ => Ok(()),
        }
    }
}

/// The v2 cgroup that a process is in, or `top` if that is not below it.
fn cgroup_of(process: &ProcessHandle, top: &Path) -> Result<PathBuf> {
    let found = hierarchies_of(&process.pid().to_string(), true)?;
    let mut dirs = found.into_iter().map(|hierarchy| hierarchy.dir);
    Ok(dirs
        .find(|dir| dir.starts_with(top))
        .unwrap_or_else(|| top.to_owned()))
}
