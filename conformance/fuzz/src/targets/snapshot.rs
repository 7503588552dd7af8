//! A real guest's state file with changes and a correct checksum, as a broken VMM could write it.
//! It is restored as far as that goes without KVM, and then its devices run and are saved again.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use runtier_vmm::rig::machine::{self, Ends, Restored, VERSION_1};
use runtier_vmm::rig::{MMIO_START, Reader, SERIAL_PORT, file_of, file_with};
use runtier_vmm::vsock::Offers;

use crate::Input;
use crate::scratch::Scratch;

const HEADER_SIZE: usize = 24;
const NAMES: &str = "cpuid sizes plugs extents time irqchips vcpu devices serial transport vsock \
                     connection balloon sectors fs";

pub fn run(input: &mut Input<'_>) -> bool {
    let Ok(mut state) = Reader::open(damaged_file(input)) else {
        return false;
    };
    let (offers, inbox) = Offers::pair().unwrap();
    let _stream = offers.offer(1).unwrap();
    Scratch::with(|scratch| {
        let ends = Ends {
            offers: inbox,
            tap: None,
            disk: Some(file_of(1 << 20).into()),
            files: runtier_fs::HostFiles::open(&scratch.host.path("")),
        };
        scratch.enclose(|| match machine::restore(&mut state, ends) {
            Ok(machine) => {
                carry_on(&machine, input);
                true
            }
            Err(error) => {
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
                false
            }
        })
    })
}

fn damaged_file(input: &mut Input<'_>) -> File {
    let (mut records, mut rest) = (Vec::new(), &VERSION_1[HEADER_SIZE..]);
    while let Some(name) = NAMES
        .split(' ')
        .find(|name| rest.starts_with(name.as_bytes()))
    {
        let (length, after) = rest[name.len()..].split_first_chunk().unwrap();
        let body;
        (body, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
        records.push((name, body.to_vec()));
    }
    assert_eq!(records.last().unwrap().0, "fs", "a record has no name here");
    (0..=input.below(4)).for_each(|_| input.damage_records(&mut records));

    let mut bytes = Vec::new();
    for (name, body) in records {
        let length = u32::try_from(body.len()).unwrap().to_le_bytes();
        bytes.extend_from_slice(&[name.as_bytes(), &length, &body].concat());
    }
    bytes.extend(rest);
    if input.one_in(16) {
        input.damage(&mut bytes);
    }
    let file = file_with(|out| out.write_all(&bytes));
    if input.one_in(32) {
        let at = input.below(HEADER_SIZE) as u64;
        file.write_all_at(&[input.byte()], at).unwrap();
    }
    file
}

fn carry_on(machine: &Restored, input: &mut Input<'_>) {
    let Restored {
        ram, bus, workers, ..
    } = machine;
    assert!(ram.boot_mib() <= ram.total_mib());
    for _ in 0..input.below(8) {
        let port = SERIAL_PORT + input.half_word() % 16;
        bus.write_port(port, &[input.byte()]);
        bus.read_port(port, &mut [0]);
        let address = MMIO_START + (input.below(8) * 0x1000 + input.below(0x50) * 4) as u64;
        bus.read_mmio(address, &mut [0; 4]);
        let _ = bus.write_mmio(address, &input.word().to_le_bytes());
    }
    for worker in workers {
        let _ = worker.round();
    }
    file_with(|out| bus.save(out, &ram.at_boot));
}

pub fn samples() -> Vec<Vec<u8>> {
    Vec::new()
}
