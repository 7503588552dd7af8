//! A KVM guest in its supervisor: its start, its checkpoints and its snapshots.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use runtier_container::Context;
use runtier_container::channel::send_descriptor;
use runtier_network::{Layer, Topology};
use runtier_protocol::{CONTROL_PORT, Request, receive};
use runtier_vmm::{Budget, Image};

use super::disk::Disk;
use super::hardware::Hardware;
use super::power::{Origin, power_on};
use super::runner::Storage;
use super::running::Running as RunningVmm;
use super::succession::VmSuccession;
use super::suspension::{mib_in, new_notes};
use super::vmm_files::VmmFiles;
use crate::backend::footprint::lock;
use crate::backend::guest::control::{Report, Verdict, receive_descriptor, reply};
use crate::backend::guest::supervisor::{
    Agent, Boot, Machine, Monitor, Running, Saving, Snapshots, Sockets, Succession,
};
use crate::host::large_files::copy_sparse;
use crate::model::Size;
use crate::model::guest_error::{Error, Result};

pub struct VmBoot {
    pub vmm_files: VmmFiles,
    pub origin: Origin,
    pub disk: Option<Disk>,
    pub mark: File,
    pub executions: Option<OwnedFd>,
    pub size: Size,
    /// Not if its agent is from the checkpoint of an earlier release.
    pub knows_snapshots: bool,
    /// The host's sysctls, for a guest that has no container yet.
    pub settings: Option<Vec<(String, String)>>,
}

struct VmMachine {
    agent: Arc<Agent>,
    hardware: Hardware,
    knows_snapshots: bool,
    _disk_quota: Option<File>,
}

impl Boot for VmBoot {
    const LAYER: Layer = Layer::Ethernet;

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let disk = (self.disk.iter()).flat_map(|disk| [disk.file.as_fd(), disk.quota.as_fd()]);
        let files = (self.origin.start.descriptors()).chain(self.vmm_files.descriptors());
        let own = self
            .executions
            .iter()
            .map(AsFd::as_fd)
            .chain([self.mark.as_fd()]);
        files.chain(disk).chain(own).collect()
    }

    fn start(self, sockets: Sockets, lost: impl FnOnce(Error) + Send + 'static) -> Result<Running> {
        let (disk, quota) = self.disk.map(|disk| (disk.file, disk.quota)).unzip();
        let storage = Storage {
            disk,
            mark: Some(self.mark),
            executions: self.executions,
        };
        let (vmm, agent, hardware) = power_on(
            self.vmm_files,
            self.origin,
            sockets,
            storage,
            self.size,
            lost,
        )?;
        let monitor: Box<dyn Monitor> = Box::new(vmm);
        let warnings = (self.settings).map(|values| agent.launch(Request::Settings(values)));
        let warnings = match warnings.transpose() {
            Ok(warnings) => warnings.unwrap_or_default(),
            Err(error) => return Err(monitor.explain(error)),
        };
        let machine = Box::new(VmMachine {
            agent: agent.clone(),
            hardware,
            knows_snapshots: self.knows_snapshots,
            _disk_quota: quota,
        });
        Ok(Running {
            monitor,
            agent,
            machine,
            warnings,
        })
    }
}

impl Machine for VmMachine {
    fn resize(&self, wanted: Option<Size>) -> Result<Size> {
        wanted.map_or_else(|| Ok(self.hardware.size()), |it| self.hardware.resize(it))
    }

    fn save(&self, saving: Saving<'_>) -> Result<Verdict> {
        let next = || receive_descriptor(saving.client);
        let image = Image {
            state: next()?,
            memory: next()?,
        };
        let size = self.hardware.size();
        let no_calls = self.agent.hold_calls();
        let running = self.hardware.runner().awake()?;
        let disk_copy = running.disk.as_ref().map(|_| next().map(File::from));
        let (disk_copy, controller) = (disk_copy.transpose()?, &running.controller);
        (saving.check_alone)()?;
        let mut held = Vec::new();
        let write = || {
            controller.pause().action("pause the guest")?;
            // First, since the VMM saves the input that has reached it.
            held.push(saving.hold(0)?);
            controller.save(&image).action("save the guest")?;
            save_disk(&running, disk_copy)?;
            // While they are open, the runtime has to copy them to be sure that they stay as they are.
            drop(image);
            held.extend([saving.hold(1)?, saving.hold(2)?]);
            saving.conclude(&held, &Report::Size(size))
        };
        let verdict = write();
        if let Ok(Verdict::Stop) = verdict {
            // What is in the checkpoint must not be delivered here too.
            std::mem::forget((held, no_calls));
            return verdict;
        }
        drop(held);
        let resumed = controller.resume().action("resume the guest");
        verdict.and_then(|verdict| Ok(resumed.map(|()| verdict)?))
    }

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        self.knows_snapshots.then_some(self)
    }
}

