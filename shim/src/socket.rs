//! The socket of a shim, whose name decides which containers share it.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Read};
use std::net::Shutdown;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use runtier_runtime::Tier;
use rustix::fs::Mode;
use rustix::process::umask;
use sha2::{Digest, Sha256};

pub const DEFAULT_DIR: &str = "/run/containerd/s";
const SCHEME: &str = "unix://";
/// A shim that is silent for longer counts as alive.
const ANSWER_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Socket(PathBuf);

/// Containers that agree in all of these share a shim.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub engine: &'a str,
    pub namespace: &'a str,
    /// So that no annotation can lead a container to a shim with a lower floor.
    pub floor: Tier,
    pub pod: &'a str,
}

/// While it is held, no other shim starts or is found dead.
pub struct Turn {
    _dir: File,
}

impl Socket {
    pub fn of(dir: &Path, group: Group<'_>) -> Self {
        let tier = group.floor.name();
        let key = ["runtier", tier, group.engine, group.namespace, group.pod].join("\0");
        Self(dir.join(format!("{:x}", Sha256::digest(key))))
    }

    pub fn at(address: &str) -> Self {
        Self(address.strip_prefix(SCHEME).unwrap_or(address).into())
    }

    pub fn address(&self) -> String {
        format!("{SCHEME}{}", self.0.display())
    }

    pub fn connect(&self) -> std::io::Result<UnixStream> {
        UnixStream::connect(&self.0)
    }

    /// Whether a shim was killed, and has left it behind. A dying one can close its connections
    /// before its listener, which then takes new ones only to reset them.
    pub fn is_abandoned(&self) -> bool {
        let hang_up = self.connect().and_then(|mut stream| {
            stream.set_read_timeout(Some(ANSWER_LIMIT))?;
            stream.shutdown(Shutdown::Write)?;
            stream.read(&mut [0])
        });
        let dead = [ErrorKind::ConnectionRefused, ErrorKind::ConnectionReset];
        hang_up.is_err_and(|error| dead.contains(&error.kind()))
    }

    pub fn take_turn(&self) -> Result<Turn> {
        let path = self.0.parent().unwrap_or(&self.0);
        let made = DirBuilder::new().recursive(true).mode(0o711).create(path);
        let dir = made
            .and_then(|()| File::open(path))
            .and_then(|dir| dir.lock().map(|()| dir));
        let _dir = dir.with_context(|| format!("lock {}", path.display()))?;
        Ok(Turn { _dir })
    }

    /// The caller must have one thread. There is no listener if a shim already serves here.
    pub fn listen(&self, _: &Turn) -> Result<Option<UnixListener>> {
        if self.0.exists() && !self.is_abandoned() {
            return Ok(None);
        }
        self.remove();
        let usual = umask(Mode::from_raw_mode(0o177));
        let listener = UnixListener::bind(&self.0);
        umask(usual);
        let action = || format!("listen on {}", self.0.display());
        listener.map(Some).with_context(action)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: Group<'static> = Group {
        engine: "/run/containerd/containerd.sock",
        namespace: "k8s.io",
        floor: Tier::Vm,
        pod: "a",
    };

    #[test]
    fn only_the_same_pod_at_the_same_floor_shares_a_socket() {
        let socket = |group| Socket::of(DEFAULT_DIR.as_ref(), group);
        assert_eq!(Socket::at(&socket(POD).address()), socket(POD));
        let (floor, namespace) = (Tier::Plain, "moby");
        for other in [
            Group { floor, ..POD },
            Group { namespace, ..POD },
            Group { pod: "b", ..POD },
            Group { engine: "", ..POD },
        ] {
            assert_ne!(socket(other), socket(POD));
        }
    }
}
