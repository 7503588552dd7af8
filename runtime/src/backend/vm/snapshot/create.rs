//! Saves a running sandbox under a name.
//!
//! The workload is paused only for what has changed: its files are copied beforehand, and the memory
//! that it has from an earlier image afterwards.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use runtier_changes::{Capture, Index, copy_range, data_ranges};
use runtier_container::Context;
use runtier_protocol::send;
use runtier_vmm::Notes;

use super::pod::{Member, Pod, has_changed};
use super::root::Root;
use crate::backend::guest::control::{Census, Client, Order, Report, Verdict};
use crate::backend::vm::resize;
use crate::egress;
use crate::host::large_files::{LentFolder, ReadOnlyFolder};
use crate::model::{Architecture, Config, Error, Result};
use crate::state::Container;
use crate::state::snapshots::{
    Draft, Manifest, Part, SavedContainer, Shape, Store, VERSION, tenant_for,
};

/// What the supervisor and the roots gave during the pause.
struct Taken {
    census: Census,
    indexes: Vec<Option<Index>>,
    /// The VMM's notes and the base, if the memory file has only the changes.
    changes: Option<[File; 2]>,
}

/// The caller holds the sandbox's lock. After a failure the sandbox runs on, and nothing is left.
pub fn create(sandbox: &Container, name: &str, config: &Config) -> Result<()> {
    let store = Store::of(config);
    let (tenant, policy) = (
        tenant_for(sandbox.spec(), config)?,
        egress::saved_policy(sandbox)?,
    );
    let draft = store.draft(&tenant, name)?;
    if draft.is_in_memory() {
        resize::make_room_for_a_copy(sandbox)?;
    }
    let pod = Pod::of(sandbox)?;
    let roots = pod.members.iter().map(|it| Root::of(&it.container));
    let roots = roots.collect::<Result<Vec<_>>>()?;
    let layers = roots.iter().map(Root::layers).collect::<Result<Vec<_>>>()?;
    let census =
        write(sandbox, &pod, &roots, &layers, &draft).map_err(|error| draft.explain(error))?;

    let each = (pod.members.iter().zip(census.containers)).zip(roots.iter().zip(layers));
    let containers = each.map(|((member, resident), (root, layers))| SavedContainer {
        id: resident.id,
        shape: Shape::of(member.container.spec()),
        layout: member.layout.clone(),
        key: resident.key.0,
        entries: resident.entries,
        layers,
        root: root.inode,
    });
    draft.publish(Manifest {
        version: VERSION,
        architecture: Architecture::own(),
        name: name.into(),
        tenant,
        created: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
        size: census.size,
        bounds: pod.roster.bounds.expect("a guest under KVM has them"),
        counters: census.counters,
        policy,
        containers: containers.collect(),
        other_members: pod.roster.names,
        checksums: Default::default(),
    })
}

