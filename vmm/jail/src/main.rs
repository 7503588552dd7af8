//! `runtier-vmm`. A supervisor executes it in new namespaces, in a root that has only the guest's
//! files. It gives up the rest itself, so whoever breaks it can reach only what the guest already could.

mod jail;

use std::io::{stdin, stdout};
use std::os::fd::AsFd;

use anyhow::{Context as _, Result, anyhow};
use runtier_container::Context;
use runtier_container::channel::Channel;
use runtier_jail::{Greeting, Handover, Start, VERSION};
use runtier_vmm::{HostFiles, Machine, Resources, Stop};

fn main() -> Result<()> {
    // Anywhere else, it would change the mounts of a real system.
    anyhow::ensure!(
        rustix::process::getpid().is_init(),
        "runtier starts this program itself. The runtime for the vm tier is runtier-vm"
    );
    // Each thread would otherwise map and touch an arena of its own.
    // SAFETY: it only changes how later allocations are served.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let supervisor = Channel::from(stdin().as_fd().try_clone_to_owned()?);
    supervisor.send(&Greeting::Ok(VERSION))?;
    let reason = match run(&supervisor) {
        Ok(stop) => stop.to_string(),
        Err(error) => format!("{error:#}"),
    };
    let _ = supervisor.send(&reason);
    runtier_container::sys::exit(1)
}

fn run(supervisor: &Channel) -> Result<Stop> {
    let handover = Handover::receive(supervisor)?;
    // First, since a change of user unties a process from its parent.
    let inotify = jail::inotify_of(handover.supervisor).action("create an inotify instance")?;
    jail::part_from_supervisor(supervisor)?;

    let share = jail::open_share()?;
    let [proc_self_fd, pagemap] = jail::open_own_files(handover.oom_score)?;
    let resources = Resources {
        kvm: handover.kvm,
        kernel: handover.kernel,
        initrd: handover.initrd,
        console: stdout().as_fd().try_clone_to_owned()?,
        offers: handover.ends.offers,
        files: HostFiles {
            root: share.find(".".as_ref())?,
            proc_self_fd,
            inotify,
        },
        tap: handover.ends.tap,
        disk: handover.ends.disk,
        control: handover.ends.control,
        pagemap,
    };
    let failed = |error: runtier_vmm::Error| match error {
        runtier_vmm::Error::Kernel(_) => anyhow!("{}: {error}", handover.kernel_path.display()),
        _ => anyhow!("the VMM failed: {error}"),
    };
    // First, since an image may be the work of a VMM that was broken.
    jail::drop_capabilities()?;
    jail::restrict_to(share).context("apply Landlock")?;
    let machine = match handover.start {
        Start::Boot(config) => Machine::new(config, resources),
        Start::Restore(image) => Machine::restore(image, resources),
        Start::Wake(image, suspension) => Machine::wake(image, resources, suspension),
    };
    let machine = machine.map_err(failed)?;
    runtier_vmm::confine().map_err(failed)?;
    machine.run().map_err(failed)
}
