//! What many idle sandboxes cost, in memory and in the time of one more start.

use anyhow::Result;

use super::start::{TRUE, runtimes};
use crate::figure::{Figure, Samples, Unit};
use crate::host::{repeat, setting};
use crate::memory::Footprint;
use crate::oci::{Container, Runtime};
use crate::race::Race;

pub fn containers() -> Result<Vec<Figure>> {
    let [plain, hardened, crun, ..] = runtimes();
    let (probes, many) = ([plain, hardened, crun], setting("ALIVE", 500));
    scaling(&probes, many, repeat(200, 10), |_| Ok(()))
}

pub fn vms() -> Result<Vec<Figure>> {
    let (vm, many) = (Runtime::vm("runtier vm"), setting("ALIVE", 50));
    let first_of = |runtime: &Runtime| {
        // The one that makes the template is not typical.
        runtime.container(&[TRUE])?.run()?;
        footprints(&[runtime.idle()?])
    };
    let mut groups = vec![("runtier vm, alone".to_owned(), first_of(&vm)?)];
    let mut figures = scaling(&[vm], many, repeat(100, 6), |crowd| {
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
/// many. Half of the latter samples come before and half after, in case the machine drifts.
fn scaling(
    probes: &[Runtime],
    many: usize,
    rounds: usize,
    inspect: impl FnOnce(&[Container]) -> Result<()>,
) -> Result<Vec<Figure>> {
    let few = many.div_ceil(10);
    let sample = |rounds| {
        let mut race = Race::default();
        for probe in probes {
            race.enter(probe.name, probe.container(&[TRUE]), |each| each.run());
        }
        race.run(1, rounds).map(|[elapsed, _]| elapsed)
    };
    let start = |count| (0..count).map(|_| probes[0].idle());

    let mut crowd: Vec<Container> = start(few).collect::<Result<_>>()?;
    let before = sample(rounds.div_ceil(2))?;
    start(many - few).try_for_each(|each| each.map(|started| crowd.push(started)))?;
    let among_many = sample(rounds)?;
    inspect(&crowd)?;
    crowd.truncate(few);
    let after = sample(rounds / 2)?;

    let figure =
        |(((name, before), (_, after)), (_, among_many)): ((Samples, Samples), Samples)| {
            let reference = format!("{name}, {few} alive");
            let among_few = before.and_then(|before| Ok([before, after?].concat()));
            let samples = [
                (reference.clone(), among_few),
                (format!("{name}, {many} alive"), among_many),
            ];
            let work = "`run` in a crowd";
            Figure::new(work, Unit::Milliseconds, Some(&reference), &samples)
        };
    let all = before.into_iter().zip(after).zip(among_many);
    Ok(all.map(figure).collect())
}
