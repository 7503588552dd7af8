//! The same work in each tier.

use anyhow::Result;

use super::start::TRUE;
use super::work::pack_repository;
use crate::figure::Figure;
use crate::figure::Unit::{Mebibytes, Milliseconds};
use crate::host::{is_emulated, repeat, sh};
use crate::memory::pss_of_each;
use crate::oci::Runtime;
use crate::race::Race;

const PLAIN: &str = "runtier plain";
const CROWD: usize = 10;
const CALLS: usize = 200_000;
const FILES: usize = 1000;

pub fn without_kvm() -> Result<Vec<Figure>> {
    let tiers = [
        ("runtier hardened", "hardened"),
        ("runtier gvisor", "gvisor"),
    ];
    measure(&tiers.map(|(name, tier)| Runtime::tier(name, tier)))
}

pub fn vm() -> Result<Vec<Figure>> {
    measure(&[Runtime::vm("runtier vm")])
}

fn measure(others: &[Runtime]) -> Result<Vec<Figure>> {
    let runtimes = [&[Runtime::tier(PLAIN, "plain")], others].concat();
    pack_repository(FILES)?;
    let (mut starts, mut jobs, mut memory) = (Race::default(), Race::default(), Vec::new());
    for runtime in &runtimes {
        starts.enter(runtime.name, runtime.container(&[TRUE]), |it| it.run());
    }
    let [starts, _] = starts.run(1, repeat(100, 5))?;
    for runtime in &runtimes {
        let crowd = (0..if is_emulated() { 3 } else { CROWD }).map(|_| runtime.idle());
        let crowd = crowd.collect::<Result<Vec<_>>>()?;
        memory.push((runtime.name.to_owned(), Ok(pss_of_each(&crowd)?)));
    }
    for runtime in &runtimes {
        jobs.enter(runtime.name, runtime.shell(|_| {}), |shell| {
            sh("sync -f .")?;
            let calls = format!("dd if=/dev/zero of=/dev/null bs=1 count={}", CALLS / 2);
            let files = "cd /var && tar xf tree.tar && rm -rf tree";
            Ok([shell.time(&calls)?, shell.time(files)?])
        });
    }
    let [calls, files] = jobs.run(1, repeat(20, 3))?;
    let time = |work: &str, samples: &[_]| Figure::new(work, Milliseconds, Some(PLAIN), samples);
    Ok(vec![
        time("Each tier: `run` of /bin/true", &starts),
        Figure::new(
            "Each tier: an idle sandbox's memory",
            Mebibytes,
            None,
            &memory,
        ),
        time(&format!("Each tier: {CALLS} system calls"), &calls),
        time(
            &format!("Each tier: untar and remove {FILES} files"),
            &files,
        ),
    ])
}
