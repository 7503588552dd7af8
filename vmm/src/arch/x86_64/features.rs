//! The parts of CPUID that a running guest relies on, and so the hosts to which it can move.

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};

use super::cpuid::{self, XSAVE};

const NAMES: [&str; 4] = ["EAX", "EBX", "ECX", "EDX"];
const ALL: u32 = u32::MAX;
const VENDOR: u32 = 0;

/// A leaf, its subleaf, and the bits of each register that announce a feature.
const FLAGS: [(u32, u32, [u32; 4]); 14] = [
    // Without OSXSAVE and OSPKE, which only mirror the guest's own CR4.
    (1, 0, [0, 0, !(1 << 27), ALL]),
    (6, 0, [ALL, 0, 0, 0]),
    (7, 0, [0, ALL, !(1 << 4), ALL]),
    (7, 1, [ALL; 4]),
    (7, 2, [ALL; 4]),
    (XSAVE, 0, [ALL, 0, 0, ALL]),
    (XSAVE, 1, [ALL, 0, ALL, ALL]),
    (0x12, 0, [ALL, ALL, 0, 0]),
    (0x24, 0, [0, !0xff, 0, 0]),
    (0x4000_0001, 0, [ALL, 0, 0, 0]),
    (0x8000_0001, 0, [0, 0, ALL, ALL]),
    (0x8000_0007, 0, [0, 0, 0, ALL]),
    (0x8000_0008, 0, [0, ALL, 0, 0]),
    (0x8000_0021, 0, [ALL, 0, ALL, 0]),
];

/// What a guest would be told by a host that supports these leaves.
pub struct Features(Vec<kvm_cpuid_entry2>);

impl Features {
    pub fn of(supported: &[kvm_cpuid_entry2]) -> Self {
        Self(cpuid::for_vcpu(supported, 0, 1))
    }

    /// Finds a leaf as KVM does. One that is absent has no features.
    fn leaf(&self, function: u32, index: u32) -> [u32; 4] {
        let found = self.0.iter().find(|leaf| {
            let has_subleaves = leaf.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX != 0;
            leaf.function == function && (!has_subleaves || leaf.index == index)
        });
        found.map_or([0; 4], |leaf| [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx])
    }

    fn vendor(&self) -> Vec<u8> {
        let [_, first, last, middle] = self.leaf(VENDOR, 0);
        [first, middle, last].map(u32::to_le_bytes).concat()
    }

    /// The size and offset of each part of the XSAVE area, which guest memory has many copies of.
    fn xsave_layout(&self) -> impl Iterator<Item = [u32; 2]> {
        (2..64).map(|part| {
            let [size, offset, ..] = self.leaf(XSAVE, part);
            [size, offset]
        })
    }

    /// Names all that `guest` was given and this host cannot give.
    pub fn lacks(&self, guest: &Self) -> Vec<String> {
        if self.vendor() != guest.vendor() {
            return vec![format!("the vendor {}", guest.vendor().escape_ascii())];
        }
        let mut lacking = Vec::new();
        for (function, index, masks) in FLAGS {
            let (have, need) = (self.leaf(function, index), guest.leaf(function, index));
            for (register, name) in NAMES.iter().enumerate() {
                let bits = need[register] & masks[register] & !have[register];
                if bits != 0 {
                    lacking.push(format!(
                        "the features {bits:#x} of CPUID {function:#x}.{index} {name}"
                    ));
                }
            }
        }
        let address_bits = cpuid::physical_address_bits(&guest.0);
        if address_bits > cpuid::physical_address_bits(&self.0) {
            lacking.push(format!("{address_bits}-bit physical addresses"));
        }
        let mut parts = self.xsave_layout().zip(guest.xsave_layout());
        if parts.any(|(have, need)| need != [0; 2] && have != need) {
            lacking.push("the same layout of XSAVE".into());
        }
        lacking
    }

    /// All that [`Self::lacks`] looks at, and the model. It is the same on each core of a host.
    pub fn summary(&self) -> Vec<u8> {
        let flags = FLAGS.iter().flat_map(|&(function, index, masks)| {
            let registers = self.leaf(function, index).into_iter().zip(masks);
            registers.map(|(value, mask)| value & mask)
        });
        let model = self.leaf(1, 0)[0];
        let words = flags
            .chain([model, cpuid::physical_address_bits(&self.0)])
            .chain(self.xsave_layout().flatten());
        words
            .flat_map(u32::to_le_bytes)
            .chain(self.vendor())
            .collect()
    }
}

/// The bits of `ARCH_CAPABILITIES` by which a host is less safe than the guest was told at boot,
/// when it chose its mitigations.
pub fn lost_immunities(guest: u64, host: u64) -> u64 {
    // RSBA and RRSBA announce a flaw. The other bits announce the absence of one, or its cure.
    const FLAWS: u64 = 1 << 2 | 1 << 19;
    // It speaks to a guest that runs guests.
    const SKIP_L1D_FLUSH: u64 = 1 << 3;
    (guest ^ FLAWS) & !(host ^ FLAWS) & !SKIP_L1D_FLUSH
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guest_moves_only_to_a_host_that_is_as_safe() {
        let (meltdown_no, rsba, skip_flush, mds_no) = (1, 1 << 2, 1 << 3, 1 << 5);
        assert_eq!(lost_immunities(meltdown_no | mds_no, meltdown_no), mds_no);
        assert_eq!(lost_immunities(meltdown_no, meltdown_no | rsba), rsba);
        assert_eq!(lost_immunities(rsba | skip_flush, mds_no), 0);
    }

    fn with(function: u32, index: u32, registers: [u32; 4]) -> Features {
        Features::of(&[cpuid::subleaf(function, index, registers)])
    }

    #[test]
    fn a_guest_moves_only_to_a_host_that_has_all_that_it_was_given() {
        let (older, newer) = (with(7, 0, [0, 1, 0, 0]), with(7, 0, [0, 0x21, 0, 0]));
        assert!(newer.lacks(&older).is_empty());
        assert_eq!(
            older.lacks(&newer),
            ["the features 0x20 of CPUID 0x7.0 EBX"]
        );
        assert_ne!(older.summary(), newer.summary());
        for (function, index, host, guest) in [
            (VENDOR, 0, [0, 1, 0, 0], [0, 2, 0, 0]),
            (0x8000_0008, 0, [39, 0, 0, 0], [46, 0, 0, 0]),
            (XSAVE, 9, [8, 2688, 0, 0], [8, 2432, 0, 0]),
        ] {
            let [host, guest] = [host, guest].map(|leaf| with(function, index, leaf));
            assert_eq!(host.lacks(&guest).len(), 1);
            assert_ne!(host.summary(), guest.summary());
        }
    }

    #[test]
    fn the_cores_of_one_host_look_alike() {
        let [first, second] = [0, 1].map(|core| with(1, 0, [6, core << 24, 1, 1]).summary());
        assert_eq!(first, second);
    }
}
