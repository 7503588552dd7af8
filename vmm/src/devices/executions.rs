//! The port where the guest's kernel reports each program that it executes, as
//! `guest-kernel/share/executions.c` says. It has no state, so an image has no part for it.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::OwnedFd;

use vm_memory::{Bytes, GuestAddress, GuestMemoryError, GuestMemoryMmap};

pub const PORT: u16 = 0x6e0;
/// A pipe takes this much whole, or not at all.
const REPORT_BYTES: u16 = 4096;
const MUST_RETRY_AT: u64 = 14;

pub struct Executions {
    /// It does not block, since a vCPU must stay able to pause.
    pipe: File,
    memory: GuestMemoryMmap,
}

impl Executions {
    pub fn new(pipe: OwnedFd, memory: &GuestMemoryMmap) -> Self {
        let (pipe, memory) = (pipe.into(), memory.clone());
        Self { pipe, memory }
    }

    /// Passes on the page with this number.
    pub fn report(&self, page: u32) {
        let start = u64::from(page) * u64::from(REPORT_BYTES);
        let (from, mut pipe) = (GuestAddress(start), &self.pipe);
        match (self.memory).write_volatile_to(from, &mut pipe, REPORT_BYTES.into()) {
            Err(GuestMemoryError::IOError(error)) if error.kind() == ErrorKind::WouldBlock => {
                let _ = (self.memory).write_obj(1_u16, GuestAddress(start + MUST_RETRY_AT));
            }
            // A bad address is the guest's own loss. Without a reader there is no gateway, which the log says.
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use rustix::fs::{OFlags, fcntl_setfl};

    use super::*;

    #[test]
    fn a_report_is_passed_on_whole_or_handed_back() {
        let memory = GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 8192)]).unwrap();
        memory.write_obj(7_u32, GuestAddress(4096)).unwrap();
        let must_retry = || memory.read_obj::<u16>(GuestAddress(4096 + 14)).unwrap();
        let (mut reader, writer) = std::io::pipe().unwrap();
        fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
        let port = Executions::new(writer.into(), &memory);

        [2, u32::MAX].into_iter().for_each(|page| port.report(page));
        let taken = (0..1000).take_while(|_| {
            port.report(1);
            must_retry() == 0
        });
        let taken = taken.count();
        assert!((1..1000).contains(&taken));
        drop(port);
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).unwrap();
        assert_eq!(bytes.len(), taken * 4096);
        assert!(bytes.chunks(4096).all(|page| page[0] == 7));
    }
}
