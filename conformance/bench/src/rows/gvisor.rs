//! The gvisor tier beside runsc by itself, each with a veth pair as from an engine.

use anyhow::Result;

use super::start::TRUE;
use crate::figure::Figure;
use crate::figure::Unit::{Mebibytes, Milliseconds};
use crate::host::{repeat, setting, sh};
use crate::memory::pss_of_each;
use crate::network::{self, join, transfers};
use crate::oci::{Container, Runtime};
use crate::race::Race;

const BARE: &str = "runsc";
const CROWD: u8 = 10;

/// runsc takes a namespace that has a certain sysctl for the host's, and new kernels have it in all.
fn plug(runtime: &Runtime, number: u8) -> Result<String> {
    let host = network::plug(number)?;
    if runtime.name == BARE {
        let hide = "mount -t tmpfs tmpfs /proc/sys/net/core";
        sh(&format!("nsenter --net=/run/netns/guest{number} {hide}"))?;
    }
    Ok(host)
}

pub fn measure() -> Result<Vec<Figure>> {
    let runtimes = [
        Runtime::tier("runtier gvisor", "gvisor"),
        Runtime::peer(BARE),
    ];
    let mib = setting("TRANSFER", 256);
    let (mut runs, mut execs, mut streams) = (Race::default(), Race::default(), Race::default());
    let mut memory = Vec::new();
    for (runtime, first) in runtimes.iter().zip([0, 100]) {
        let container = runtime.container_with(&[TRUE], join(first));
        // runsc takes the addresses away, so each run needs a new namespace.
        runs.enter(runtime.name, container, move |it| {
            plug(runtime, first).and_then(|_| it.run())
        });
    }
    let [runs, _] = runs.run(2, repeat(100, 5))?;
    let idle = |runtime: &Runtime, network: u8| {
        plug(runtime, network).and_then(|_| runtime.idle_with(join(network)))
    };
    for (runtime, first) in runtimes.iter().zip([0, 100]) {
        execs.enter(runtime.name, idle(runtime, first), |it| it.exec(TRUE));
    }
    let [execs, _] = execs.run(2, repeat(100, 5))?;
    for runtime in &runtimes {
        let crowd: Result<Vec<Container>> = (0..CROWD).map(|it| idle(runtime, it)).collect();
        memory.push((runtime.name.to_owned(), Ok(pss_of_each(&crowd?)?)));
    }
    for (runtime, network) in runtimes.iter().zip([0, 100]) {
        let host = plug(runtime, network)?;
        streams.enter(runtime.name, runtime.shell(join(network)), move |shell| {
            transfers(shell, &host, mib)
        });
    }
    let [sent, received] = streams.run(1, repeat(10, 3))?;
    let figure = |work: &str, unit, samples: &[_]| Figure::new(work, unit, Some(BARE), samples);
    Ok(vec![
        figure("`run` under gVisor, with a network", Milliseconds, &runs),
        figure("`exec` under gVisor", Milliseconds, &execs),
        figure(
            &format!("Memory of each of {CROWD} idle sandboxes"),
            Mebibytes,
            &memory,
        ),
        figure(
            &format!("TCP, {mib} MiB out of gVisor"),
            Milliseconds,
            &sent,
        ),
        figure(
            &format!("TCP, {mib} MiB into gVisor"),
            Milliseconds,
            &received,
        ),
    ])
}
