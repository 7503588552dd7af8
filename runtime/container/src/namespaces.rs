//! Joining and making namespaces, and the maps of user namespaces.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use oci_spec::runtime::{Linux, LinuxIdMapping, LinuxNamespaceType as Kind, Spec};
use rustix::io::Errno;
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::channel::Channel;
use crate::spec::SpecExt;
use crate::{Child, Context, Error, ProcessHandle, Result, sys};

/// Each kind, with its name under /proc/PID/ns.
const KINDS: [(Kind, &str, LinkNameSpaceType); 8] = [
    (Kind::User, "user", LinkNameSpaceType::User),
    (
        Kind::Ipc,
        "ipc",
        LinkNameSpaceType::InterProcessCommunication,
    ),
    (
        Kind::Uts,
        "uts",
        LinkNameSpaceType::HostNameAndNISDomainName,
    ),
    (Kind::Network, "net", LinkNameSpaceType::Network),
    (Kind::Pid, "pid", LinkNameSpaceType::ProcessID),
    (Kind::Mount, "mnt", LinkNameSpaceType::Mount),
    (Kind::Cgroup, "cgroup", LinkNameSpaceType::ControlGroup),
    (Kind::Time, "time", LinkNameSpaceType::Time),
];

/// The kinds that this kernel has.
pub fn supported() -> impl Iterator<Item = Kind> {
    KINDS
        .into_iter()
        .filter(|(_, name, _)| Path::new("/proc/self/ns").join(name).exists())
        .map(|(kind, ..)| kind)
}

/// What it is called under /proc/PID/ns.
pub fn name_of(kind: Kind) -> &'static str {
    entry(kind).0
}

/// As the spec spells it.
pub fn spec_name_of(kind: Kind) -> &'static str {
    match kind {
        Kind::Network => "network",
        Kind::Mount => "mount",
        other => name_of(other),
    }
}

/// Whether both paths lead to one namespace.
pub fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|found| Some(found) == identity(other))
}

fn entry(kind: Kind) -> (&'static str, LinkNameSpaceType) {
    let (_, name, link_type) = KINDS
        .into_iter()
        .find(|entry| entry.0 == kind)
        .expect("every kind is listed");
    (name, link_type)
}

/// An open namespace that a process is going to join.
#[derive(Debug)]
pub struct Namespace {
    pub kind: Kind,
    name: &'static str,
    link_type: LinkNameSpaceType,
    file: File,
}

impl Namespace {
    pub fn open(kind: Kind, path: &Path) -> Result<Self> {
        let (name, link_type) = entry(kind);
        // Not blocking, in case the path names a FIFO.
        let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        let file = rustix::fs::open(path, flags, rustix::fs::Mode::empty())
            .with_action(|| format!("open {name} namespace {}", path.display()))?
            .into();
        Ok(Self {
            kind,
            name,
            link_type,
            file,
        })
    }

    /// The one that process `pid` is in.
    pub fn of(pid: Pid, kind: Kind) -> Result<Self> {
        Self::open(
            kind,
            Path::new(&format!("/proc/{pid}/ns/{}", entry(kind).0)),
        )
    }

    /// The namespaces that a spec names by path, less those that the caller is already in.
    pub fn named_by(spec: &Spec) -> Result<Vec<Self>> {
        let named = spec.linux_list(Linux::namespaces).iter();
        Self::foreign(
            named.filter_map(|entry| Some(Self::open(entry.typ(), entry.path().as_ref()?))),
        )
    }

    /// The namespaces of a container's process, less those that the caller is already in. Only the
    /// spec's kinds count: the others, if it has made any, are the workload's own business.
    pub fn of_process(process: &ProcessHandle, spec: &Spec) -> Result<Vec<Self>> {
        let kinds = supported().filter(|kind| spec.namespace(*kind).is_some());
        let found = Self::foreign(kinds.map(|kind| Self::of(process.pid(), kind)));
        // Only while the process lives is its pid sure to have been its own.
        if process.has_exited()? {
            return Err(Error::Refused("cannot exec in a stopped container".into()));
        }
        found
    }

    fn foreign(namespaces: impl Iterator<Item = Result<Self>>) -> Result<Vec<Self>> {
        let mut all = namespaces.collect::<Result<Vec<_>>>()?;
        all.retain(|namespace| !namespace.is_callers());
        Ok(all)
    }

    /// Whether the caller is in this namespace, judged by inode.
    fn is_callers(&self) -> bool {
        match (
            self.file.metadata(),
            fs::metadata(format!("/proc/self/ns/{}", self.name)),
        ) {
            (Ok(this), Ok(own)) => (this.dev(), this.ino()) == (own.dev(), own.ino()),
            _ => false,
        }
    }

    /// Does `work` in this namespace, and comes back. For the kinds that a thread can enter alone.
    pub fn visit<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let home = format!("/proc/thread-self/ns/{}", self.name);
        let home = Self::open(self.kind, home.as_ref())?;
        self.join()?;
        let outcome = work();
        home.join().and(outcome)
    }

    /// For cleaning up in a namespace, which needs none if it has gone.
    pub fn visit_if_present(
        kind: Kind,
        path: &Path,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        // An engine unmounts the namespace and then removes the file, and /proc loses a dead process's.
        let gone = [Errno::INVAL, Errno::NOENT, Errno::SRCH];
        match Self::open(kind, path).and_then(|namespace| namespace.visit(|| Ok(work()))) {
            Err(error) if gone.iter().any(|it| error.is(*it)) => Ok(()),
            entered => entered?,
        }
    }

    /// How many user namespaces below the caller's its owner is.
    pub fn depth_of_owner(&self) -> usize {
        const OWNER: libc::Ioctl = 0xb701;
        let owner_of = |namespace: BorrowedFd<'_>| {
            // SAFETY: it takes no argument, and what it returns is a new descriptor.
            unsafe {
                let fd = libc::ioctl(namespace.as_raw_fd(), OWNER);
                (fd >= 0).then(|| OwnedFd::from_raw_fd(fd))
            }
        };
        // The kernel shows none above the caller's own.
        let owners = std::iter::successors(owner_of(self.as_fd()), |it| owner_of(it.as_fd()));
        owners.count().saturating_sub(1)
    }

    pub fn join(&self) -> Result<()> {
        move_into_link_name_space(self.file.as_fd(), Some(self.link_type))
            .with_action(|| format!("join the {} namespace", self.name))
    }
}

