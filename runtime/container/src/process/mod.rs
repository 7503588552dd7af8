//! Turns a forked copy of the runtime into the spec's `process`. The first process and every exec
//! go through the same steps, so neither can end up less confined.

mod capabilities;
mod io;
pub mod labels;
mod landlock;
pub(crate) mod limits;
mod module;
mod program;
mod report;
pub(crate) mod scheduling;
pub(crate) mod terminal;
mod user;

use std::os::fd::AsRawFd;

use oci_spec::runtime::{Process, Spec};
use rustix::fs::Mode;
use rustix::io::Errno;
use rustix::process::{chdir, getcwd};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

pub use capabilities::{Sets as CapabilitySets, capability_names};
pub use io::Io;
pub use module::{Code, Module};
pub(crate) use program::Program;
pub(crate) use report::Report;

use crate::channel::Channel;
use crate::{Confinement, Context, Error, Result, sys};

pub(crate) struct Setup<'a> {
    pub spec: &'a Spec,
    pub process: &'a Process,
    pub confinement: &'a Confinement,
    pub parent: &'a Channel,
    pub io: &'a Io,
}

impl<'a> Setup<'a> {
    /// Parts from the caller's session, signal handling, standard descriptors and keys.
    pub fn begin(&self, new_keyring: bool) -> Result<()> {
        rustix::process::setsid().action("start a session")?;
        sys::reset_signals();
        if let Some(stdio @ [input, output, errors]) = &self.io.stdio {
            dup2_stdin(input)
                .and_then(|()| dup2_stdout(output))
                .and_then(|()| dup2_stderr(errors))
                .action("set the standard descriptors")?;
            for fd in stdio {
                // SAFETY: this forked child never returns to the frame that owns `io`.
                unsafe { rustix::io::close(fd.as_raw_fd()) };
            }
        }
        match new_keyring.then(sys::new_session_keyring) {
            Some(Err(error)) if error.raw_os_error() != Some(libc::ENOSYS) => {
                Err(error).action("create a session keyring")
            }
            _ => Ok(()),
        }
    }

    /// Gives up every privilege that the process is not to keep, and finds its program.
    pub fn finish(&self) -> Result<Program<'a>> {
        let (process, module) = (self.process, self.io.module.as_ref());
        scheduling::apply(self.spec, process)?;
        let env = program::environment(process, module.is_none());
        user::hand_over_stdio(process.user())?;
        rustix::process::umask(Mode::from_raw_mode(process.user().umask().unwrap_or(0o022)));
        // Root may enter a folder that the user may not, and the other way round on NFS.
        let entered = chdir(process.cwd());
        limits::apply(process)?;

        // Without no_new_privs, loading a filter takes CAP_SYS_ADMIN. With it, the filter goes in
        // last, so that the profile need not allow the calls in between.
        let no_new_privileges = process.no_new_privileges() == Some(true);
        if no_new_privileges {
            rustix::thread::set_no_new_privs(true).action("set no_new_privs")?;
        } else {
            self.load_filters()?;
        }
        let capabilities = capabilities::Sets::of(process);
        capabilities.drop_bounding()?;
        user::switch(process.user())?;
        for warning in capabilities.apply()? {
            self.parent.send(&Report::Warning(warning))?;
        }
        self.check_cwd(entered)?;
        let program = Program::find(process, env, module)?;
        if no_new_privileges {
            self.load_filters()?;
        }
        Ok(program)
    }

    fn check_cwd(&self, entered: rustix::io::Result<()>) -> Result<()> {
        let cwd = self.process.cwd();
        entered
            .or_else(|errno| {
                if errno == Errno::ACCESS {
                    chdir(cwd)
                } else {
                    Err(errno)
                }
            })
            .with_action(|| format!("chdir to cwd ({cwd:?}) set in config.json failed"))?;
        // A cwd of /proc/self/fd/N can lie outside the root (CVE-2024-21626).
        match getcwd(Vec::new()) {
            Ok(path) if path.as_bytes().starts_with(b"/") => Ok(()),
            // The C library reports a path that is out of reach as ENOENT.
            Ok(_) | Err(Errno::NOENT) => Err(Error::Refused(
                "current working directory is outside of container mount namespace root".into(),
            )),
            Err(errno) => Err(errno).action("check the working directory: getcwd"),
        }
    }

    fn load_filters(&self) -> Result<()> {
        self.confinement.enter_scopes()?;
        if !self.confinement.base_filter.is_empty() {
            sys::seccomp_filter(&self.confinement.base_filter, 0)
                .action("load the tier's seccomp filter")?;
        }
        for filter in &self.confinement.filters {
            if let Some(listener) = filter.load()? {
                self.parent.send(&Report::Listener(listener))?;
                self.parent.wait()?;
            }
        }
        Ok(())
    }
}
