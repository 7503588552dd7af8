//! The MultiProcessor Specification 1.4 table, which lists processors and interrupt wiring
//! at a fraction of ACPI's cost in boot time.

use super::layout::{IO_APIC, IO_APIC_PINS, LOCAL_APIC, MP_TABLE};

const REVISION: u8 = 4;
const POINTER_SIZE: u32 = 16;
const HEADER_SIZE: usize = 44;

const PROCESSOR: u8 = 0;
const BUS: u8 = 1;
const IO_APIC_ENTRY: u8 = 2;
const IO_INTERRUPT: u8 = 3;
const LOCAL_INTERRUPT: u8 = 4;

const ENABLED: u8 = 1;
const BOOTS: u8 = 2;
const LOCAL_APIC_VERSION: u8 = 0x14;
const IO_APIC_VERSION: u8 = 0x11;
const IO_APIC_ID: u8 = 0;
const ISA_BUS_ID: u8 = 0;
const EVERY_APIC: u8 = 0xff;

const VECTORED: u8 = 0;
const NON_MASKABLE: u8 = 1;
const EXTERNAL: u8 = 3;

/// The floating pointer and the table that follows it, to be placed at [`MP_TABLE`].
pub fn build(vcpus: u8) -> Vec<u8> {
    [pointer(), table(&entries(vcpus))].concat()
}

fn pointer() -> Vec<u8> {
    let address = (MP_TABLE + POINTER_SIZE).to_le_bytes();
    let paragraphs = 1;
    with_checksum(
        [b"_MP_", &address[..], &[paragraphs, REVISION], &[0; 6]].concat(),
        10,
    )
}

fn table(entries: &[Vec<u8>]) -> Vec<u8> {
    let body = entries.concat();
    let word = |value| {
        u16::try_from(value)
            .expect("255 processors take 5 KiB")
            .to_le_bytes()
    };
    let fields: [&[u8]; _] = [
        b"PCMP",
        &word(HEADER_SIZE + body.len()),
        &[REVISION, 0],
        b"RUNTIER ",
        b"VMM         ",
        &[0; 6], // No vendor table.
        &word(entries.len()),
        &LOCAL_APIC.to_le_bytes(),
        &[0; 4], // No extended table.
        &body,
    ];
    with_checksum(fields.concat(), 7)
}

fn entries(vcpus: u8) -> Vec<Vec<u8>> {
    let mut entries: Vec<_> = (0..vcpus).map(processor).collect();
    entries.push([&[BUS, ISA_BUS_ID][..], b"ISA   "].concat());
    entries.push(
        [
            [IO_APIC_ENTRY, IO_APIC_ID, IO_APIC_VERSION, ENABLED],
            IO_APIC.to_le_bytes(),
        ]
        .concat(),
    );
    // The zeros ask for the bus's own signalling: a rising edge, which is what the devices make.
    for pin in 0..IO_APIC_PINS {
        entries.push(vec![
            IO_INTERRUPT,
            VECTORED,
            0,
            0,
            ISA_BUS_ID,
            pin,
            IO_APIC_ID,
            pin,
        ]);
    }
    for (kind, pin) in [(EXTERNAL, 0), (NON_MASKABLE, 1)] {
        entries.push(vec![
            LOCAL_INTERRUPT,
            kind,
            0,
            0,
            ISA_BUS_ID,
            0,
            EVERY_APIC,
            pin,
        ]);
    }
    entries
}

fn processor(id: u8) -> Vec<u8> {
    let flags = if id == 0 { ENABLED | BOOTS } else { ENABLED };
    // Linux reads the model and features from CPUID, not from here.
    [&[PROCESSOR, id, LOCAL_APIC_VERSION, flags][..], &[0; 16]].concat()
}

/// Fills in the byte that makes all of them sum to zero.
fn with_checksum(mut bytes: Vec<u8>, position: usize) -> Vec<u8> {
    bytes[position] = bytes.iter().fold(0, |sum, &byte| sum.wrapping_sub(byte));
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_finds_every_processor_and_valid_checksums() {
        for vcpus in [1, 2, crate::MAX_VCPUS] {
            let bytes = build(vcpus);
            let (pointer, table) = bytes.split_at(16);
            for part in [pointer, table] {
                assert_eq!(
                    part.iter().map(|&byte| u32::from(byte)).sum::<u32>() % 256,
                    0
                );
            }
            assert_eq!(pointer[4..8], (MP_TABLE + 16).to_le_bytes());
            assert_eq!(
                usize::from(u16::from_le_bytes([table[4], table[5]])),
                table.len()
            );

            let (mut rest, mut processors) = (&table[44..], Vec::new());
            for _ in 0..u16::from_le_bytes([table[34], table[35]]) {
                if rest[0] == PROCESSOR {
                    processors.push((rest[1], rest[3] & BOOTS != 0));
                }
                rest = &rest[if rest[0] == PROCESSOR { 20 } else { 8 }..];
            }
            assert!(rest.is_empty());
            assert_eq!(
                processors,
                (0..vcpus).map(|id| (id, id == 0)).collect::<Vec<_>>()
            );
        }
    }
}
