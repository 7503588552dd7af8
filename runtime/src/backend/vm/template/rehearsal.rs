//! A container that a trial clone runs. Every sandbox begins much like it, so it shows which of a
//! template's pages its clones will read and write.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;

use oci_spec::runtime::{LinuxSeccomp, LinuxSeccompAction, Process, Root, Spec};
use runtier_container::{Confinement, Context, arch};
use runtier_network::Topology;
use runtier_protocol::{LOOPBACK_PORT, NewContainer, Request};
use rustix::mount::{MountFlags, mount};

use crate::admission::Role;
use crate::admission::guest::Plan;
use crate::backend::guest::control::json;
use crate::backend::guest::supervisor::{Agent, offer_streams};
use crate::model::Tier;
use crate::model::guest_error::{Error, Result};
use crate::state::read_only_bind;

const PROGRAM: &str = "true";

/// Mounts its root on `dir`, so the caller must have a mount namespace of its own.
pub fn plan(dir: &Path) -> Result<(Plan, Confinement)> {
    mount("runtier", dir, "tmpfs", MountFlags::empty(), c"size=64k").action("mount a tmpfs")?;
    let (program, mut options) = (dir.join(PROGRAM), File::options());
    (options.write(true).create_new(true).mode(0o755))
        .open(&program)
        .and_then(|mut file| file.write_all(&program_that_exits()))
        .action("write a program")?;

    let (mut spec, mut root, mut process) = (Spec::default(), Root::default(), Process::default());
    root.set_path(dir.into()).set_readonly(None);
    process.set_args(Some(vec![format!("/{PROGRAM}")]));
    spec.set_root(Some(root)).set_process(Some(process));
    // Engines bind single files, and have a seccomp profile.
    (spec.mounts_mut().get_or_insert_default()).push(read_only_bind(program, "/etc/hosts"));
    let mut profile = LinuxSeccomp::default();
    profile.set_default_action(LinuxSeccompAction::ScmpActAllow);
    (spec.linux_mut().get_or_insert_default()).set_seccomp(Some(profile));
    let plan = Plan::of(Tier::Vm, &spec, &Role::Alone, false);
    let plan = plan.map_err(|error| Error::Reported(error.to_string()))?;
    Ok((plan, Confinement::of(&spec)?))
}

pub fn perform(plan: &Plan, confinement: &Confinement, agent: &Agent) -> Result<()> {
    let (tell, events) = mpsc::channel();
    let key = agent.expect_process(move |event| drop(tell.send(event)));
    let _loopback = (agent.offers().offer(LOOPBACK_PORT)).action("offer a stream")?;
    let _streams = offer_streams(agent.offers(), key)?;
    agent.launch(Request::Network(json(&Topology::default())?))?;
    let container = NewContainer {
        id: "rehearsal".into(),
        bundle: "/".into(),
        spec: json(&plan.spec)?,
        confinement: json(confinement)?,
        sources: (0..plan.sources.len()).map(|it| it.to_string()).collect(),
        shared_memory: plan.shared_memory.clone(),
        no_new_keyring: false,
    };
    agent.launch(Request::Create(key, container))?;
    agent.call(Request::Start(key))?;
    let seconds = agent.patience_seconds();
    let ended = events.recv_timeout(Duration::from_secs(seconds));
    ended.map(drop).map_err(|_| Error::Silent(seconds))
}

/// An ELF file with one segment, which is all of it.
fn program_that_exits() -> Vec<u8> {
    let code = arch::CODE_THAT_EXITS;
    let (address, header, segment) = (0x40_0000, 64, 56);
    let size = header + segment + code.len() as u64;
    // Each is a value and its width.
    let fields = [
        (libc::ET_EXEC.into(), 2),
        (arch::ELF_MACHINE.into(), 2),
        (libc::EV_CURRENT.into(), 4),
        (address + header + segment, 8),
        (header, 8),
        (0, 8),
        (0, 4),
        (header, 2),
        (segment, 2),
        (1, 2),
        (0, 6),
        (libc::PT_LOAD.into(), 4),
        ((libc::PF_R | libc::PF_X).into(), 4),
        (0, 8),
        (address, 8),
        (address, 8),
        (size, 8),
        (size, 8),
        (4096, 8),
    ];
    let mut file = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    for (value, width) in fields {
        file.extend(&u64::to_le_bytes(value)[..width]);
    }
    file.extend(code);
    file
}
