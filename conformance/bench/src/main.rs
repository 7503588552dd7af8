//! The driver of conformance/bench/run. It measures in the folder that `lab` has laid out.

mod api;
mod figure;
mod host;
mod memory;
mod network;
mod oci;
mod peers;
mod race;
mod report;
mod rows;
mod shell;
mod stream;

use std::path::Path;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["measure", out, ref rows @ ..] => rows::measure(Path::new(out), rows),
        ["report", out] => report::print(Path::new(out)),
        ["report", out, docs] => report::publish(Path::new(out), Path::new(docs)),
        ["send", address, mib] => stream::send(stream::connect(address)?, mib.parse()?),
        ["receive", address, mib] => stream::receive(stream::connect(address)?, mib.parse()?),
        _ => bail!("conformance/bench/run runs this program"),
    }
}
