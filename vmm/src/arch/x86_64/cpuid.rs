//! What a vCPU says about itself: the host's features, in one package of single-threaded cores.

use std::arch::x86_64::__cpuid;

use kvm_bindings::{KVM_CPUID_FLAG_SIGNIFCANT_INDEX, kvm_cpuid_entry2};

const FEATURES: u32 = 1;
const INTEL_CACHES: u32 = 4;
const MORE_FEATURES: u32 = 7;
const INTEL_COUNTERS: u32 = 0xa;
const TOPOLOGY: u32 = 0xb;
pub const XSAVE: u32 = 0xd;
const AMX_TILES: u32 = 0x1d;
const AMX_MULTIPLIER: u32 = 0x1e;
const TOPOLOGY_V2: u32 = 0x1f;
const AMD_FEATURES: u32 = 0x8000_0001;
const SIZES: u32 = 0x8000_0008;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_TOPOLOGY: u32 = 0x8000_001e;
const AMD_COUNTERS: u32 = 0x8000_0022;

const ECX_VMX: u32 = 1 << 5;
const ECX_PERFORMANCE_CAPABILITIES: u32 = 1 << 15;
const ECX_TSC_DEADLINE: u32 = 1 << 24;
const ECX_HYPERVISOR: u32 = 1 << 31;
const EDX_MULTI_CORE: u32 = 1 << 28;
const AMD_ECX_SVM: u32 = 1 << 2;
const AMD_ECX_CORE_COUNTERS: u32 = 1 << 23;

/// Whether the host's processor offers VT-x or AMD-V.
pub fn has_hardware_virtualization() -> bool {
    __cpuid(FEATURES).ecx & ECX_VMX != 0 || __cpuid(AMD_FEATURES).ecx & AMD_ECX_SVM != 0
}

pub fn physical_address_bits(leaves: &[kvm_cpuid_entry2]) -> u32 {
    let sizes = leaves.iter().find(|leaf| leaf.function == SIZES);
    sizes.map_or(0, |leaf| leaf.eax & 0xff).clamp(36, 52)
}

/// The leaves of vCPU `index` of `count`, whose APIC ID is its index.
pub fn for_vcpu(supported: &[kvm_cpuid_entry2], index: u8, count: u8) -> Vec<kvm_cpuid_entry2> {
    let place = Place {
        id: index.into(),
        cores: count.into(),
    };
    let mut leaves = Vec::new();
    for leaf in supported {
        match leaf.function {
            TOPOLOGY | TOPOLOGY_V2 if leaf.index == 0 => leaves.extend(place.levels(leaf.function)),
            TOPOLOGY | TOPOLOGY_V2 => {}
            _ => leaves.push(place.adjust(without_amx(*leaf))),
        }
    }
    leaves
}

/// The VMM does not ask for AMX, whose 8 KiB of registers would be in every vCPU's state. Linux 5.17
/// to 6.3 then offer one half of it, with which no guest boots.
fn without_amx(mut leaf: kvm_cpuid_entry2) -> kvm_cpuid_entry2 {
    match (leaf.function, leaf.index) {
        // BF16, TILE and INT8.
        (MORE_FEATURES, 0) => leaf.edx &= !(1 << 22 | 1 << 24 | 1 << 25),
        // FP16 and COMPLEX.
        (MORE_FEATURES, 1) => [leaf.eax, leaf.edx] = [leaf.eax & !(1 << 21), leaf.edx & !(1 << 8)],
        // TILECFG and TILEDATA.
        (XSAVE, 0) => leaf.eax &= !(1 << 17 | 1 << 18),
        (XSAVE, 17 | 18) | (AMX_TILES | AMX_MULTIPLIER, _) => {
            [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx] = [0; 4]
        }
        _ => {}
    }
    leaf
}

struct Place {
    id: u32,
    cores: u32,
}

impl Place {
    /// How many low bits of an APIC ID number the core.
    fn core_bits(&self) -> u32 {
        self.cores.next_power_of_two().ilog2()
    }

