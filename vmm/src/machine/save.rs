//! Saves a paused machine. It can carry on afterwards, even after a failure.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::SystemTime;

use super::Machine;
use super::restore::Sizes;
use crate::arch;
use crate::budget::Budget;
use crate::control::Plan;
use crate::image::{Image, Writer};
use crate::notes::Notes;

impl Machine {
    pub(super) fn save(&mut self, image: Image, plan: Option<Plan>) -> io::Result<()> {
        let (state, memory) = (File::from(image.state), File::from(image.memory));
        for file in [&state, &memory] {
            let metadata = file.metadata()?;
            if !metadata.is_file() || metadata.len() > 0 {
                return Err(io::Error::other("an image needs two empty regular files"));
            }
        }
        // A limit on the size of files is then an error like any other, and not the guest's end.
        // SAFETY: no handler is installed.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
        let mut notes = Notes {
            time: Some(SystemTime::now()),
            // First, since saving may read more.
            read: self.ram.read_pages(&self.pagemap)?,
            ..Notes::default()
        };
        let snapshot = self
            .vcpus
            .inspect(|vcpus| arch::Snapshot::take(&self.platform, vcpus, &self.processor))?;
        let sizes = Sizes {
            boot_mib: self.ram.boot_mib(),
            max_mib: self.ram.max_mib(),
            present_vcpus: self.vcpus.present(),
            possible_vcpus: self.vcpus.possible(),
        };
        let mut out = Writer::new(&state);
        out.kept = (plan.as_ref().is_some_and(|it| it.suspends)).then_some(&mut notes.kept);
        self.processor.save(&mut out)?;
        out.put("sizes", &sizes)?;
        let budget = plan.as_ref().map_or(Budget::WHOLE, |it| it.budget);
        let suspends = out.kept.is_some();
        out.has_roots = plan.is_some();
        notes.changes = (self.ram).save(&mut out, &memory, &self.pagemap, budget, suspends)?;
        snapshot.save(&mut out)?;
        self.bus.save(&mut out, &self.ram.all)?;
        out.finish()?;
        plan.map_or(Ok(()), |plan| notes.write(&plan.notes.into()))
    }

    pub(super) fn give_way(&mut self, file: OwnedFd) -> io::Result<()> {
        let mut notes = Notes::default();
        self.has_given_way = true;
        (self.bus).each_device(|device| device.give_way(&mut notes.kept))?;
        notes.write(&file.into())
    }
}