impl AsFd for Namespace {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// Joins all. The user namespace comes after those that only root on the host may join, and before
/// those that only root inside it may.
pub fn join_all(namespaces: &[Namespace]) -> Result<()> {
    let mut later = Vec::new();
    for namespace in namespaces {
        if namespace.kind == Kind::User {
            later.insert(0, namespace);
            continue;
        }
        match namespace.join() {
            Err(error) if error.is(Errno::PERM) => later.push(namespace),
            other => other?,
        }
    }
    later.into_iter().try_for_each(Namespace::join)
}

/// The `clone` flags for the namespaces that a spec creates.
pub fn clone_flags(spec: &Spec) -> u32 {
    let created = KINDS
        .iter()
        .filter(|(kind, ..)| spec.creates_namespace(*kind));
    created.fold(0, |flags, (kind, ..)| flags | *kind as u32)
}

/// Fills in the user and time namespaces that process `pid` has just made.
pub(crate) fn configure(pid: Pid, spec: &Spec) -> Result<()> {
    if spec.creates_namespace(Kind::User) {
        write_maps(
            pid,
            spec.linux_list(Linux::uid_mappings),
            spec.linux_list(Linux::gid_mappings),
        )?;
    }
    for (clock, offset) in spec.linux_field(Linux::time_offsets).into_iter().flatten() {
        let (seconds, nanoseconds) = (offset.secs().unwrap_or(0), offset.nanosecs().unwrap_or(0));
        fs::write(
            format!("/proc/{pid}/timens_offsets"),
            format!("{clock} {seconds} {nanoseconds}"),
        )
        .with_action(|| format!("set the time offset of {clock:?}"))?;
    }
    Ok(())
}

fn write_maps(pid: Pid, users: &[LinuxIdMapping], groups: &[LinuxIdMapping]) -> Result<()> {
    let privileged = geteuid().is_root();
    let only = |map: &[LinuxIdMapping], own: u32| matches!(map, [one] if one.size() == 1 && one.host_id() == own);
    let own_group = only(groups, getegid().as_raw());
    if !privileged && own_group {
        fs::write(format!("/proc/{pid}/setgroups"), "deny").action("deny setgroups")?;
    }
    write_map(
        pid,
        "uid",
        users,
        privileged || only(users, geteuid().as_raw()),
    )?;
    write_map(pid, "gid", groups, privileged || own_group)
}

/// Without privilege, any map but one's own id goes through the setuid helper.
fn write_map(pid: Pid, kind: &str, map: &[LinuxIdMapping], direct: bool) -> Result<()> {
    let text: String = map
        .iter()
        .map(|range| {
            format!(
                "{} {} {}\n",
                range.container_id(),
                range.host_id(),
                range.size()
            )
        })
        .collect();
    if direct {
        return fs::write(format!("/proc/{pid}/{kind}_map"), text)
            .with_action(|| format!("write the {kind} mappings"));
    }
    let helper = format!("new{kind}map");
    let output = Command::new(&helper)
        .arg(pid.to_string())
        .args(text.split_whitespace())
        .output();
    let output = output.with_action(|| format!("run {helper}"))?;
    if output.status.success() {
        return Ok(());
    }
    let reason = String::from_utf8_lossy(&output.stderr);
    Err(Error::Refused(format!(
        "{helper} failed: {}",
        reason.trim()
    )))
}

/// A user namespace with no process in it, for an id-mapped mount.
pub fn with_maps(users: &[LinuxIdMapping], groups: &[LinuxIdMapping]) -> Result<Namespace> {
    let (ours, theirs) = Channel::pair()?;
    let Some(pid) = sys::fork(Kind::User as u32).action("create a user namespace")? else {
        drop(ours);
        let _ = theirs.wait();
        sys::exit(0);
    };
    let _holder = Child::adopt(pid)?;
    write_maps(pid, users, groups)?;
    Namespace::of(pid, Kind::User)
}

/// Runs `work` in a short-lived process that has joined `namespace`, and keeps its privileges.
pub fn run_inside(
    namespace: &Namespace,
    work: impl FnOnce() -> Result<Option<OwnedFd>>,
) -> Result<Option<OwnedFd>> {
    let (ours, theirs) = Channel::pair()?;
    let Some(pid) = sys::fork(0).action("fork")? else {
        let done = Ok::<(), String>(());
        let _ = match namespace.join().and_then(|()| work()) {
            Ok(Some(fd)) => theirs.send_with(&done, fd.as_fd()),
            Ok(None) => theirs.send(&done),
            Err(error) => theirs.send(&Err::<(), _>(error.to_string())),
        };
        sys::exit(0);
    };
    drop(theirs);
    let _helper = Child::adopt(pid)?;
    match ours.receive::<Result<(), String>>()? {
        Some((outcome, fd)) => outcome.map(|()| fd).map_err(Error::Reported),
        None => Err(Error::Reported("a helper process died".into())),
    }
}