    fn adjust(&self, mut leaf: kvm_cpuid_entry2) -> kvm_cpuid_entry2 {
        let ids = 1 << self.core_bits();
        match leaf.function {
            FEATURES => {
                leaf.ebx = self.id << 24 | ids << 16 | leaf.ebx & 0xffff;
                leaf.ecx |= ECX_TSC_DEADLINE | ECX_HYPERVISOR;
                // Nested virtualization is where most escapes from KVM have been found.
                leaf.ecx &= !(ECX_VMX | ECX_PERFORMANCE_CAPABILITIES);
                leaf.edx &= !EDX_MULTI_CORE;
                leaf.edx |= if self.cores > 1 { EDX_MULTI_CORE } else { 0 };
            }
            AMD_FEATURES => leaf.ecx &= !(AMD_ECX_SVM | AMD_ECX_CORE_COUNTERS),
            INTEL_CACHES if is_cache(&leaf) => {
                leaf.eax = (ids - 1) << 26 | share_cache(leaf.eax, ids)
            }
            AMD_CACHES if is_cache(&leaf) => leaf.eax = share_cache(leaf.eax, self.cores),
            SIZES => leaf.ecx = self.core_bits() << 12 | (self.cores - 1),
            AMD_TOPOLOGY => [leaf.eax, leaf.ebx, leaf.ecx] = [self.id, self.id, 0],
            INTEL_COUNTERS | AMD_COUNTERS => [leaf.eax, leaf.ebx, leaf.ecx, leaf.edx] = [0; 4],
            _ => {}
        }
        leaf
    }

    /// The thread level, the core level, and the empty level that ends the list.
    fn levels(&self, function: u32) -> [kvm_cpuid_entry2; 3] {
        [
            (0, 1, 0, 1),
            (1, 2, self.core_bits(), self.cores),
            (2, 0, 0, 0),
        ]
        .map(|(index, kind, id_bits, processors)| {
            subleaf(
                function,
                index,
                [id_bits, processors, kind << 8 | index, self.id],
            )
        })
    }
}

pub fn subleaf(function: u32, index: u32, [eax, ebx, ecx, edx]: [u32; 4]) -> kvm_cpuid_entry2 {
    kvm_cpuid_entry2 {
        function,
        index,
        flags: KVM_CPUID_FLAG_SIGNIFCANT_INDEX,
        eax,
        ebx,
        ecx,
        edx,
        ..Default::default()
    }
}

fn is_cache(leaf: &kvm_cpuid_entry2) -> bool {
    leaf.eax & 0x1f != 0
}

/// Makes the third level common to the package, and the others private to a core.
fn share_cache(eax: u32, package: u32) -> u32 {
    let sharers = if eax >> 5 & 0b111 >= 3 { package } else { 1 };
    (sharers - 1) << 14 | eax & 0x3fff
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(function: u32, index: u32, eax: u32) -> kvm_cpuid_entry2 {
        subleaf(function, index, [eax, u32::MAX, u32::MAX, u32::MAX])
    }

    #[test]
    fn the_hosts_topology_is_replaced_by_one_package() {
        let host = [
            leaf(FEATURES, 0, 0),
            leaf(INTEL_CACHES, 0, 0xfc00_4121),
            leaf(INTEL_CACHES, 3, 0xfc1f_c163),
            leaf(TOPOLOGY, 0, 1),
            leaf(TOPOLOGY, 1, 7),
            leaf(SIZES, 0, 46),
        ];
        let [
            features,
            first_cache,
            last_cache,
            threads,
            cores,
            end,
            sizes,
        ] = for_vcpu(&host, 2, 3).try_into().unwrap();
        assert_eq!(features.ebx >> 16, 0x0204);
        assert_eq!(
            (first_cache.eax, last_cache.eax),
            (0x0c00_0121, 0x0c00_c163)
        );
        assert_eq!(
            (threads.eax, threads.ebx, threads.ecx, threads.edx),
            (0, 1, 0x100, 2)
        );
        assert_eq!(
            (cores.eax, cores.ebx, cores.ecx, cores.edx),
            (2, 3, 0x201, 2)
        );
        assert_eq!((end.ebx, end.ecx), (0, 2));
        assert_eq!((sizes.eax, sizes.ecx), (46, 0x2002));
    }

    #[test]
    fn half_of_amx_is_hidden_whole() {
        // Sapphire Rapids under Linux 6.1: TILECFG without TILEDATA.
        let host = [
            subleaf(MORE_FEATURES, 0, [1, 0x20, 0, 0x03c0_0010]),
            subleaf(XSAVE, 0, [0x202e7, 0xb00, 0xb00, 0]),
            subleaf(XSAVE, 17, [0x40, 0xac0, 2, 0]),
            subleaf(AMX_TILES, 1, [0x0400_2000, 0x8_0040, 0x10, 0]),
        ];
        let [features, parts, part, tiles] = for_vcpu(&host, 0, 1).try_into().unwrap();
        assert_eq!((features.ebx, features.edx), (0x20, 0x0080_0010));
        assert_eq!((parts.eax, part.eax, tiles.eax), (0x2e7, 0, 0));
    }

    #[test]
    fn a_guest_cannot_run_guests() {
        let guest = for_vcpu(&[leaf(FEATURES, 0, 0), leaf(AMD_FEATURES, 0, 0)], 0, 1);
        assert_eq!(guest[0].ecx & ECX_VMX, 0);
        assert_eq!(guest[1].ecx & AMD_ECX_SVM, 0);
    }
}
