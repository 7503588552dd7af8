//! Saving a running guest to a folder, and starting copies of it.

mod attempt;
mod restore;

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use runtier_container::Context;
use runtier_protocol::send;
use runtier_vmm::checksum;
use rustix::fs::fstatfs;

pub use attempt::sweep;
pub use restore::Opened;

use super::control::{Client, Order, Report, Verdict};
use super::freezer;
use super::kind::GuestKind;
use crate::egress;
use crate::host::large_files::LentFolder;
use crate::model::guest_error::{Error, refuse};
use crate::model::{Architecture, Result};
use crate::state::manifest::{Manifest, Part, VERSION, remove_parts};
use crate::state::{Container, Roster};

const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// The container runs on after a failure, and `dir` is as it was.
pub fn save(
    kind: &impl GuestKind,
    container: &Container,
    dir: &Path,
    verdict: Verdict,
) -> Result<()> {
    if container.sandbox_id().is_some() {
        refuse(container.tier(), "a checkpoint of one container of a pod")?;
    }
    sweep(container);
    let roster = Roster::read(container)?;
    let opened = (DirBuilder::new().recursive(true).mode(0o700).create(dir))
        .and_then(|()| File::open(dir))
        .and_then(|dir| dir.lock().map(|()| dir));
    let folder = opened.with_action(|| format!("open the image folder {}", dir.display()))?;
    let in_memory = fstatfs(&folder).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC);

    // Engines pause a container first. The VMM has to run, so the guest's freezer takes over.
    let cgroup = container.cgroup();
    let was_paused = cgroup.is_frozen();
    if was_paused {
        cgroup.thaw()?;
    }
    let saved = (was_paused
        .then(|| freezer::freeze_in_guest(container))
        .transpose())
    .and_then(|_| in_memory.then(|| kind.make_room(container)).transpose())
    .and_then(|_| converse(kind, container, dir, roster, verdict));
    match (&saved, verdict, container.process()?) {
        (Ok(()), Verdict::Stop, Some(supervisor)) => drop(supervisor.exits_within(EXIT_LIMIT)?),
        (.., Some(_)) if was_paused => cgroup.freeze()?,
        _ => {}
    }
    saved
}

fn converse(
    kind: &impl GuestKind,
    container: &Container,
    dir: &Path,
    roster: Roster,
    verdict: Verdict,
) -> Result<()> {
    let stays_frozen = freezer::is_frozen_in_guest(container);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let generation = now.as_micros().try_into().unwrap_or_default();
    let policy = egress::saved_policy(container)?;
    let client = Client::connect(container.dir(), None)?;
    attempt::record(container, dir, generation)?;
    let manifest = Manifest {
        version: VERSION,
        architecture: Architecture::own(),
        tier: container.tier(),
        generation,
        size: None,
        bounds: roster.bounds,
        layout: roster.layout.clone(),
        policy,
        knows_snapshots: roster.knows_snapshots,
        checksums: BTreeMap::new(),
    };
    let written = write(kind, &client, dir, manifest, &roster, stays_frozen);
    if written.is_ok() {
        remove_parts(dir, |other| other != generation);
    }
    sweep(container);

    let verdict = if written.is_ok() {
        verdict
    } else {
        Verdict::RunOn
    };
    let _ = send(client.writer()?, &verdict);
    // After this report the workload is running again.
    let resumed = matches!(verdict, Verdict::RunOn).then(|| client.report());
    written.and(resumed.transpose().map(drop).map_err(Into::into))
}

/// Completes the manifest, and publishes it.
fn write(
    kind: &impl GuestKind,
    client: &Client,
    dir: &Path,
    mut manifest: Manifest,
    roster: &Roster,
    stays_frozen: bool,
) -> Result<()> {
    let (generation, action) = (manifest.generation, || {
        format!("write to {}", dir.display())
    });
    let mut folder = LentFolder::open(dir).with_action(|| format!("open {}", dir.display()))?;
    let lent = kind.lend(&mut folder, roster, generation);
    let lent = lent.with_action(action)?;

    client.give(&Order::Save { stays_frozen })?;
    client.send_descriptors(lent.iter().map(AsFd::as_fd))?;
    drop(lent);
    let mut unsent = BTreeMap::<_, Vec<_>>::new();
    manifest.size = loop {
        match client.report()? {
            Report::Unsent(stream @ ..3, bytes) => {
                let part = Part::STREAMS[usize::from(stream)];
                unsent.entry(part).or_default().extend(bytes);
            }
            Report::Size(size) => break Some(size),
            Report::Done => break None,
            other => Err::<_, Error>(other.out_of_turn())?,
        }
    };
    let finish = || {
        let mut parts = kind.collect(&mut folder, roster, generation)?;
        for (part, bytes) in unsent {
            folder.create(part.name(generation))?.write_all(&bytes)?;
            parts.push(part);
        }
        folder.take_back()?;
        let sum = |part: Part| {
            Ok((
                part,
                checksum(File::open(dir.join(part.name(generation)))?)?,
            ))
        };
        let without_own = parts.into_iter().filter(|part| *part != Part::State);
        without_own.map(sum).collect::<io::Result<_>>()
    };
    manifest.checksums = finish().with_action(action)?;
    manifest.publish(dir)
}
