//! All that KVM holds for a machine: its vCPUs, clocks and interrupt controllers.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use kvm_bindings::{
    KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, kvm_clock_data, kvm_irqchip,
};
use kvm_ioctls::{Cap, VcpuFd, VmFd};
use serde::{Deserialize, Serialize};

use super::vcpu_state::VcpuState;
use super::{Platform, Processor, msrs};
use crate::Error;
use crate::error::{During, ImageError};
use crate::image::{Reader, Writer};

/// The requests that saving makes of a confined VMM. Each only reads the guest's own state.
pub const SAVING_REQUESTS: [u64; 12] = [
    0x8004_ae98, // KVM_GET_MP_STATE
    0xc008_ae88, // KVM_GET_MSRS
    0x8090_ae81, // KVM_GET_REGS
    0x8138_ae83, // KVM_GET_SREGS
    0x9000_aea4, // KVM_GET_XSAVE
    0x8188_aea6, // KVM_GET_XCRS
    0x8080_aea1, // KVM_GET_DEBUGREGS
    0x8400_ae8e, // KVM_GET_LAPIC
    0x8040_ae9f, // KVM_GET_VCPU_EVENTS
    0x0000_aea3, // KVM_GET_TSC_KHZ
    0x8030_ae7c, // KVM_GET_CLOCK
    0xc208_ae62, // KVM_GET_IRQCHIP
];

const CHIPS: [u32; 3] = [
    KVM_IRQCHIP_PIC_MASTER,
    KVM_IRQCHIP_PIC_SLAVE,
    KVM_IRQCHIP_IOAPIC,
];

/// Both of the guest's clocks at one moment.
#[derive(Serialize, Deserialize)]
struct Time {
    tsc_khz: u32,
    tsc: u64,
    kvmclock: u64,
}

pub struct Snapshot {
    time: Time,
    /// Those that have been added. The others have never run.
    vcpus: Vec<VcpuState>,
    chips: [kvm_irqchip; 3],
}

impl Snapshot {
    pub fn take(
        Platform { vm }: &Platform,
        vcpus: &[&VcpuFd],
        processor: &Processor,
    ) -> io::Result<Self> {
        let tsc = msrs::read(&[msrs::TSC], |batch| vcpus[0].get_msrs(batch))?;
        let time = Time {
            kvmclock: vm.get_clock()?.clock,
            tsc: tsc.first().ok_or(io::ErrorKind::Unsupported)?.1,
            tsc_khz: vcpus[0].get_tsc_khz()?,
        };
        let mut chips = CHIPS.map(|chip_id| kvm_irqchip {
            chip_id,
            ..Default::default()
        });
        chips.iter_mut().try_for_each(|chip| vm.get_irqchip(chip))?;
        let vcpus = vcpus
            .iter()
            .map(|vcpu| VcpuState::of(vcpu, processor.msrs()));
        Ok(Self {
            time,
            vcpus: vcpus.collect::<Result<_, _>>()?,
            chips,
        })
    }

    pub fn save(&self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put("time", &self.time)?;
        out.put("irqchips", &self.chips)?;
        self.vcpus.iter().try_for_each(|vcpu| out.put("vcpu", vcpu))
    }

    pub fn read(input: &mut Reader, vcpus: u8) -> Result<Self, Error> {
        Ok(Self {
            time: input.get("time")?,
            chips: input.get("irqchips")?,
            vcpus: (0..vcpus)
                .map(|_| input.get("vcpu"))
                .collect::<Result<_, _>>()?,
        })
    }

    /// For new vCPUs, in a machine that has its memory. The clocks make up for the time `since` then.
    pub fn apply(
        mut self,
        Platform { vm }: &Platform,
        vcpus: &[VcpuFd],
        processor: &Processor,
        since: Option<SystemTime>,
    ) -> Result<(), Error> {
        self.time.match_frequency(vm, vcpus)?;
        (self.time).advance(since.and_then(|it| it.elapsed().ok()).unwrap_or_default());
        self.time
            .carry_on(vm, vcpus)
            .during("restore the guest's clocks")?;
        for (state, vcpu) in self.vcpus.into_iter().zip(vcpus) {
            state.apply(vm, vcpu, processor.msrs())?;
        }
        // Last, because the I/O APIC at once delivers what it has pending.
        self.chips
            .iter()
            .try_for_each(|chip| vm.set_irqchip(chip))
            .during("restore the interrupt controllers")
    }
}

impl Time {
    fn advance(&mut self, by: Duration) {
        let ticks = by.as_nanos() * u128::from(self.tsc_khz) / 1_000_000;
        self.tsc = self.tsc.wrapping_add(ticks.try_into().unwrap_or(0));
        self.kvmclock = (self.kvmclock).wrapping_add(by.as_nanos().try_into().unwrap_or(0));
    }

    fn match_frequency(&self, vm: &VmFd, vcpus: &[VcpuFd]) -> Result<(), Error> {
        let khz = self.tsc_khz;
        let host_khz = vcpus[0].get_tsc_khz().during("read the TSC's frequency")?;
        if host_khz == khz {
            return Ok(());
        }
        // Without scaling, KVM accepts a higher rate and makes the TSC jump to catch up with it.
        let is_steady = is_within_tolerance(khz, host_khz) || vm.check_extension(Cap::TscControl);
        if is_steady && vcpus.iter().all(|vcpu| vcpu.set_tsc_khz(khz).is_ok()) {
            return Ok(());
        }
        Err(ImageError::Processor(format!("a TSC that can run at {khz} kHz")).into())
    }

    /// KVM takes a TSC within a second of the last one written as a wish to keep them in step, and
    /// ignores its value. That is right for every vCPU but the first, which so starts far away.
    fn carry_on(&self, vm: &VmFd, vcpus: &[VcpuFd]) -> io::Result<()> {
        let far_away = self.tsc.wrapping_add(1 << 40);
        msrs::write_all(&vcpus[0], &[(msrs::TSC, far_away), (msrs::TSC, self.tsc)])?;
        let start = Instant::now();
        vm.set_clock(&kvm_clock_data {
            clock: self.kvmclock,
            ..Default::default()
        })?;
        vcpus[1..].iter().try_for_each(|vcpu| {
            let ticks = start.elapsed().as_micros() * u128::from(self.tsc_khz) / 1000;
            let now = self.tsc.wrapping_add(ticks.try_into().unwrap_or(0));
            msrs::write_all(vcpu, &[(msrs::TSC, now)])
        })
    }
}

/// KVM takes rates within 250 parts in a million for the same, since each boot measures anew.
fn is_within_tolerance(khz: u32, host_khz: u32) -> bool {
    khz.abs_diff(host_khz) <= host_khz / 4000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_that_was_measured_again_is_the_same_rate() {
        assert!(is_within_tolerance(2_600_650, 2_600_000));
        assert!(is_within_tolerance(2_599_350, 2_600_000));
        assert!(!is_within_tolerance(2_600_651, 2_600_000));
    }
}
