//! Saving a running guest to a folder, and starting copies of it.

mod manifest;
mod restore;

use std::fs::{DirBuilder, File};
use std::os::fd::AsFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::SystemTime;

use runtier_container::Context;
use runtier_container::channel::send_descriptor;
use runtier_protocol::send;

pub use restore::Saved;

use super::control::{Client, Order, Report, Verdict};
use super::error::{Error, refuse};
use super::files::create_private;
use super::pod::Roster;
use crate::{Container, Result};
use manifest::{Manifest, Part, VERSION, remove_parts};

/// The container must not be frozen on the host. After a failure it runs on, and `dir` is as it was.
pub fn save(container: &Container, dir: &Path, verdict: Verdict, stays_frozen: bool) -> Result<()> {
    if container.sandbox_id().is_some() {
        refuse("a checkpoint of one container of a pod")?;
    }
    let roster = Roster::read(container)?;
    let opened = (DirBuilder::new().recursive(true).mode(0o700).create(dir))
        .and_then(|()| File::open(dir))
        .and_then(|dir| dir.lock().map(|()| dir));
    let folder = opened.with_action(|| format!("open the image folder {}", dir.display()))?;
    if rustix::fs::fstatfs(&folder).is_ok_and(|system| system.f_type == libc::TMPFS_MAGIC) {
        roster.allow_copy_in_memory(container)?;
    }

    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let generation = now.as_micros().try_into().unwrap_or_default();
    let client = Client::connect(container.dir(), None)?;
    let written = write(&client, dir, generation, roster, stays_frozen);
    // Even a failure may have come after the new manifest took the old one's place.
    let current = Manifest::read(dir).ok().map(|manifest| manifest.generation);
    remove_parts(dir, |other| match current {
        Some(current) => other != current,
        None => other == generation,
    });

    let verdict = if written.is_ok() {
        verdict
    } else {
        Verdict::RunOn
    };
    let _ = send(client.writer()?, &verdict);
    // Only then is the workload running again, or gone.
    let last = client.report();
    written?;
    match verdict {
        Verdict::RunOn => Ok(last.map(drop)?),
        Verdict::Stop => Ok(()),
    }
}

fn write(
    client: &Client,
    dir: &Path,
    generation: u64,
    roster: Roster,
    stays_frozen: bool,
) -> Result<()> {
    let disk = roster.bounds.disk_mib.map(|_| Part::Disk);
    let parts = [Part::State, Part::Memory].into_iter().chain(disk);
    let create = |part: Part| {
        let path = dir.join(part.name(generation));
        create_private(&path).with_action(|| format!("create {}", path.display()))
    };
    let files = parts.map(create).collect::<Result<Vec<_>, _>>()?;

    client.give(&Order::Save { stays_frozen })?;
    for file in &files {
        send_descriptor(client, b"null", file.as_fd())?;
    }
    let size = match client.report()? {
        Report::Size(size) => size,
        other => Err::<_, Error>(other.out_of_turn())?,
    };
    (files.iter().try_for_each(File::sync_all))
        .with_action(|| format!("write to {}", dir.display()))?;
    let manifest = Manifest {
        version: VERSION,
        generation,
        size,
        bounds: roster.bounds,
        layout: roster.layout,
    };
    manifest.publish(dir)
}