fn write(
    sandbox: &Container,
    pod: &Pod,
    roots: &[Root],
    layers: &[Option<Vec<String>>],
    draft: &Draft<'_>,
) -> Result<Census> {
    const ACTION: &str = "write it";
    let mut room = draft.room()?;
    let data = (roots.iter().enumerate()).map(|(place, root)| {
        (!root.is_read_only)
            .then(|| draft.create(Part::Data(place)))
            .transpose()
    });
    let data = data.collect::<io::Result<Vec<_>>>().action(ACTION)?;
    let mut captures = Vec::new();
    for (((member, root), data), layers) in pod.members.iter().zip(roots).zip(&data).zip(layers) {
        // Of a read-only overlay, the layers say all.
        let is_wanted = data.is_some() || layers.is_none();
        let capture =
            is_wanted.then(|| Capture::begin(&root.tree, data.as_ref(), created(member), room));
        let capture = capture.transpose().action("save the root")?;
        room -= capture.as_ref().map_or(0, Capture::size);
        captures.push(capture);
    }

    let mut folder = LentFolder::open(draft.dir()).action(ACTION)?;
    let lent = lend(&mut folder, draft, pod.roster.disk_mib().is_some()).action(ACTION)?;
    let memory = File::from(lent[1].try_clone().action("duplicate a descriptor")?);
    let client = Client::connect(sandbox.dir(), None)?;
    client.give(&Order::Snapshot {
        room: room.min(draft.free_space()),
    })?;
    let taken = take(&client, lent, pod, captures, room);
    let _ = send(client.writer()?, &Verdict::RunOn);
    // After this report the workload is running again.
    let resumed = client.report();
    let Taken {
        census,
        indexes,
        changes,
    } = taken?;
    resumed?;

    let finish = || {
        changes.map_or(Ok(()), |[notes, base]| fill_in(&memory, &notes, &base))?;
        drop(memory);
        for (place, index) in indexes.iter().enumerate() {
            (index.iter()).try_for_each(|it| it.write(&draft.create(Part::Files(place))?))?;
        }
        folder.take_back()
    };
    finish().action(ACTION)?;
    Ok(census)
}

fn created(member: &Member) -> SystemTime {
    humantime::parse_rfc3339(&member.container.record.created).unwrap_or(SystemTime::UNIX_EPOCH)
}

/// In the order of [`Order::Snapshot`].
fn lend(
    folder: &mut LentFolder<'_>,
    draft: &Draft<'_>,
    has_disk: bool,
) -> io::Result<Vec<OwnedFd>> {
    let mut create = |part: Part| folder.create(part.name())?.try_clone();
    let (state, memory) = (create(Part::State)?, create(Part::Memory)?);
    let readable = ReadOnlyFolder::open(draft.dir())?.file(&Part::Memory.name())?;
    let disk = has_disk.then(|| create(Part::Disk)).transpose()?;
    Ok([state, memory, readable]
        .into_iter()
        .chain(disk)
        .map(OwnedFd::from)
        .collect())
}

/// The guest is paused from the first report on.
fn take(
    client: &Client,
    lent: Vec<OwnedFd>,
    pod: &Pod,
    captures: Vec<Option<Capture<'_>>>,
    mut room: u64,
) -> Result<Taken> {
    client.send_descriptors(lent.iter().map(AsFd::as_fd))?;
    drop(lent);
    let census = client.report()?.into_census()?;
    let changes = match client.report()? {
        Report::Changes => Some([client.descriptor()?.into(), client.descriptor()?.into()]),
        _ => None,
    };
    if !(census.containers.iter().map(|it| it.key)).eq(pod
        .census
        .containers
        .iter()
        .map(|it| it.key))
    {
        return Err(has_changed());
    }
    let mut finish = |capture: Capture<'_>| {
        let own = room + capture.size();
        let (index, size) = capture.finish(own)?;
        room = own - size;
        io::Result::Ok(index)
    };
    let indexes = captures
        .into_iter()
        .map(|it| it.map(&mut finish).transpose());
    let indexes = indexes
        .collect::<io::Result<_>>()
        .action("save the root")
        .map_err(Error::from)?;
    Ok(Taken {
        census,
        indexes,
        changes,
    })
}

/// Copies what has not changed. A broken VMM can only spoil its own snapshot.
fn fill_in(memory: &File, notes: &File, base: &File) -> io::Result<()> {
    let changes = Notes::read(notes)?
        .changes
        .ok_or(io::ErrorKind::InvalidData)?;
    let data = data_ranges(base, 0..base.metadata()?.size())?;
    for unchanged in changes.unchanged() {
        let (start, end) = (unchanged.start as u64, unchanged.end as u64);
        let later = &data[data.partition_point(|it| it.end <= start)..];
        for range in later.iter().take_while(|it| it.start < end) {
            let from = range.start.max(start);
            copy_range(base, from..range.end.min(end), memory, from)?;
        }
    }
    Ok(())
}
