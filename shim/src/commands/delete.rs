//! `delete`: removes what a shim has left. containerd calls it whenever it loses a connection, so
//! often there is nothing.

use std::path::{Path, PathBuf};

use anyhow::Result;
use containerd_shim_protos::protobuf::Message;
use runtier_container::Exit;
use runtier_runtime::{Container, StateRoot};

use crate::flags::Flags;
use crate::record::{self, Ending, Record};
use crate::socket::Socket;
use crate::{leftovers, logging, wire};

/// A container whose shim may have died.
struct Orphan {
    id: String,
    bundle: PathBuf,
    record: Record,
}

pub fn run(flags: &Flags) -> Result<()> {
    logging::start(&flags.id, flags.debug)?;
    let bundle = flags.bundle.as_deref().unwrap_or(Path::new("."));
    let socket = record::read_address(bundle).map(|address| Socket::at(&address));
    let abandoned = socket.filter(Socket::is_abandoned);

    let removed = match Orphan::find(&flags.id, bundle) {
        Ok(Some(orphan)) => orphan.remove_with_pod(abandoned.as_ref()),
        other => other.map(|_| Record::default()),
    };
    if let Some(socket) = abandoned {
        let _turn = socket.take_turn()?;
        if socket.is_abandoned() {
            socket.remove();
        }
    }
    let Record { pid, ending, .. } = removed?;
    let ending = ending.unwrap_or_else(|| Ending::now(Ending::UNKNOWN));
    wire::write_output(&ending.of_deleted(pid).write_to_bytes()?)
}

impl Orphan {
    fn find(id: &str, bundle: &Path) -> Result<Option<Self>> {
        let (id, bundle) = (id.to_owned(), bundle.to_owned());
        Ok(Record::read(&bundle)?.map(|record| Self { id, bundle, record }))
    }

    /// With version 3, containerd calls `delete` only for a pod's sandbox. With version 2 it calls
    /// it for every container at once.
    fn remove_with_pod(mut self, dead_shim: Option<&Socket>) -> Result<Record> {
        let runtime = StateRoot::new(&self.record.state_root)?;
        let mut others = dead_shim.map_or_else(Vec::new, |shim| self.others(&runtime, shim));
        // All before the first kill, since a guest takes its whole pod along.
        for orphan in others.iter_mut().chain([&mut self]) {
            orphan.settle_ending(&runtime);
        }
        for other in others {
            if let Err(error) = other.remove(&runtime) {
                log::warn!("delete container {}: {error:#}", other.id);
            }
        }
        self.remove(&runtime).map(|()| self.record)
    }

    fn others(&self, runtime: &StateRoot, shim: &Socket) -> Vec<Self> {
        let served_by_it = |bundle: &PathBuf| record::read_address(bundle) == Some(shim.address());
        let orphan = |container: &Container| {
            let bundle = leftovers::bundle_of(container).filter(served_by_it)?;
            Self::find(container.id(), &bundle).ok()?
        };
        let all = runtime.list().unwrap_or_default();
        let others = all.iter().filter(|container| container.id() != self.id);
        others.filter_map(orphan).collect()
    }

    /// One that still runs is about to be killed. For any other, only the record can tell.
    fn settle_ending(&mut self, runtime: &StateRoot) {
        let is_alive = |container: Container| {
            leftovers::belongs_to(&container, &self.bundle)
                && matches!(container.process(), Ok(Some(_)))
        };
        if runtime.load(&self.id).is_ok_and(is_alive) {
            let killed = Exit::Signal(libc::SIGKILL).status().cast_unsigned();
            self.record.ending = Some(Ending::now(killed));
            // For another `delete` of this bundle. A full disk must not keep the container alive.
            let _ = self.record.write(&self.bundle);
        } else if let Ok(Some(newer)) = Record::read(&self.bundle) {
            self.record = newer;
        }
    }

    fn remove(&self, runtime: &StateRoot) -> Result<()> {
        leftovers::remove(runtime, &self.id, &self.bundle, self.record.mounts_rootfs)
    }
}
