//! The VMM's own process. Whoever breaks the VMM can reach only what the guest already could.

use std::os::fd::{AsFd, OwnedFd};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};
use oci_spec::runtime::{Capability, LinuxCapabilities, Process};
use runtier_container::channel::Channel;
use runtier_container::rootfs::{Root, clone_tree};
use runtier_container::{CapabilitySets, Child, Context, sys};
use runtier_vmm::{Config, HostFiles, Image, Machine, Resources, Stop};
use rustix::fs::{CWD, inotify};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::process::{self, DumpableBehavior, Signal, Uid};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::thread::set_thread_res_uid;

use super::error::{Error, Result};
use super::host::Equipment;
use super::share::SHARE;

const NAMESPACES: i32 = libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS;
/// Account managers leave the ids from here on alone, because some programs take them for negative.
const FIRST_UNUSED_UID: u32 = 1 << 31;
/// What the file server needs to act for any of the guest's users.
const CAPABILITIES: [Capability; 5] = [
    Capability::Chown,
    Capability::DacOverride,
    Capability::Fowner,
    Capability::Fsetid,
    Capability::Setfcap,
];

/// Every descriptor that enters the jail.
pub struct Inmate {
    pub equipment: Equipment,
    pub ends: Ends,
    pub console: OwnedFd,
    pub beginning: Beginning,
}

pub enum Beginning {
    Boot(Config),
    Restore(Image),
}

impl Beginning {
    pub fn descriptors(&self) -> Vec<&OwnedFd> {
        match self {
            Self::Boot(_) => Vec::new(),
            Self::Restore(image) => vec![&image.state, &image.memory],
        }
    }
}

/// The host's ends of the guest's devices.
pub struct Ends {
    pub offers: OwnedFd,
    pub control: OwnedFd,
    pub tap: OwnedFd,
    pub disk: Option<OwnedFd>,
}

impl Inmate {
    /// `supervisor` takes an empty message at the start, and at the end the reason why the guest stopped.
    ///
    /// The caller must have one thread, and live in the root that [`super::share`] builds.
    pub fn fork(self, supervisor: Channel) -> Result<Child> {
        let user = FIRST_UNUSED_UID + process::getpid().as_raw_pid().cast_unsigned();
        let Some(pid) = sys::fork(NAMESPACES.cast_unsigned()).action("start the VMM")? else {
            let reason = match run(self, &supervisor, Uid::from_raw(user)) {
                Ok(stop) => stop.to_string(),
                Err(error) => error.to_string(),
            };
            let _ = supervisor.send(&reason);
            sys::exit(1);
        };
        Ok(Child::adopt(pid)?)
    }
}

fn run(inmate: Inmate, supervisor: &Channel, user: Uid) -> Result<Stop> {
    let Inmate {
        equipment,
        ends,
        console,
        beginning,
    } = inmate;
    let Equipment {
        kvm,
        kernel,
        initrd,
    } = equipment;
    log::set_max_level(log::LevelFilter::Off);
    let devices = [&console, &ends.offers, &ends.control, &ends.tap];
    let keep = [&kvm, &kernel.fd, &initrd.fd]
        .into_iter()
        .chain(devices)
        .chain(&ends.disk)
        .chain(beginning.descriptors());
    let keep: Vec<_> = keep.map(AsFd::as_fd).chain([supervisor.as_fd()]).collect();
    // SAFETY: this forked child never returns to the owners of the others.
    unsafe { sys::close_from(3, &keep) }.action("close descriptors")?;
    // If the VMM panics, its message joins the guest's last words.
    dup2_stdin(&console)
        .and_then(|()| dup2_stdout(&console))
        .and_then(|()| dup2_stderr(&console))
        .action("replace the standard descriptors")?;
    // First, since a change of user unties a process from its parent.
    let inotify = inotify_of(user).action("create an inotify instance")?;
    part_from_supervisor(supervisor)?;

    let proc_self_fd = open_own_descriptors()?;
    let share = Root::open(SHARE.as_ref())?;
    let resources = Resources {
        kvm,
        kernel: kernel.fd,
        initrd: initrd.fd,
        console,
        offers: ends.offers,
        files: HostFiles {
            root: share.find(".".as_ref())?,
            proc_self_fd,
            inotify,
        },
        tap: ends.tap,
        disk: ends.disk,
        control: ends.control,
    };
    let failed = |error: runtier_vmm::Error| {
        Error::Reported(match error {
            runtier_vmm::Error::Kernel(_) => format!("{}: {error}", kernel.path.display()),
            _ => format!("the VMM failed: {error}"),
        })
    };
    // First, since an image may be the work of a VMM that was broken.
    drop_capabilities()?;
    restrict_to(share).map_err(|error| Error::Reported(format!("apply Landlock: {error}")))?;
    let machine = match beginning {
        Beginning::Boot(config) => Machine::new(config, resources),
        Beginning::Restore(image) => Machine::restore(image, resources),
    };
    let machine = machine.map_err(failed)?;
    runtier_vmm::confine().map_err(failed)?;
    machine.run().map_err(failed)
}

