//! `runtier-vmm`. A supervisor executes it in new namespaces, in a root that has only the guest's
//! files. It gives up the rest itself, so whoever breaks it can reach only what the guest already could.

// Rust's own `main` would have each thread map a second stack, only to report an overflow of the first.
#![cfg_attr(not(test), no_main)]

mod jail;

use std::convert::Infallible;
use std::io::{stdin, stdout};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;

use anyhow::{Context as _, Result, anyhow};
use runtier_container::Context;
use runtier_container::channel::Channel;
use runtier_jail::{Greeting, Handover, Start, VERSION};
use runtier_vmm::{HostFiles, Machine, Resources, Stop};

// SAFETY: with `no_main`, nothing else has this name.
#[cfg_attr(not(test), unsafe(no_mangle))]
#[cfg_attr(test, allow(dead_code))]
extern "C" fn main() -> i32 {
    let Err(error) = serve();
    eprintln!("Error: {error:#}");
    1
}

fn serve() -> Result<Infallible> {
    // Anywhere else, it would change the mounts of a real system.
    anyhow::ensure!(
        rustix::process::getpid().is_init(),
        "runtier starts this program itself. The runtime for the vm tier is runtier-vm"
    );
    // SAFETY: these only change how later allocations are served, and install no handler.
    unsafe {
        // Each thread would otherwise map and touch an arena of its own.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::signal(libc::SIGPIPE, libc::SIG_IGN);
    }
    let supervisor = Channel::from(stdin().as_fd().try_clone_to_owned()?);
    supervisor.send_with(&Greeting::Ok(VERSION), UnixDatagram::unbound()?.as_fd())?;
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
        executions: handover.ends.executions,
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
        Start::Rehearse(image) => Machine::rehearse(image, resources),
        Start::Repeat(image, notes) => Machine::repeat(image, resources, notes),
        Start::Wake(image, suspension) => Machine::wake(image, resources, suspension),
    };
    let machine = machine.map_err(failed)?;
    rustix::stdio::dup2_stdin(&machine).action("show the supervisor the machine")?;
    runtier_vmm::confine(runtier_container::seccomp::shorten).map_err(failed)?;
    machine.run().map_err(failed)
}
