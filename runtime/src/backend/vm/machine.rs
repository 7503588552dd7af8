//! A KVM guest in its supervisor: from its start to a checkpoint.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use runtier_container::Context;
use runtier_network::Layer;
use runtier_protocol::Request;
use runtier_vmm::Image;

use super::disk::Disk;
use super::hardware::Hardware;
use super::power::{Origin, power_on};
use super::vmm_files::VmmFiles;
use crate::backend::guest::control::{Report, Verdict, receive_descriptor};
use crate::backend::guest::supervisor::{Agent, Boot, Machine, Monitor, Running, Saving, Sockets};
use crate::host::large_files::copy_sparse;
use crate::model::Size;
use crate::model::guest_error::{Error, Result};

pub struct VmBoot {
    pub vmm_files: VmmFiles,
    pub origin: Origin,
    pub disk: Option<Disk>,
    pub size: Size,
    /// The host's sysctls, for a guest that has no container yet.
    pub settings: Option<Vec<(String, String)>>,
}

struct VmMachine {
    agent: Arc<Agent>,
    hardware: Hardware,
    disk: Option<Disk>,
}

impl Boot for VmBoot {
    const LAYER: Layer = Layer::Ethernet;

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let disk = (self.disk.iter()).flat_map(|disk| [disk.file.as_fd(), disk.quota.as_fd()]);
        let files = (self.origin.start.descriptors()).chain(self.vmm_files.descriptors());
        files.chain(disk).collect()
    }

    fn start(self, sockets: Sockets, lost: impl FnOnce(Error) + Send + 'static) -> Result<Running> {
        let disk = (self.disk.as_ref()).map(|disk| disk.file.try_clone().map(OwnedFd::from));
        let disk = disk.transpose().action("duplicate a descriptor")?;
        let (vmm, agent, hardware) =
            power_on(self.vmm_files, self.origin, sockets, disk, self.size, lost)?;
        let monitor: Box<dyn Monitor> = Box::new(vmm);
        let warnings = (self.settings).map(|values| agent.launch(Request::Settings(values)));
        let warnings = match warnings.transpose() {
            Ok(warnings) => warnings.unwrap_or_default(),
            Err(error) => return Err(monitor.explain(error)),
        };
        let machine = Box::new(VmMachine {
            agent: agent.clone(),
            hardware,
            disk: self.disk,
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
        let disk_copy = self.disk.as_ref().map(|_| next().map(File::from));
        let disk_copy = disk_copy.transpose()?;

        let size = self.hardware.size();
        let no_calls = self.agent.hold_calls();
        (saving.check_alone)()?;
        let controller = self.hardware.controller();
        let mut held = Vec::new();
        let write = || {
            controller.pause().action("pause the guest")?;
            // First, since the VMM saves the input that has reached it.
            held.push(saving.hold(0)?);
            controller.save(&image).action("save the guest")?;
            if let Some((disk, copy)) = self.disk.as_ref().zip(disk_copy.as_ref()) {
                copy_sparse(&disk.file, copy).action("save the scratch disk")?;
            }
            // While they are open, the runtime has to copy them to be sure that they stay as they are.
            drop((image, disk_copy));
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
}
