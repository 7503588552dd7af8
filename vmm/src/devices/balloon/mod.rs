//! virtio-balloon, for free page reporting alone: what the guest frees goes back to the host.

#[cfg(test)]
mod tests;

use std::io;

use serde::{Deserialize, Serialize};
use virtio_bindings::virtio_ids::VIRTIO_ID_BALLOON;

use super::virtio::{Description, Device, Ring};
use crate::Error;
use crate::error::DeviceError;
use crate::image::{Reader, Writer};

/// Linux reports free runs of 128 KiB and up. With its default of 2 MiB it would keep whatever is
/// fragmented, and 64 MiB of each zone besides.
pub const CMDLINE: &str = "page_reporting.page_reporting_order=5";

const REPORTING: u64 = 1 << 5;
/// Inflation and deflation, which are never asked for, then reports of up to 32 runs each.
const QUEUE_SIZES: &[u16] = &[8, 8, 32];
const REPORTS: usize = 2;
const ACTUAL_OFFSET: u32 = 4;

#[derive(Default, Serialize, Deserialize)]
pub struct Balloon {
    /// The balloon's size in pages, by the driver's word.
    actual: [u8; 4],
}

impl Device for Balloon {
    fn describe(&self) -> Description {
        Description {
            name: "balloon",
            id: VIRTIO_ID_BALLOON,
            queue_sizes: QUEUE_SIZES,
            features: REPORTING,
        }
    }

    fn config(&self) -> Vec<u8> {
        let wanted = [0; 4];
        [wanted, self.actual].concat()
    }

    fn write_config(&mut self, offset: u32, data: &[u8]) {
        if let (ACTUAL_OFFSET, Ok(actual)) = (offset, data.try_into()) {
            self.actual = actual;
        }
    }

    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        for (index, ring) in rings.iter_mut().enumerate() {
            while let Some(request) = ring.pop_request()? {
                if index == REPORTS {
                    request.writable.discard()?;
                }
                ring.complete(request.head, 0)?;
            }
        }
        Ok(())
    }

    fn save(&mut self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put("balloon", self)
    }

    fn restore(&mut self, input: &mut Reader) -> Result<(), Error> {
        input.get("balloon").map(|saved| *self = saved)
    }

    fn reset(&mut self) {
        *self = Self::default();
    }
}
