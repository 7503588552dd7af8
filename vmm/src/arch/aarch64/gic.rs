//! KVM's GICv3, without an ITS.

use std::io;

use kvm_bindings::{
    KVM_DEV_ARM_VGIC_CTRL_INIT, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS,
    KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_GRP_DIST_REGS, KVM_DEV_ARM_VGIC_GRP_NR_IRQS,
    KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, KVM_VGIC_V3_ADDR_TYPE_DIST, KVM_VGIC_V3_ADDR_TYPE_REDIST,
    kvm_create_device, kvm_device_attr, kvm_device_type_KVM_DEV_TYPE_ARM_VGIC_V3 as GIC_V3,
};
use kvm_ioctls::{DeviceFd, Kvm, VmFd};

use super::layout::{DISTRIBUTOR, REDISTRIBUTORS, affinity};
use super::registers::encoding;

/// Each vCPU has this many of its own, and they share as many.
pub const PRIVATE_IRQS: u32 = 32;

/// The distributor's registers for the shared ones, as first offsets and counts of words. The order is
/// part of an image's format: an interrupt's trigger has to be set before it is pending.
const SHARED: [(u64, u64); 9] = [
    (0x8, 1),     // IIDR
    (0x84, 1),    // IGROUPR
    (0xc08, 2),   // ICFGR
    (0x420, 8),   // IPRIORITYR
    (0x6100, 64), // IROUTER
    (0x104, 1),   // ISENABLER
    (0x204, 1),   // ISPENDR
    (0x304, 1),   // ISACTIVER
    (0x0, 1),     // CTLR
];
/// The same in a redistributor. The only level is the timer's, which KVM works out again.
const PRIVATE: [(u64, u64); 6] = [
    (0x1_0080, 1),
    (0x1_0c00, 2),
    (0x1_0400, 8),
    (0x1_0100, 1),
    (0x1_0200, 1),
    (0x1_0300, 1),
];
const ICENABLER0: u64 = 0x1_0180;
const CPU_INTERFACE: [u64; 7] = [
    encoding(0, 12, 12, 5), // SRE
    encoding(0, 12, 12, 4), // CTLR
    encoding(0, 4, 6, 0),   // PMR
    encoding(0, 12, 8, 3),  // BPR0
    encoding(0, 12, 12, 3), // BPR1
    encoding(0, 12, 12, 6), // IGRPEN0
    encoding(0, 12, 12, 7), // IGRPEN1
];
/// AP0R0 to AP1R3. A host has only as many as its bits of priority need.
const ACTIVE_PRIORITIES: std::ops::Range<u64> = encoding(0, 12, 8, 4)..encoding(0, 12, 9, 4);

/// A group and an attribute in it.
type Register = (u32, u64);

/// Only a GICv2 holds KVM to eight vCPUs, and asking that needs no machine.
pub fn has_interrupt_controller(kvm: &Kvm) -> bool {
    kvm.get_max_vcpus() > 8
}

pub struct Gic(DeviceFd);

impl Gic {
    /// The machine must have all its vCPUs.
    pub fn create(vm: &VmFd) -> io::Result<Self> {
        let gic = Self(vm.create_device(&mut kvm_create_device {
            type_: GIC_V3,
            ..Default::default()
        })?);
        let address = |kind: u32| (KVM_DEV_ARM_VGIC_GRP_ADDR, kind.into());
        gic.set(address(KVM_VGIC_V3_ADDR_TYPE_DIST), DISTRIBUTOR)?;
        gic.set(address(KVM_VGIC_V3_ADDR_TYPE_REDIST), REDISTRIBUTORS)?;
        gic.set((KVM_DEV_ARM_VGIC_GRP_NR_IRQS, 0), (2 * PRIVATE_IRQS).into())?;
        gic.set(
            (KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT.into()),
            0,
        )?;
        Ok(gic)
    }

    /// For the first so many vCPUs. None may be running.
    pub fn save(&self, vcpus: u8) -> io::Result<Vec<u64>> {
        let read = |register| match self.get(register) {
            Err(error) if is_absent(register, &error) => Ok(0),
            other => other,
        };
        registers(vcpus).map(read).collect()
    }

    pub fn restore(&self, vcpus: u8, values: &[u64]) -> io::Result<()> {
        if values.len() != registers(vcpus).count() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        // A new one has some enabled, and the register that was saved can only add to them.
        for vcpu in 0..vcpus {
            let register = (KVM_DEV_ARM_VGIC_GRP_REDIST_REGS, of(vcpu) | ICENABLER0);
            self.set(register, u32::MAX.into())?;
        }
        let write = |(register, &value)| match self.set(register, value) {
            Err(error) if value == 0 && is_absent(register, &error) => Ok(()),
            other => other,
        };
        registers(vcpus).zip(values).try_for_each(write)
    }

    /// Some have only 32 bits, which come first.
    fn get(&self, register: Register) -> io::Result<u64> {
        let mut value = 0;
        let mut attribute = attribute(register, &raw mut value);
        // SAFETY: KVM writes no more than 64 bits there.
        unsafe { self.0.get_device_attr(&mut attribute) }?;
        Ok(value)
    }

    fn set(&self, register: Register, mut value: u64) -> io::Result<()> {
        Ok(self
            .0
            .set_device_attr(&attribute(register, &raw mut value))?)
    }
}

fn attribute((group, attr): Register, value: *mut u64) -> kvm_device_attr {
    let (addr, flags) = (value.expose_provenance() as u64, 0);
    kvm_device_attr {
        flags,
        group,
        attr,
        addr,
    }
}

fn of(vcpu: u8) -> u64 {
    u64::from(affinity(vcpu)) << 32
}

fn is_absent((group, attribute): Register, error: &io::Error) -> bool {
    group == KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS
        && ACTIVE_PRIORITIES.contains(&(attribute & 0xffff))
        && error.raw_os_error() == Some(libc::EINVAL)
}

fn registers(vcpus: u8) -> impl Iterator<Item = Register> {
    let words = |(first, count): (u64, u64)| (0..count).map(move |word| first + 4 * word);
    let shared = SHARED.into_iter().flat_map(words);
    let private = (0..vcpus).map(of).flat_map(move |vcpu| {
        let own = move |group| move |attribute: u64| (group, vcpu | attribute);
        let interface = CPU_INTERFACE.into_iter().chain(ACTIVE_PRIORITIES);
        (PRIVATE.into_iter().flat_map(words))
            .map(own(KVM_DEV_ARM_VGIC_GRP_REDIST_REGS))
            .chain(interface.map(own(KVM_DEV_ARM_VGIC_GRP_CPU_SYSREGS)))
    });
    (shared.map(|offset| (KVM_DEV_ARM_VGIC_GRP_DIST_REGS, offset))).chain(private)
}
