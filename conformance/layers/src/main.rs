//! usage: runtier-layers ROOT...
//!
//! Each ROOT is a crate's first file, given from the top of the checkout. It fails on an import cycle
//! in any of them, and on an import that goes up a layer of the runtime.

mod modules;
mod rules;

use std::process::ExitCode;

use anyhow::Result;

use modules::Crate;

const RUNTIME: &str = "runtime/src/lib.rs";
/// docs/internals/architecture.md says what each holds. A module belongs to the first entry that it is in.
const LAYERS: &[&[&str]] = &[
    &["lifecycle"],
    &["backend::namespaces", "backend::gvisor", "backend::vm"],
    &["backend::guest"],
    &["backend"],
    &["admission"],
    &["hardened", "egress", "wasm"],
    &["host_rules", "image"],
    &["state"],
    &["host"],
    &["model"],
];
const LINKER_SCRIPT: &str = "cli/code-order.ld";
/// The crates whose modules it names.
const ORDERED: [(&str, &str); 2] = [
    (RUNTIME, "runtier_runtime"),
    ("runtime/container/src/lib.rs", "runtier_container"),
];

fn main() -> Result<ExitCode> {
    let script = std::fs::read_to_string(LINKER_SCRIPT)?;
    let mut status = ExitCode::SUCCESS;
    for root in std::env::args().skip(1) {
        let all = Crate::read(root.as_ref())?;
        let mut faults = rules::cycles(&all);
        if root == RUNTIME {
            faults.extend(rules::upward_imports(&all, LAYERS));
        }
        for (_, name) in ORDERED.iter().filter(|(own, _)| *own == root) {
            faults.extend(rules::stale_patterns(&all, name, &script));
        }
        for fault in faults {
            eprintln!("{root}: {fault}");
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
