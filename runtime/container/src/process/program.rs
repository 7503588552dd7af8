//! The program, its environment, and the final `execve`.

use std::collections::HashMap;
use std::ffi::CString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::Process;
use rustix::fs::{
    Access, AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, accessat, fstat, openat2, stat,
};
use rustix::io::Errno;

use super::module::Module;
use crate::{Context, Error, Result, describe, sys};

/// An image's /etc/passwd is read no further than this.
const PASSWD_LIMIT: u64 = 16 << 20;

pub struct Program<'a> {
    path: PathBuf,
    args: Vec<String>,
    env: Vec<String>,
    module: Option<&'a Module>,
}

impl<'a> Program<'a> {
    /// Looks the program up as the user. Engines choose exit code 126 or 127 by these errors' words.
    pub fn find(process: &Process, env: Vec<String>, module: Option<&'a Module>) -> Result<Self> {
        let args = process.args().clone().unwrap_or_default();
        let name = args.first().map_or("", String::as_str);
        let named = |error| Error::Reported(format!("exec: {name:?}: {error}"));
        let path = if let Some(module) = module {
            module.check().map_err(named)?;
            module.path.clone()
        } else if name.contains('/') {
            check_executable(Path::new(name)).map_err(named)?;
            PathBuf::from(name)
        } else {
            let search = env.iter().find_map(|entry| entry.strip_prefix("PATH="));
            let mut candidates = search
                .into_iter()
                .flat_map(|dirs| dirs.split(':'))
                .map(|dir| Path::new(dir).join(name));
            candidates
                .find(|path| check_executable(path).is_ok())
                .ok_or_else(|| {
                    Error::Reported(format!(
                        "exec: {name:?}: executable file not found in $PATH"
                    ))
                })?
        };
        Ok(Self {
            path,
            args,
            env,
            module,
        })
    }

    pub fn env(&self) -> &[String] {
        &self.env
    }

    /// A failure goes to the container's own stderr, where users of runc look for it.
    pub fn execute(self) -> ! {
        let strings = |list: Vec<String>| {
            list.into_iter()
                .map(CString::new)
                .collect::<Result<Vec<_>, _>>()
        };
        let (engine, path, env) = match self.module {
            Some(it) => (
                Some(it.engine.as_fd()),
                PathBuf::new(),
                it.hand_over(self.env),
            ),
            None => (None, self.path.clone(), self.env),
        };
        let path = CString::new(path.into_os_string().into_vec());
        let error = match (path, strings(self.args), strings(env)) {
            (Ok(path), Ok(args), Ok(env)) => sys::execute(engine, &path, &args, &env),
            _ => Errno::INVAL.into(),
        };
        let message = format!("exec {}: {}\n", self.path.display(), describe(&error));
        let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
        sys::exit(255)
    }
}

fn check_executable(path: &Path) -> Result<()> {
    let mode = stat(path)
        .with_action(|| format!("stat {}", path.display()))?
        .st_mode;
    let denied = |reason: &str| Err(Error::Reported(reason.into()));
    if FileType::from_raw_mode(mode) == FileType::Directory {
        return denied("is a directory: permission denied");
    }
    match accessat(CWD, path, Access::EXEC_OK, AtFlags::EACCESS) {
        Ok(()) => Ok(()),
        // The seccomp profile may not allow the question.
        Err(Errno::NOSYS | Errno::PERM) if mode & 0o111 != 0 => Ok(()),
        Err(_) => denied("permission denied"),
    }
}

/// The spec's variables, with the last value of each, and `HOME` if it is unset or empty. A user
/// without a home gets the root if the program `needs_home`, which one for WASI does not.
pub fn environment(process: &Process, needs_home: bool) -> Vec<String> {
    let given = process.env().as_deref().unwrap_or_default();
    let name = |entry: &'_ String| entry.split('=').next().unwrap_or_default().to_owned();
    let last: HashMap<String, usize> = given
        .iter()
        .enumerate()
        .map(|(index, entry)| (name(entry), index))
        .collect();
    let current = given
        .iter()
        .enumerate()
        .filter(|(index, entry)| last[&name(entry)] == *index && *entry != "HOME=");
    let mut env: Vec<String> = current.map(|(_, entry)| entry.clone()).collect();
    if !env.iter().any(|entry| entry.starts_with("HOME=")) {
        let home = home_of(process.user().uid()).or(needs_home.then(|| "/".into()));
        env.extend(home.map(|home| format!("HOME={home}")));
    }
    env
}

/// Reads /etc/passwd directly: the C library would load the image's NSS modules into the runtime.
fn home_of(uid: u32) -> Option<String> {
    // It is opened for real only once it is known to be no device or FIFO.
    let open = |flags: OFlags| {
        let (path, flags) = ("/etc/passwd", flags | OFlags::CLOEXEC);
        match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_MAGICLINKS) {
            // On gVisor, where no link leads to a file of the host's.
            Err(Errno::NOSYS) => rustix::fs::open(path, flags, Mode::empty()).ok(),
            other => other.ok(),
        }
    };
    let is_regular = |fd: &_| {
        fstat(fd).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile)
    };
    open(OFlags::PATH).filter(is_regular)?;
    let file = File::from(open(OFlags::NONBLOCK | OFlags::NOCTTY).filter(is_regular)?);
    BufReader::new(file.take(PASSWD_LIMIT))
        .split(b'\n')
        .map_while(Result::ok)
        .find_map(|line| {
            let line = String::from_utf8_lossy(&line);
            let fields: Vec<&str> = line.trim().split(':').collect();
            let home = *fields.get(5)?;
            (fields[2].parse() == Ok(uid) && !home.is_empty() && !home.contains('\0'))
                .then(|| home.to_owned())
        })
}
