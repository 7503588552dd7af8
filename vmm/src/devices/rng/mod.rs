//! virtio-rng: random bytes from the host. It has no state.

use std::io::{self, Write};

use rustix::rand::{GetRandomFlags, getrandom};
use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use super::virtio::{Description, Device, Ring};
use crate::error::DeviceError;

/// A device may return less than was asked for, and Linux asks for 64 bytes at a time.
const MAX_REPLY: usize = 256;

pub struct Rng;

impl Device for Rng {
    fn describe(&self) -> Description {
        Description {
            name: "rng",
            id: VIRTIO_ID_RNG,
            queue_sizes: &[8],
            features: 0,
        }
    }

    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        let requests = &mut rings[0];
        while let Some(chain) = requests.pop()? {
            let head = chain.head_index();
            let mut reply = chain.writer(requests.memory())?;
            let mut bytes = [0; MAX_REPLY];
            let filled = getrandom(&mut bytes, GetRandomFlags::empty()).map_err(io::Error::from)?;
            requests.complete(head, reply.write(&bytes[..filled])?)?;
        }
        Ok(())
    }
}
