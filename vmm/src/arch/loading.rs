//! The part of loading Linux that is the same on every architecture.

use std::fs::File;
use std::io::{self, Seek};

use rustix::rand::{GetRandomFlags, getrandom};
use vm_memory::{Bytes, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion};

use crate::Error;
use crate::error::During;

const CMDLINE_CAPACITY: usize = 2048;
const PAGE_MASK: u64 = 0xfff;
/// The loader does not count what takes no room in the file, such as `.bss`.
const ROOM_AFTER_KERNEL: u64 = 8 << 20;

/// What a new guest boots.
pub struct Linux {
    pub kernel: File,
    pub initrd: File,
    pub cmdline: String,
    /// All that it may ever have.
    pub vcpus: u8,
    /// How many of the virtio slots are in use.
    pub devices: usize,
}

/// Loads it at the top of the first piece of RAM, and returns its address and size.
pub fn load_initrd(
    memory: &GuestMemoryMmap,
    mut initrd: File,
    kernel_end: u64,
) -> Result<(u32, u32), Error> {
    let size = initrd
        .seek(io::SeekFrom::End(0))
        .during("read the guest's initrd")?;
    let top = memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let address = top.saturating_sub(size) & !PAGE_MASK;
    if address < kernel_end.saturating_add(ROOM_AFTER_KERNEL) {
        return Err(Error::InitrdTooLarge(size));
    }
    let size = below_4_gib(size);
    initrd.rewind().during("read the guest's initrd")?;
    memory
        .read_exact_volatile_from(GuestAddress(address), &mut initrd, size as usize)
        .map_err(io::Error::other)
        .during("read the guest's initrd")?;
    Ok((below_4_gib(address), size))
}

pub fn below_4_gib(value: u64) -> u32 {
    u32::try_from(value).expect("the first piece of RAM ends below 4 GiB")
}

pub fn terminated(cmdline: &str) -> Result<Vec<u8>, Error> {
    let printable = cmdline
        .bytes()
        .all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if !printable || cmdline.len() >= CMDLINE_CAPACITY {
        return Err(Error::Cmdline);
    }
    Ok([cmdline.trim_end().as_bytes(), &[0]].concat())
}

/// It has the kernel's generator ready before its first use.
pub fn random_seed() -> Result<[u8; 32], Error> {
    let mut seed = [0; 32];
    // A request this small is never cut short.
    getrandom(&mut seed, GetRandomFlags::empty()).during("make the guest's random seed")?;
    Ok(seed)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::arch::{load_linux, ram_ranges};

    fn ram(mib: u64) -> GuestMemoryMmap {
        GuestMemoryMmap::from_ranges(&ram_ranges(mib)).unwrap()
    }

    fn file(content: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content).unwrap();
        file
    }

    #[test]
    fn the_initrd_stays_below_the_device_hole_and_above_the_kernel() {
        let memory = ram(5120);
        let (address, size) = load_initrd(&memory, file(b"cpio"), 32 << 20).unwrap();
        assert_eq!((address, size), ((3 << 30) - 4096, 4));
        assert_eq!(
            memory
                .read_obj::<[u8; 4]>(GuestAddress(address.into()))
                .unwrap(),
            *b"cpio"
        );

        for size in [40 << 20, 5 << 30] {
            let large = file(b"");
            large.set_len(size).unwrap();
            assert!(matches!(
                load_initrd(&ram(64), large, 32 << 20),
                Err(Error::InitrdTooLarge(_))
            ));
        }
    }

    #[test]
    fn a_file_that_is_not_a_kernel_is_refused_in_one_line() {
        for content in [&b""[..], &[b'x'; 4096]] {
            let linux = Linux {
                kernel: file(content),
                initrd: file(b""),
                cmdline: String::new(),
                vcpus: 1,
                devices: 1,
            };
            let error = load_linux(&ram(64), linux).unwrap_err();
            assert!(matches!(error, Error::Kernel(_)));
            assert!(!error.to_string().contains('\n'));
        }
    }

    #[test]
    fn a_command_line_that_would_be_cut_short_is_refused() {
        assert_eq!(terminated("a=b ").unwrap(), b"a=b\0");
        assert!(terminated("a\0b").is_err());
        assert!(terminated(&"a".repeat(CMDLINE_CAPACITY)).is_err());
    }
}
