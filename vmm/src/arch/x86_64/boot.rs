//! Loads Linux as its 64-bit boot protocol asks, with no firmware or decompressor.

use std::fs::File;
use std::io::{self, Seek};

use linux_loader::bootparam::{boot_e820_entry, boot_params};
use linux_loader::loader::{Elf, KernelLoader};
use rustix::rand::{GetRandomFlags, getrandom};
use vm_memory::{Bytes, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion};

use super::layout::{BOOT_PARAMS, CMDLINE, LEGACY_HOLE, MP_TABLE, RANDOM_SEED};
use super::{long_mode, mptable, reset};
use crate::Error;
use crate::error::During;

const CMDLINE_CAPACITY: usize = 2048;
const BOOT_FLAG: u16 = 0xaa55;
const HEADER_MAGIC: u32 = u32::from_le_bytes(*b"HdrS");
const PROTOCOL_VERSION: u16 = 0x020f;
const UNREGISTERED_LOADER: u8 = 0xff;
const E820_RAM: u32 = 1;
const SETUP_RNG_SEED: u32 = 9;
const SEED_SIZE: u8 = 32;
const PAGE_MASK: u64 = 0xfff;
/// The loader does not count segments that take no room in the file, such as `.bss`.
const ROOM_AFTER_KERNEL: u64 = 8 << 20;

/// Writes everything that the kernel needs into memory, and returns its entry point.
pub fn load_linux(
    memory: &GuestMemoryMmap,
    mut kernel: File,
    initrd: File,
    cmdline: &str,
    vcpus: u8,
) -> Result<GuestAddress, Error> {
    let loaded = Elf::load(
        memory,
        None,
        &mut kernel,
        Some(GuestAddress(LEGACY_HOLE.end)),
    )
    .map_err(Error::Kernel)?;
    let mut params = describe_machine(memory);
    (params.hdr.ramdisk_image, params.hdr.ramdisk_size) = load_initrd(
        memory,
        initrd,
        loaded.kernel_end.saturating_add(ROOM_AFTER_KERNEL),
    )?;

    let write = |bytes: &[u8], address| memory.write_slice(bytes, address).map_err(Error::BootData);
    write(&terminated(cmdline)?, CMDLINE)?;
    write(
        &random_seed().during("make the guest's random seed")?,
        RANDOM_SEED,
    )?;
    write(&mptable::build(vcpus), GuestAddress(MP_TABLE.into()))?;
    memory
        .write_obj(params, BOOT_PARAMS)
        .map_err(Error::BootData)?;
    long_mode::write_tables(memory).map_err(Error::BootData)?;
    reset::arm(memory).map_err(Error::BootData)?;
    Ok(loaded.kernel_load)
}

fn describe_machine(memory: &GuestMemoryMmap) -> boot_params {
    let mut params = boot_params::default();
    params.hdr.boot_flag = BOOT_FLAG;
    params.hdr.header = HEADER_MAGIC;
    params.hdr.version = PROTOCOL_VERSION;
    params.hdr.type_of_loader = UNREGISTERED_LOADER;
    params.hdr.cmd_line_ptr = below_4_gib(CMDLINE.0);
    params.hdr.setup_data = RANDOM_SEED.0;

    let above_hole = memory
        .iter()
        .map(|region| region.start_addr().0.max(LEGACY_HOLE.end)..region.last_addr().0 + 1);
    for ram in std::iter::once(0..LEGACY_HOLE.start).chain(above_hole) {
        params.e820_table[usize::from(params.e820_entries)] = boot_e820_entry {
            addr: ram.start,
            size: ram.end - ram.start,
            type_: E820_RAM,
        };
        params.e820_entries += 1;
    }
    params
}

/// Loads it at the top of the first piece of RAM, and returns its address and size.
fn load_initrd(
    memory: &GuestMemoryMmap,
    mut initrd: File,
    floor: u64,
) -> Result<(u32, u32), Error> {
    let size = initrd
        .seek(io::SeekFrom::End(0))
        .during("read the guest's initrd")?;
    let top = memory.iter().next().map_or(0, GuestMemoryRegion::len);
    let address = top.saturating_sub(size) & !PAGE_MASK;
    if address < floor {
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

fn below_4_gib(value: u64) -> u32 {
    u32::try_from(value).expect("the first piece of RAM ends below 4 GiB")
}

fn terminated(cmdline: &str) -> Result<Vec<u8>, Error> {
    let printable = cmdline
        .bytes()
        .all(|byte| byte == b' ' || byte.is_ascii_graphic());
    if !printable || cmdline.len() >= CMDLINE_CAPACITY {
        return Err(Error::Cmdline);
    }
    Ok([cmdline.trim_end().as_bytes(), &[0]].concat())
}

/// A `setup_data` record that has the kernel's generator ready before its first use.
fn random_seed() -> io::Result<Vec<u8>> {
    let mut seed = [0; SEED_SIZE as usize];
    // A request this small is never cut short.
    getrandom(&mut seed, GetRandomFlags::empty())?;
    let no_next_record = [0; 8];
    let length = u32::from(SEED_SIZE).to_le_bytes();
    Ok([
        &no_next_record[..],
        &SETUP_RNG_SEED.to_le_bytes(),
        &length,
        &seed,
    ]
    .concat())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::arch::ram_ranges;

    fn ram(mib: u64) -> GuestMemoryMmap {
        GuestMemoryMmap::from_ranges(&ram_ranges(mib)).unwrap()
    }

    fn file(content: &[u8]) -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(content).unwrap();
        file
    }

    #[test]
    fn the_memory_map_skips_both_holes() {
        let map = |mib| -> Vec<_> {
            let params = describe_machine(&ram(mib));
            let entries = &params.e820_table[..params.e820_entries.into()];
            entries
                .iter()
                .map(|entry| entry.addr..entry.addr + entry.size)
                .collect()
        };
        assert_eq!(map(128), [0..0x9_fc00, 1 << 20..128 << 20]);
        assert_eq!(map(3072), [0..0x9_fc00, 1 << 20..3 << 30]);
        assert_eq!(map(5120), [0..0x9_fc00, 1 << 20..3 << 30, 4 << 30..6 << 30]);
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
            let error = load_linux(&ram(64), file(content), file(b""), "", 1).unwrap_err();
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