impl Snapshots for VmMachine {
    fn suspend(&self, folder: &OwnedFd, network: &Topology, traffic: Option<u64>) -> Result<()> {
        self.hardware.runner().suspend(folder, network, traffic)
    }

    fn wake(&self) -> Result<()> {
        self.hardware.runner().awake().map(drop)
    }

    fn is_suspended(&self) -> bool {
        self.hardware.runner().controller_if_running().is_none()
    }

    fn traffic(&self) -> Result<Option<u64>> {
        let controller = self.hardware.runner().controller_if_running();
        let traffic = controller.map(|it| it.traffic(CONTROL_PORT)).transpose();
        Ok(traffic.action("count the guest's traffic")?)
    }

    fn snapshot(&self, client: &UnixStream, room: u64, census: &Report) -> Result<()> {
        let (mut running, next) = (self.hardware.runner().awake()?, || {
            receive_descriptor(client)
        });
        let (state, memory, readable) = (next()?, next()?, next()?);
        let disk_copy = running.disk.as_ref().map(|_| next().map(File::from));
        let (disk_copy, notes, controller) = (
            disk_copy.transpose()?,
            new_notes()?,
            running.controller.clone(),
        );
        let write = || {
            controller.pause().action("pause the guest")?;
            let disk = running
                .disk
                .as_ref()
                .map(|it| it.metadata().map(|it| it.blocks() * 512));
            let disk = disk.transpose().action("measure the scratch disk")?;
            let budget = Budget {
                changes_mib: if running.base.is_some() { u32::MAX } else { 0 },
                room_mib: mib_in(room.saturating_sub(disk.unwrap_or(0))),
            };
            let said = controller.snapshot(&Image { state, memory }, &notes, budget);
            if said.as_ref().is_err_and(Budget::is_exceeded) {
                return Err(Error::Reported(format!(
                    "it does not fit in the {} MiB that vm.max_snapshot_mib and the disk's free space leave; delete some",
                    room >> 20
                )));
            }
            let has_only_changes = said.action("save the guest")?.changes.is_some();
            if !has_only_changes {
                // Without a base, the next snapshot only takes longer.
                running.base = controller.rebase(readable.as_fd()).ok().map(|()| readable);
            }
            save_disk(&running, disk_copy)?;
            reply(client, census)?;
            match running.base.as_ref().filter(|_| has_only_changes) {
                Some(base) => {
                    reply(client, &Report::Changes)?;
                    ([notes.as_fd(), base.as_fd()].into_iter())
                        .try_for_each(|it| send_descriptor(client, b"null", it))?;
                }
                None => reply(client, &Report::Done)?,
            }
            receive::<Verdict>(client).map_err(Error::Supervisor)
        };
        let written = write();
        let resumed = controller.resume().action("resume the guest");
        written.and(Ok(resumed?))
    }

    fn give_way(&self, client: &UnixStream) -> Result<Box<dyn Succession + '_>> {
        Ok(Box::new(VmSuccession::begin(&self.hardware, || {
            receive_descriptor(client)
        })?))
    }

    fn set_oom_score(&self, score: Option<i32>) {
        *lock(&self.hardware.runner().oom_score) = score;
    }
}

fn save_disk(running: &RunningVmm, copy: Option<File>) -> Result<()> {
    let saved = (running.disk.as_ref().zip(copy)).map(|(disk, copy)| copy_sparse(disk, &copy));
    Ok(saved.unwrap_or(Ok(())).action("save the scratch disk")?)
}
