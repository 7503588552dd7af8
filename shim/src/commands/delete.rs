//! `delete`: removes what a shim has left. containerd calls it whenever it loses a connection, so
//! often there is nothing.

use std::path::{Path, PathBuf};

use anyhow::Result;
use containerd_shim_protos::protobuf::Message;
use runtier::{Container, Runtime};
use runtier_container::Exit;

use crate::flags::Flags;
use crate::record::{self, Ending, Record};
use crate::socket::Socket;
use crate::{leftovers, logging, wire};

pub fn run(flags: &Flags) -> Result<()> {
    logging::start(&flags.id, flags.debug)?;
    let bundle = flags.bundle.as_deref().unwrap_or(Path::new("."));
    let socket = record::read_address(bundle).map(|address| Socket::at(&address));
    let abandoned = socket.filter(Socket::is_abandoned);

    let mut record = Record::read(bundle)?;
    let mut outcome = Ok(());
    if let Some(record) = &mut record {
        let runtime = Runtime::new(&record.state_root)?;
        if let Some(socket) = &abandoned {
            remove_members(&runtime, socket, &flags.id);
        }
        outcome = remove(&runtime, &flags.id, bundle, record);
    }
    if let Some(socket) = abandoned {
        let _turn = socket.take_turn()?;
        if socket.is_abandoned() {
            socket.remove();
        }
    }
    outcome?;
    let Record { pid, ending, .. } = record.unwrap_or_default();
    let ending = ending.unwrap_or_else(|| Ending::now(Ending::UNKNOWN));
    wire::write_output(&ending.of_deleted(pid).write_to_bytes()?)
}

/// With version 3, containerd calls `delete` only for a pod's sandbox.
fn remove_members(runtime: &Runtime, socket: &Socket, sandbox: &str) {
    for container in runtime.list().unwrap_or_default() {
        let served_here = |bundle: &PathBuf| record::read_address(bundle) == Some(socket.address());
        if container.id() != sandbox
            && let Some(bundle) = leftovers::bundle_of(&container).filter(served_here)
            && let Ok(Some(mut record)) = Record::read(&bundle)
            && let Err(error) = remove(runtime, container.id(), &bundle, &mut record)
        {
            log::warn!("delete container {}: {error:#}", container.id());
        }
    }
}

fn remove(runtime: &Runtime, id: &str, bundle: &Path, record: &mut Record) -> Result<()> {
    let is_alive = |container: Container| {
        leftovers::belongs_to(&container, bundle) && matches!(container.process(), Ok(Some(_)))
    };
    if runtime.load(id).is_ok_and(is_alive) {
        let killed = Exit::Signal(libc::SIGKILL).status().cast_unsigned();
        record.ending = Some(Ending::now(killed));
        // For another `delete` of this bundle. A full disk must not keep the container alive.
        let _ = record.write(bundle);
    } else if let Ok(Some(newer)) = Record::read(bundle) {
        *record = newer;
    }
    leftovers::remove(runtime, id, bundle, record.mounts_rootfs)
}