/// Instances and watches are counted by user. As root's, they would allow only 128 guests, and any
/// of those could use up the watches of the host's own services.
fn inotify_of(user: Uid) -> rustix::io::Result<OwnedFd> {
    match set_thread_res_uid(None, user, None) {
        // The host is itself a user namespace, which has no such id.
        Ok(()) | Err(Errno::INVAL) => {}
        Err(errno) => return Err(errno),
    }
    let instance = inotify::init(inotify::CreateFlags::CLOEXEC);
    set_thread_res_uid(None, Uid::ROOT, None).and(instance)
}

fn part_from_supervisor(supervisor: &Channel) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))
        .action("tie the VMM to the supervisor")?;
    // This fails if the supervisor died a moment too early for that.
    supervisor.send(&())?;
    process::setsid().action("leave the supervisor's terminal")?;
    sys::reset_signals();
    ignore_broken_pipes();
    forget_environment();
    rustix::thread::set_name(c"runtier-vmm").action("name the VMM")?;
    // A crash must not hand the guest's memory to the host's core dump handler.
    Ok(
        process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .action("forbid core dumps")?,
    )
}

fn ignore_broken_pipes() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
}

/// The engine's environment may hold its secrets, and a fork has a copy.
fn forget_environment() {
    // SAFETY: there is one thread, and `environ` is a null-terminated list of writable C strings.
    unsafe {
        let mut entry = libc::environ;
        while !entry.is_null() && !(*entry).is_null() {
            libc::explicit_bzero((*entry).cast(), libc::strlen(*entry));
            entry = entry.add(1);
        }
        libc::clearenv();
    }
}

/// `/proc/self/fd` as a mount of its own, so that `..` does not lead to `/proc/self/mem`.
fn open_own_descriptors() -> Result<OwnedFd> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // Any folder serves for a moment, once mounts only come from the supervisor and none go back.
    let opened = mount_change("/", MountPropagationFlags::DOWNSTREAM)
        .and_then(|()| mount("proc", SHARE, "proc", flags, c"subset=pid"))
        .and_then(|()| clone_tree(CWD, format!("{SHARE}/self/fd"), false))
        .and_then(|fd| unmount(SHARE, UnmountFlags::DETACH).map(|()| fd));
    Ok(opened.action("open /proc/self/fd")?)
}

fn drop_capabilities() -> Result<()> {
    let kept = Some(CAPABILITIES.into());
    let mut sets = LinuxCapabilities::default();
    sets.set_inheritable(None).set_ambient(None);
    sets.set_bounding(kept.clone());
    sets.set_permitted(kept.clone()).set_effective(kept);
    let mut process = Process::default();
    process.set_capabilities(Some(sets));
    let sets = CapabilitySets::of(&process);
    sets.drop_bounding()?;
    sets.apply()?;
    Ok(())
}

/// Landlock, as far as the host has it.
fn restrict_to(share: Root) -> Result<(), RulesetError> {
    const NEWEST: ABI = ABI::V6;
    // Its first version forbids every move between folders, so that one counts as none.
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let Ok(ruleset) = required.handle_access(AccessFs::Refer) else {
        return Ok(());
    };
    let needless = AccessFs::Execute | AccessFs::MakeBlock | AccessFs::IoctlDev;
    ruleset
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))?
        .handle_access(AccessNet::from_all(NEWEST))?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rule(PathBeneath::new(
            share,
            AccessFs::from_all(NEWEST) & !needless,
        ))?
        .restrict_self()
        .map(drop)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_agent_asks_for_the_share_that_the_vmm_offers() {
        assert_eq!(runtier_protocol::SHARE_TAG, runtier_vmm::SHARE_TAG);
    }
}
