//! Saves the RAM, whole or as its changes, and restores it. The guest and its devices must be paused.

use std::fs::File;
use std::io;
use std::ops::Range;

use rangemap::RangeSet;
use vm_memory::GuestMemory;

use super::pagemap::Kind;
use super::{Ram, file};
use crate::Error;
use crate::budget::Budget;
use crate::error::During;
use crate::extents::Extents;
use crate::image::{Reader, Writer};
use crate::notes::Changes;

/// A clone often grows at once, but a slot that is added just after the interrupt controllers waits
/// for several of the host's ticks. So it starts with room to double, within this bound.
const MAX_READY_ROOM_MIB: u64 = 2048;

impl Ram {
    /// It writes only the changes if `budget` allows that, and more has not changed. Unless the
    /// caller `keeps_base`, the file needs room for the rest too.
    pub fn save(
        &mut self,
        out: &mut Writer<'_>,
        file: &File,
        pagemap: &File,
        budget: Budget,
        keeps_base: bool,
    ) -> io::Result<Option<Changes>> {
        let boot_size = self.at_boot.iter().map(|piece| piece.size()).sum();
        let mut accessible = RangeSet::from([0..boot_size; 1]);
        if let Some(region) = &self.region {
            let region = region.lock().unwrap();
            region.save(out)?;
            let plugged = region.plugged_parts().into_iter();
            accessible.extend(plugged.map(|part| boot_size + part.start..boot_size + part.end));
        }
        let length = accessible.last().map_or(0, |last| last.end);
        file.set_len(length as u64)?;

        let own = file::pages(&self.all, Kind::Anonymous, &accessible, pagemap)?;
        let mapped = &set_of(&self.from_file) & &accessible;
        let unchanged = without(mapped.clone(), &own);
        let size = |set: &RangeSet<usize>| set.iter().map(Range::len).sum::<usize>() as u64;
        let [changes, room] = [budget.changes_mib, budget.room_mib].map(|it| u64::from(it) << 20);
        let (is_whole, all) = (
            size(&own) >= size(&unchanged).min(changes),
            &own | &unchanged,
        );
        let stored = if keeps_base && !is_whole { &own } else { &all };
        if size(stored) > room && file::has_more_data_than(room, &self.all, stored) {
            return Err(Budget::exceeded());
        }
        if is_whole {
            let written = file::write(&self.all, &all, file)?;
            let extents = self.saved.insert(Extents::covering(length, written));
            return out.put("extents", extents).map(|()| None);
        }
        let written = file::write(&self.all, &own, file)?;
        out.put("extents", &Extents::covering(length, &written | &unchanged))?;
        Ok(Some(Changes {
            base: self.from_file.clone(),
            // A page of the base that is now all zeros has changed too.
            changed: (&written | &(&own & &mapped)).into_iter().collect(),
            unchanged: unchanged.into_iter().collect(),
            length,
        }))
    }

    /// The guest is about to change it.
    pub fn forget_saved(&mut self) {
        self.saved = None;
    }

    /// Maps it from the file that it has just been saved to.
    pub fn rebase(&mut self, file: &File) -> io::Result<()> {
        let saved = self.saved.take().ok_or(io::ErrorKind::InvalidInput)?;
        let (old, new) = (set_of(&self.from_file), set_of(&saved));
        // Until this is done, a page may be mapped from either file.
        self.from_file.ranges = (&old | &new).into_iter().collect();
        let mapped = (file::map(&saved, &self.all, file).map_err(io::Error::other))
            .and_then(|()| file::unmap(&self.all, &without(old, &new)));
        if let Some(region) = &self.region {
            region.lock().unwrap().open_plugged()?;
        }
        mapped.map(|()| self.from_file = saved)
    }

    /// For RAM that has just been mapped. Of a whole `file` it reads nothing. One that has only
    /// changes is read, over their base.
    pub fn restore(
        &mut self,
        input: &mut Reader,
        file: &File,
        changes: Option<(Changes, File)>,
    ) -> Result<(), Error> {
        let plugs = self.region.as_ref().map(|_| input.get("plugs"));
        let (plugs, whole) = (plugs.transpose()?, input.get("extents")?);
        let (extents, mapped) = match &changes {
            Some((changes, base)) => (changes.base.clone(), base),
            None => (whole, file),
        };
        file::map(&extents, &self.all, mapped)?;
        self.from_file = extents;
        if let Some((region, plugs)) = self.region.as_ref().zip(plugs) {
            let mut region = region.lock().unwrap();
            region.restore(plugs)?;
            let total_mib = self.boot_mib + region.plugged_mib();
            region.make_room(total_mib.min(MAX_READY_ROOM_MIB));
        }
        let changed = changes.as_ref().map_or(&[][..], |it| &it.0.changed);
        file::read(&self.all, changed, file).during("read the guest's memory")
    }
}

pub(super) fn set_of(extents: &Extents) -> RangeSet<usize> {
    let ranges = extents.ranges.iter().filter(|range| !range.is_empty());
    ranges.cloned().collect()
}

fn without(mut set: RangeSet<usize>, other: &RangeSet<usize>) -> RangeSet<usize> {
    other.iter().for_each(|range| set.remove(range.clone()));
    set
}
