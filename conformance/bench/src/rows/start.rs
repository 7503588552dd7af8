//! How long it takes to run /bin/true.

use anyhow::Result;
use serde_json::{Value, json};

use crate::figure::Figure;
use crate::figure::Unit::Milliseconds;
use crate::host::repeat;
use crate::oci::{Container, Runtime};
use crate::peers::{MEMORY_MIB, firecracker, qemu};
use crate::race::{Race, timed};

pub const TRUE: &str = "/bin/true";

pub fn runtimes() -> [Runtime; 5] {
    [
        Runtime::tier("runtier plain", "plain"),
        Runtime::tier("runtier hardened", "hardened"),
        Runtime::peer("crun"),
        Runtime::peer("runc"),
        // On new kernels, older releases mistake every network namespace for the host's.
        Runtime::peer("runsc").with_flags(&["--network=none"]),
    ]
}

pub fn run() -> Result<Vec<Figure>> {
    let prepare = |runtime: &Runtime| runtime.container(&[TRUE]);
    against_crun("run", prepare, |container| container.run())
}

pub fn exec() -> Result<Vec<Figure>> {
    against_crun("exec", Runtime::idle, |container| container.exec(TRUE))
}

fn against_crun(
    command: &str,
    prepare: fn(&Runtime) -> Result<Container>,
    trial: fn(&mut Container) -> Result<[f64; 2]>,
) -> Result<Vec<Figure>> {
    let mut race = Race::default();
    for runtime in runtimes() {
        race.enter(runtime.name, prepare(&runtime), trial);
    }
    let [elapsed, mut cpu] = race.run(2, repeat(200, 10))?;
    // It works in processes that are not its children.
    cpu.retain(|(name, _)| name != "runsc");
    let figure = |work: String, samples| Figure::new(&work, Milliseconds, Some("crun"), samples);
    Ok(vec![
        figure(format!("`{command}` of /bin/true"), &elapsed),
        figure(format!("`{command}`, processor time"), &cpu),
    ])
}

pub fn vm() -> Result<Vec<Figure>> {
    let mut race = Race::default();
    // The warm-up makes the templates.
    for runtime in [
        Runtime::vm("runtier vm, cold").without_templates(),
        Runtime::vm("runtier vm, template"),
        Runtime::tier("runtier vm, template, default size", "vm"),
    ] {
        let container = runtime.container(&[TRUE]);
        race.enter(runtime.name, container, |each| Ok([each.run()?[0]]));
    }
    race.enter(qemu::NAME, Ok(()), |()| Ok([timed(|| qemu::boot(None))?.0]));
    race.enter("Firecracker", firecracker::configure(), |()| {
        Ok([timed(firecracker::boot)?.0])
    });
    race.enter("Firecracker, restore", firecracker::make_snapshot(), |()| {
        Ok([timed(firecracker::restore)?.0])
    });
    let [elapsed] = race.run(1, repeat(100, 10))?;
    let work = "A VM's whole `run`; a peer's launch to init";
    let reference = Some(qemu::NAME);
    Ok(vec![Figure::new(work, Milliseconds, reference, &elapsed)])
}

/// As `docker run -m 256m`, on a host with one processor and on one with two.
pub fn vm_beside_runc() -> Result<Vec<Figure>> {
    let vm = |name, config| Runtime::tier(name, "vm").with_flags(&["--config", config]);
    let limit = |spec: &mut Value| {
        spec["linux"]["resources"]["memory"]["limit"] = json!(MEMORY_MIB << 20);
    };
    let mut race = Race::default();
    // The warm-up makes the templates.
    for runtime in [
        vm("runtier vm, one vCPU", "cpus-1.toml"),
        vm("runtier vm, two vCPUs", "cpus-2.toml"),
        Runtime::peer("runc"),
    ] {
        let container = runtime.container_with(&[TRUE], limit);
        race.enter(runtime.name, container, |each| Ok([each.run()?[0]]));
    }
    let [elapsed] = race.run(2, repeat(100, 20))?;
    let work = "`run` of /bin/true from a template, with a limit of 256 MiB";
    let figure = Figure::new(work, Milliseconds, Some("runc"), &elapsed);
    Ok(vec![figure])
}
