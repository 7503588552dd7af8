//! A WebAssembly program in the hardened tier, from the cache.

use std::process::Command;

use anyhow::Result;

use super::start::TRUE;
use crate::figure::Figure;
use crate::figure::Unit::Milliseconds;
use crate::host::{self, repeat};
use crate::oci::Runtime;
use crate::race::Race;

/// conformance/wasm/bare, which prints how long the module itself has run.
pub const BARE: &str = "bare-wasmtime";
const COMPUTE: [&str; 2] = ["compute", "600"];

pub fn measure() -> Result<Vec<Figure>> {
    let hardened = |name| Runtime::tier(name, "hardened");
    let mut race = Race::default();
    // The warm-up fills the cache.
    for (runtime, program) in [
        (hardened("runtier hardened, a module"), "/wasm/hello.wasm"),
        (
            hardened("runtier hardened, a component"),
            "/wasm/tool-component.wasm",
        ),
        (Runtime::peer("crun"), TRUE),
    ] {
        race.enter(runtime.name, runtime.container(&[program]), |each| {
            Ok([each.run()?[0]])
        });
    }
    let [start] = race.run(2, repeat(200, 10))?;

    let (mut race, ours) = (Race::default(), hardened("runtier hardened"));
    let container = ours.container(&[&["/wasm/tool.wasm"][..], &COMPUTE].concat());
    race.enter(ours.name, container, |each| Ok([each.run()?[0]]));
    race.enter("wasmtime", host::find(BARE), |program| {
        let said = host::output(
            Command::new(program)
                .args(["--time", "rootfs/wasm/tool.wasm"])
                .args(COMPUTE),
        )?;
        Ok([said.lines().last().unwrap_or_default().parse()?])
    });
    let [compute] = race.run(1, repeat(20, 3))?;
    Ok(vec![
        Figure::new(
            "`run` of WebAssembly; crun's of /bin/true",
            Milliseconds,
            Some("crun"),
            &start,
        ),
        Figure::new(
            "A module that computes",
            Milliseconds,
            Some("wasmtime"),
            &compute,
        ),
    ])
}
