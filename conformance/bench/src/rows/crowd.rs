//! What many idle sandboxes cost, in memory and in the time of one more start.

use std::thread;
use std::time::Duration;

use anyhow::Result;

use super::start::{TRUE, runtimes};
use crate::figure::{Figure, Samples, Unit};
use crate::host::{repeat, setting};
use crate::memory::Footprint;
use crate::oci::{Container, Runtime};
use crate::race::Race;

/// The kernel goes on tearing a crowd down after it has been deleted.
const SETTLING: Duration = Duration::from_secs(2);

pub fn containers() -> Result<Vec<Figure>> {
    let [plain, hardened, crun, ..] = runtimes();
    let (probes, many) = ([plain, hardened, crun], setting("ALIVE", 500));
    scaling(&probes, many, (repeat(200, 10), 5), |_| Ok(()))
}

pub fn vms() -> Result<Vec<Figure>> {
    let (vm, many) = (Runtime::vm("runtier vm"), setting("ALIVE", 50));
    let first_of = |runtime: &Runtime| {
        // The one that makes the template is not typical.
        runtime.container(&[TRUE])?.run()?;
        footprints(&[runtime.idle()?])
    };
    let mut groups = vec![("runtier vm, alone".to_owned(), first_of(&vm)?)];
    let mut figures = scaling(&[vm], many, (repeat(100, 6), 1), |crowd| {
        groups.push((format!("runtier vm, each of {many}"), footprints(crowd)?));
        Ok(())
    })?;
    let memory = |work, groups: &[(String, Vec<Footprint>)], part: fn(&Footprint) -> f64| {
        let samples = |(name, all): &(String, Vec<Footprint>)| {
            (name.clone(), Ok(all.iter().map(part).collect()))
        };
        let samples: Vec<Samples> = groups.iter().map(samples).collect();
        Figure::new(work, Unit::Mebibytes, None, &samples)
    };
    let work = "Supervisor and VMM, proportional set size without guest RAM";
    figures.push(memory(work, &groups, |each| each.overhead));

    // A template's pages count as private until two guests map them.
    let large = Runtime::tier("runtier vm, default size", "vm");
    first_of(&large)?;
    let few = (0..3).map(|_| large.idle()).collect::<Result<Vec<_>>>()?;
    groups.push((format!("{}, each of 3", large.name), footprints(&few)?));
    let work = "Private memory of an idle sandbox, guest included";
    figures.push(memory(work, &groups[1..], |each| each.private));
    Ok(figures)
}

fn footprints(crowd: &[Container]) -> Result<Vec<Footprint>> {
    (crowd.iter().map(|each| Footprint::of(&each.pids()?))).collect()
}

/// Times each probe's `run` among `many` idle sandboxes of the first probe's, and among a tenth as
/// many. The machine drifts, so the crowd comes and goes in `waves`, each between two lulls.
fn scaling(
    probes: &[Runtime],
    many: usize,
    (rounds, waves): (usize, usize),
    mut inspect: impl FnMut(&[Container]) -> Result<()>,
) -> Result<Vec<Figure>> {
    let few = many.div_ceil(10);
    let sample = |all: &mut Vec<Samples>, rounds| {
        thread::sleep(SETTLING);
        let mut race = Race::default();
        for probe in probes {
            race.enter(probe.name, probe.container(&[TRUE]), |each| each.run());
        }
        race.run(1, rounds).map(|[elapsed, _]| append(all, elapsed))
    };
    let start = |count| (0..count).map(|_| probes[0].idle());

    let mut crowd: Vec<Container> = start(few).collect::<Result<_>>()?;
    let (mut among_few, mut among_many) = (Vec::new(), Vec::new());
    let rounds = rounds.div_ceil(waves);
    for _ in 0..waves {
        sample(&mut among_few, rounds.div_ceil(2))?;
        start(many - few).try_for_each(|each| each.map(|started| crowd.push(started)))?;
        sample(&mut among_many, rounds)?;
        inspect(&crowd)?;
        crowd.truncate(few);
        sample(&mut among_few, rounds / 2)?;
    }

    let figure = |((name, among_few), (_, among_many)): (Samples, Samples)| {
        let reference = format!("{name}, {few} alive");
        let samples = [
            (reference.clone(), among_few),
            (format!("{name}, {many} alive"), among_many),
        ];
        let work = "`run` in a crowd";
        Figure::new(work, Unit::Milliseconds, Some(&reference), &samples)
    };
    Ok(among_few.into_iter().zip(among_many).map(figure).collect())
}

/// A subject that has failed once has no samples.
fn append(all: &mut Vec<Samples>, more: Vec<Samples>) {
    if all.is_empty() {
        *all = more;
        return;
    }
    for ((_, so_far), (_, more)) in all.iter_mut().zip(more) {
        *so_far = (so_far.clone()).and_then(|so_far| Ok([so_far, more?].concat()));
    }
}
