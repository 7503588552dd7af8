//! What is measured.

mod crowd;
mod gvisor;
mod policy;
mod snapshots;
mod start;
mod tiers;
mod wasm;
mod work;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::figure::{Figure, Row};
use crate::host;
use crate::peers::{firecracker, qemu};

type Measure = fn() -> Result<Vec<Figure>>;

const RUNTIMES: &[&str] = &["crun", "runc", "runsc"];
const QEMU: &[&str] = &[qemu::PROGRAM, "virtiofsd"];
const VMMS: &[&str] = &[qemu::PROGRAM, "virtiofsd", firecracker::PROGRAM];

/// Each with its peers' programs, in the order of the report.
pub const ALL: [(&str, Measure, &[&str]); 16] = [
    ("run", start::run, RUNTIMES),
    ("exec", start::exec, RUNTIMES),
    ("crowd", crowd::containers, &["crun"]),
    ("policy", policy::hardened, &[]),
    ("wasm", wasm::measure, &["crun", wasm::BARE]),
    ("gvisor", gvisor::measure, &["runsc"]),
    ("tiers", tiers::without_kvm, &["runsc"]),
    ("vm-run", start::vm_beside_runc, &["runc"]),
    ("vm-tiers", tiers::vm, &[]),
    ("vm-start", start::vm, VMMS),
    ("vm-crowd", crowd::vms, &[]),
    ("vm-snapshots", snapshots::measure, &[]),
    ("vm-files", work::files, QEMU),
    ("vm-tree", work::tree, QEMU),
    ("vm-network", work::network, QEMU),
    ("vm-policy", policy::vm, &[]),
];

/// Writes OUT/ROW.json for each row. One that fails does not stop the others.
pub fn measure(out: &Path, names: &[&str]) -> Result<()> {
    let mut failed = Vec::new();
    for name in names {
        eprintln!("==> Measuring {name}");
        match row(name) {
            Ok(row) => std::fs::write(out.join(format!("{name}.json")), serde_json::to_vec(&row)?)?,
            Err(error) => {
                eprintln!("{name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "not measured: {}", failed.join(", "));
    Ok(())
}

fn row(name: &str) -> Result<Row> {
    let found = ALL.iter().find(|row| row.0 == name);
    let (_, measure, peers) = found.context("there is no such row")?;
    let mut figures = measure()?;
    if host::is_emulated() {
        figures.iter_mut().for_each(Figure::forget_times);
    }
    let programs = ["runtier"].iter().chain(*peers).copied();
    Ok(Row {
        name: name.to_owned(),
        host: host::describe()?,
        emulated: host::is_emulated(),
        load: host::load()?,
        versions: programs.filter_map(host::version).collect(),
        figures,
    })
}
