//! Loads Linux as its 64-bit boot protocol asks, with no firmware or decompressor.

use linux_loader::bootparam::{boot_e820_entry, boot_params};
use linux_loader::loader::{Elf, KernelLoader};
use vm_memory::{Bytes, GuestAddress, GuestMemory, GuestMemoryMmap, GuestMemoryRegion};

use super::layout::{BOOT_PARAMS, CMDLINE, LEGACY_HOLE, MP_TABLE, RANDOM_SEED};
use super::{long_mode, mptable, reset};
use crate::Error;
use crate::arch::layout::{SLOT_SIZE, slots};
use crate::arch::loading::{Linux, below_4_gib, load_initrd, random_seed, terminated};

const BOOT_FLAG: u16 = 0xaa55;
const HEADER_MAGIC: u32 = u32::from_le_bytes(*b"HdrS");
const PROTOCOL_VERSION: u16 = 0x020f;
const UNREGISTERED_LOADER: u8 = 0xff;
const E820_RAM: u32 = 1;
const SETUP_RNG_SEED: u32 = 9;

/// Writes everything that the kernel needs into memory, and returns its entry point.
pub fn load_linux(memory: &GuestMemoryMmap, mut linux: Linux) -> Result<GuestAddress, Error> {
    let loaded = Elf::load(
        memory,
        None,
        &mut linux.kernel,
        Some(GuestAddress(LEGACY_HOLE.end)),
    )
    .map_err(Error::Kernel)?;
    let mut params = describe_machine(memory);
    (params.hdr.ramdisk_image, params.hdr.ramdisk_size) =
        load_initrd(memory, linux.initrd, loaded.kernel_end)?;
    let parameter = |(address, irq)| format!(" virtio_mmio.device={SLOT_SIZE}@{address:#x}:{irq}");
    (linux.cmdline).extend(slots().take(linux.devices).map(parameter));

    let write = |bytes: &[u8], address| memory.write_slice(bytes, address).map_err(Error::BootData);
    write(&terminated(&linux.cmdline)?, CMDLINE)?;
    write(&seed_record(&random_seed()?), RANDOM_SEED)?;
    write(&mptable::build(linux.vcpus), GuestAddress(MP_TABLE.into()))?;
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

/// A `setup_data` record.
fn seed_record(seed: &[u8; 32]) -> Vec<u8> {
    let (no_next_record, length) = ([0; 8], 32_u32.to_le_bytes());
    [
        &no_next_record[..],
        &SETUP_RNG_SEED.to_le_bytes(),
        &length,
        seed,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::ram_ranges;

    #[test]
    fn the_memory_map_skips_both_holes() {
        let map = |mib| -> Vec<_> {
            let params = describe_machine(&GuestMemoryMmap::from_ranges(&ram_ranges(mib)).unwrap());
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
}
