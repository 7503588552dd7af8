//! What sleeping, snapshots and forks cost.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::figure::{Figure, Samples, Unit};
use crate::host::{self, repeat, setting};
use crate::memory::{Footprint, without_page_cache};
use crate::oci::{Container, Runtime};
use crate::race::{Race, timed};
use crate::shell::Shell;

const SETTLING: Duration = Duration::from_secs(2);
const BETWEEN_QUESTIONS: Duration = Duration::from_millis(10);

pub fn measure() -> Result<Vec<Figure>> {
    Ok(vec![waking()?, pauses()?, memory()?])
}

/// With room for `mib` in /dev/shm. All have one root, which forks can share only if it is read-only.
fn holding(mib: usize) -> impl Fn(&mut Value) {
    move |spec| {
        spec["root"]["readonly"] = json!(true);
        spec["annotations"]["io.runtier.vm.memory"] = json!((mib + 128).to_string());
        let mut mounts = spec["mounts"].as_array_mut().into_iter().flatten();
        if let Some(shared) = mounts.find(|it| it["destination"] == "/dev/shm") {
            shared["options"] = json!([format!("size={}m", mib + 8)]);
        }
    }
}

/// Zeros would not be saved.
fn write(mib: usize) -> String {
    format!(
        "head -c 1048576 /dev/urandom >/dev/shm/part && for i in $(seq {mib}); do cat /dev/shm/part; done 1<>/dev/shm/held"
    )
}

fn filled(mib: usize) -> Result<(Container, Shell)> {
    let container = Runtime::vm("runtier vm").container_with(&["/bin/sh"], holding(mib))?;
    let mut shell = Shell::spawn(container.run_command(&[]), ())?;
    shell.time(&write(mib))?;
    Ok((container, shell))
}

fn suspend(container: &Container) -> Result<()> {
    host::output(&mut container.command(&["suspend", &container.id])).map(drop)
}

fn delete_snapshot(container: &Container, name: &str) -> Result<()> {
    host::output(&mut container.command(&["snapshot", "delete", name])).map(drop)
}

fn waking() -> Result<Figure> {
    const START: &str = "runtier vm, start from a template";
    let first_line = |command| {
        let (elapsed, shell) = timed(|| Shell::spawn(command, ())?.booted())?;
        shell.finish().map(|()| [elapsed])
    };
    let (vm, mut race) = (Runtime::vm("runtier vm"), Race::default());
    race.enter(START, vm.container(&Shell::GREETING), |each| {
        first_line(each.run_command(&[]))
    });
    for mib in [1, 200] {
        let name = format!("runtier vm, waking with {mib} MiB");
        race.enter(&name, filled(mib), move |(each, _)| {
            suspend(each)?;
            first_line(each.command(&[&["exec", &each.id][..], &Shell::GREETING].concat()))
        });
    }
    let [elapsed] = race.run(1, repeat(100, 10))?;
    let work = "Until a new process's first output";
    Ok(Figure::new(work, Unit::Milliseconds, Some(START), &elapsed))
}

/// The longest that the shell takes to answer while it is being saved.
fn pause(container: &Container, shell: &mut Shell, name: &str) -> Result<f64> {
    let mut saving = container
        .command(&["snapshot", "create", &container.id, name])
        .spawn()?;
    let mut longest = 0.0_f64;
    loop {
        longest = longest.max(shell.time("true")?);
        if let Some(status) = saving.try_wait()? {
            ensure!(status.success(), "snapshot create: {status}");
            return Ok(longest);
        }
        sleep(BETWEEN_QUESTIONS);
    }
}

fn pauses() -> Result<Figure> {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for _ in 0..repeat(10, 3) {
        let (container, mut shell) = filled(512)?;
        first.push(pause(&container, &mut shell, "first")?);
        shell.time(&write(8))?;
        second.push(pause(&container, &mut shell, "second")?);
        (["first", "second"].iter()).try_for_each(|it| delete_snapshot(&container, it))?;
    }
    let reference = "runtier vm, first snapshot";
    let samples = [
        (reference.into(), Ok(first)),
        ("runtier vm, second, 8 MiB changed".into(), Ok(second)),
    ];
    let work = "The pause of a workload with 512 MiB";
    Ok(Figure::new(
        work,
        Unit::Milliseconds,
        Some(reference),
        &samples,
    ))
}

fn memory() -> Result<Figure> {
    let (original, mut shell) = filled(200)?;
    // A fork's input is empty, which would end the shell.
    shell.time("trap 'sleep 1000000' EXIT")?;
    let count = setting("ALIVE", 20);
    host::output(&mut original.command(&["snapshot", "create", &original.id, "base"]))?;
    let fork = |_| {
        Runtime::vm("runtier vm").idle_with(|spec| {
            holding(200)(spec);
            spec["annotations"]["io.runtier.snapshot"] = json!("base");
        })
    };
    let forks = (0..count).map(fork).collect::<Result<Vec<_>>>()?;
    sleep(SETTLING);
    let private = forks
        .iter()
        .map(|it| Ok(Footprint::of(&it.pids()?)?.private));
    let private = private.collect::<Result<Vec<_>>>()?;
    drop(forks);
    delete_snapshot(&original, "base")?;

    let (sleeper, _shell) = filled(200)?;
    suspend(&sleeper)?;
    sleep(SETTLING);
    let asleep = without_page_cache(&sleeper).map(|mib| vec![mib]);
    let samples: [Samples; 2] = [
        (
            "runtier vm, suspended".into(),
            asleep.map_err(|error| format!("{error:#}")),
        ),
        (
            format!("runtier vm, each of {count} idle forks"),
            Ok(private),
        ),
    ];
    let work = "Own memory of a sandbox that holds 200 MiB";
    Ok(Figure::new(work, Unit::Mebibytes, None, &samples))
}
