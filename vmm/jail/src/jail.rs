//! The steps that leave the VMM with nothing but its guest and the shared files.

use std::os::fd::OwnedFd;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError, Scope,
};
use oci_spec::runtime::{Capability, LinuxCapabilities, Process};
use runtier_container::channel::Channel;
use runtier_container::rootfs::{Root, clone_tree};
use runtier_container::{CapabilitySets, Context, Result, sys};
use runtier_jail::SHARE;
use rustix::fs::{CWD, Mode, OFlags, inotify, open};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::process::{self, DumpableBehavior, Signal, Uid};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities, set_thread_res_uid};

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

/// Instances and watches are counted by user. As root's, they would allow only 128 guests, and any
/// of those could use up the watches of the host's own services.
pub fn inotify_of(supervisor: u32) -> rustix::io::Result<OwnedFd> {
    let user = Uid::from_raw(FIRST_UNUSED_UID + supervisor);
    match set_thread_res_uid(None, user, None) {
        // The host is itself a user namespace, which has no such id.
        Ok(()) | Err(Errno::INVAL) => {}
        Err(errno) => return Err(errno),
    }
    let instance = inotify::init(inotify::CreateFlags::CLOEXEC);
    set_thread_res_uid(None, Uid::ROOT, None).and(instance)
}

pub fn part_from_supervisor(supervisor: &Channel) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL))
        .action("tie the VMM to the supervisor")?;
    // This fails if the supervisor died a moment too early for that.
    supervisor.send(&())?;
    process::setsid().action("leave the supervisor's terminal")?;
    rustix::thread::set_name(c"runtier-vmm").action("name the VMM")?;
    // A crash must not hand the guest's memory to the host's core dump handler.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).action("forbid core dumps")
}

/// Leaves the supervisor's mount namespace, and returns the share as that has it. A suspended guest's
/// files outlive their VMM, and the end of a namespace would take the covers off its mounts.
pub fn open_share() -> Result<Root> {
    let share = Root::open(SHARE.as_ref())?;
    sys::unshare(libc::CLONE_NEWNS.cast_unsigned()).action("make a mount namespace")?;
    Ok(share)
}

/// `/proc/self/fd` as a mount of its own, so that `..` does not lead to `/proc/self/mem`, and `/proc/self/pagemap`.
pub fn open_own_files(oom_score: Option<i32>) -> Result<[OwnedFd; 2]> {
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    // Any folder serves for a moment, once mounts only come from the supervisor and none go back.
    let opened = mount_change("/", MountPropagationFlags::DOWNSTREAM)
        .and_then(|()| mount("proc", SHARE, "proc", flags, c"subset=pid"))
        .inspect(|()| oom_score.into_iter().for_each(set_oom_score))
        .and_then(|()| clone_tree(CWD, format!("{SHARE}/self/fd"), false))
        .and_then(|fd| Ok([fd, open_pagemap()?]))
        .and_then(|files| unmount(SHARE, UnmountFlags::DETACH).map(|()| files));
    opened.action("open files of /proc/self")
}

fn set_oom_score(score: i32) {
    // We may not be allowed to lower it.
    let _ = std::fs::write(format!("{SHARE}/self/oom_score_adj"), score.to_string());
}

/// Opened with `CAP_SYS_ADMIN`, it would show where each page is in the host's RAM.
fn open_pagemap() -> rustix::io::Result<OwnedFd> {
    let all = capabilities(None)?;
    let mut fewer = all;
    fewer.effective.remove(CapabilitySet::SYS_ADMIN);
    set_capabilities(None, fewer)?;
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let opened = open(format!("{SHARE}/self/pagemap"), flags, Mode::empty());
    set_capabilities(None, all).and(opened)
}

pub fn drop_capabilities() -> Result<()> {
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
pub fn restrict_to(share: Root) -> Result<(), RulesetError> {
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
