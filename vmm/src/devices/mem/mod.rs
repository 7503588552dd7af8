//! virtio-mem: the guest plugs and unplugs blocks of RAM until it has what the host asks for.

#[cfg(test)]
mod tests;

use std::io;
use std::sync::{Arc, Mutex};

use virtio_bindings::virtio_ids::VIRTIO_ID_MEM;

use super::virtio::{Description, Device, Request, Ring};
use crate::error::DeviceError;
use crate::memory::Region;

/// New memory comes online at once, and is open to the kernel's own pages: a workload may spend its
/// whole limit on those, which a movable zone would not take. Linux sizes its tables of TCP and UDP
/// sockets only at boot, so they are set for a guest that has grown.
pub const CMDLINE: &str =
    "memhp_default_state=online_kernel thash_entries=16384 uhash_entries=1024";
pub const NAME: &str = "mem";

const UNPLUGGED_INACCESSIBLE: u64 = 1 << 1;

const PLUG: u16 = 0;
const UNPLUG: u16 = 1;
const UNPLUG_ALL: u16 = 2;
const STATE: u16 = 3;

/// Each is a reply's type, three words of padding, and the state of the blocks.
type Reply = [u16; 5];
const DONE: Reply = [0; 5];
const REFUSED: Reply = [1, 0, 0, 0, 0];
const INVALID: Reply = [3, 0, 0, 0, 0];
const ALL_PLUGGED: Reply = [0; 5];
const NONE_PLUGGED: Reply = [0, 0, 0, 0, 1];
const SOME_PLUGGED: Reply = [0, 0, 0, 0, 2];

/// It shares the region with the thread that takes the host's requests.
pub struct Mem(pub Arc<Mutex<Region>>);

fn answer(region: &mut Region, kind: u16, address: u64, count: u16) -> io::Result<Reply> {
    if kind == UNPLUG_ALL {
        return region.unplug(region.usable()).map(|()| DONE);
    }
    let Some(blocks) = region.locate(address, count) else {
        return Ok(INVALID);
    };
    let plugged = region.plugged_among(&blocks);
    let (none, all) = (plugged == 0, plugged == blocks.len());
    Ok(match kind {
        PLUG if none => {
            if region.plug(blocks)? {
                DONE
            } else {
                REFUSED
            }
        }
        UNPLUG if all => region.unplug(blocks).map(|()| DONE)?,
        STATE if all => ALL_PLUGGED,
        STATE if none => NONE_PLUGGED,
        STATE => SOME_PLUGGED,
        _ => INVALID,
    })
}

impl Device for Mem {
    fn describe(&self) -> Description {
        Description {
            name: NAME,
            id: VIRTIO_ID_MEM,
            queue_sizes: &[8],
            features: UNPLUGGED_INACCESSIBLE,
        }
    }

    fn config(&self) -> Vec<u8> {
        self.0.lock().unwrap().config()
    }

    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        let requests = &mut rings[0];
        while let Some(Request {
            head,
            mut readable,
            mut writable,
        }) = requests.pop_request()?
        {
            let kind = u16::from_le_bytes(readable.take_bytes()?);
            let _padding = readable.take(6)?;
            let address = u64::from_le_bytes(readable.take_bytes()?);
            let count = u16::from_le_bytes(readable.take_bytes()?);
            let mut room = writable.take(size_of::<Reply>())?;
            let reply = answer(&mut self.0.lock().unwrap(), kind, address, count)?;
            room.put(reply.map(u16::to_le_bytes).as_flattened())?;
            requests.complete(head, size_of::<Reply>())?;
        }
        Ok(())
    }
}
