//! All that KVM holds for one vCPU, except its TSC.

use std::io;

use kvm_bindings::{
    KVM_VCPUEVENT_VALID_SMM, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_regs, kvm_sregs,
    kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::{Cap, VcpuFd, VmFd};
use serde::{Deserialize, Serialize};

use super::features::lost_immunities;
use super::msrs::{self, Msr};
use crate::Error;
use crate::error::{During, ImageError};

#[derive(Serialize, Deserialize)]
pub struct VcpuState {
    run_state: kvm_mp_state,
    msrs: Vec<Msr>,
    general: kvm_regs,
    special: kvm_sregs,
    extended: kvm_xsave,
    extended_control: kvm_xcrs,
    debug: kvm_debugregs,
    apic: kvm_lapic_state,
    events: kvm_vcpu_events,
}

impl VcpuState {
    /// The vCPU's last `KVM_RUN` must have ended in `EINTR`, so that no instruction is half done.
    pub fn of(vcpu: &VcpuFd, msrs: &[u32]) -> io::Result<Self> {
        Ok(Self {
            // First, because it acts on a pending INIT or start-up signal.
            run_state: vcpu.get_mp_state()?,
            // Before the APIC: a timer that fires between the two is then saved twice, not lost.
            msrs: msrs::read(msrs, |batch| vcpu.get_msrs(batch))?,
            general: vcpu.get_regs()?,
            special: vcpu.get_sregs()?,
            extended: vcpu.get_xsave()?,
            extended_control: vcpu.get_xcrs()?,
            debug: vcpu.get_debug_regs()?,
            apic: vcpu.get_lapic()?,
            events: vcpu.get_vcpu_events()?,
        })
    }

    /// For a new vCPU that has its features and its TSC. Only the `allowed` MSRs are set.
    pub fn apply(mut self, vm: &VmFd, vcpu: &VcpuFd, allowed: &[u32]) -> Result<(), Error> {
        self.check_immunities(vcpu)?;
        self.set_registers(vm, vcpu)
            .during("restore a vCPU's registers")?;
        // After the APIC, whose mode decides whether the timer's deadline is taken.
        let (known, unknown): (Vec<Msr>, Vec<Msr>) = std::mem::take(&mut self.msrs)
            .into_iter()
            .partition(|(index, _)| allowed.contains(index));
        let refused = msrs::write(vcpu, &known).during("restore a vCPU's MSRs")?;
        if let Some((index, value)) = refused.or(unknown.into_iter().find(|msr| msr.1 != 0)) {
            let lacking = format!("an MSR {index:#x} that takes {value:#x}");
            return Err(ImageError::Processor(lacking).into());
        }
        // After the registers, to set which clears a pending exception.
        self.events.flags &= !KVM_VCPUEVENT_VALID_SMM;
        vcpu.set_vcpu_events(&self.events)
            .during("restore a vCPU's pending events")?;
        // Has the guest's watchdogs forgive the gap. It fails if the vCPU has no kvmclock yet.
        let _ = vcpu.kvmclock_ctrl();
        Ok(())
    }

    /// KVM would take any value for this MSR. A new vCPU has the host's.
    fn check_immunities(&self, vcpu: &VcpuFd) -> Result<(), Error> {
        let index = msrs::ARCH_CAPABILITIES;
        let Some(&(_, saved)) = self.msrs.iter().find(|msr| msr.0 == index) else {
            return Ok(());
        };
        let host = msrs::read(&[index], |batch| vcpu.get_msrs(batch))
            .during("read the processor's immunities")?;
        match lost_immunities(saved, host.first().map_or(0, |msr| msr.1)) {
            0 => Ok(()),
            bits => {
                let lacking = format!("the immunities {bits:#x} of ARCH_CAPABILITIES");
                Err(ImageError::Processor(lacking).into())
            }
        }
    }

    fn set_registers(&self, vm: &VmFd, vcpu: &VcpuFd) -> io::Result<()> {
        // It is larger only in a process that has asked to give its guests AMX.
        if usize::try_from(vm.check_extension_int(Cap::Xsave2)).unwrap_or(0)
            > size_of::<kvm_xsave>()
        {
            return Err(io::Error::other("KVM's XSAVE area is too large"));
        }
        vcpu.set_regs(&self.general)?;
        vcpu.set_sregs(&self.special)?;
        vcpu.set_mp_state(self.run_state)?;
        // SAFETY: KVM reads no more than the structure holds, as checked above.
        unsafe { vcpu.set_xsave(&self.extended) }?;
        // A processor without XSAVE has none, and refuses even an empty list.
        if self.extended_control.nr_xcrs > 0 {
            vcpu.set_xcrs(&self.extended_control)?;
        }
        vcpu.set_debug_regs(&self.debug)?;
        // After the special registers, which hold its address and mode.
        Ok(vcpu.set_lapic(&self.apic)?)
    }
}
