//! All that KVM holds for a machine: its vCPUs, with their timers, and the GIC.

use std::io;
use std::time::SystemTime;

use kvm_bindings::kvm_mp_state;
use kvm_ioctls::VcpuFd;
use serde::{Deserialize, Serialize};

use super::platform::Platform;
use super::processor::Processor;
use super::registers::{self, COUNTERS};
use crate::Error;
use crate::error::{During, ImageError};
use crate::image::{Reader, Writer};

/// The requests that saving makes of a confined VMM. Each only reads the guest's own state.
pub const SAVING_REQUESTS: [u64; 4] = [
    0x8004_ae98, // KVM_GET_MP_STATE
    0xc008_aeb0, // KVM_GET_REG_LIST
    0x4010_aeab, // KVM_GET_ONE_REG
    0x4018_aee2, // KVM_GET_DEVICE_ATTR
];

#[derive(Serialize, Deserialize)]
struct VcpuState {
    run_state: u32,
    registers: Vec<(u64, u128)>,
}

pub struct Snapshot {
    /// Those that have been added. The others have never run.
    vcpus: Vec<VcpuState>,
    gic: Vec<u64>,
}

impl Snapshot {
    /// Each vCPU's last `KVM_RUN` must have ended in `EINTR`, so that no instruction is half done.
    pub fn take(platform: &Platform, vcpus: &[&VcpuFd], _: &Processor) -> io::Result<Self> {
        let state_of = |vcpu: &&VcpuFd| {
            Ok(VcpuState {
                run_state: vcpu.get_mp_state()?.mp_state,
                registers: registers::all(vcpu)?,
            })
        };
        Ok(Self {
            vcpus: vcpus.iter().map(state_of).collect::<io::Result<_>>()?,
            gic: platform.gic.save(count(vcpus))?,
        })
    }

    pub fn save(&self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put("gic", &self.gic)?;
        self.vcpus.iter().try_for_each(|vcpu| out.put("vcpu", vcpu))
    }

    pub fn read(input: &mut Reader, vcpus: u8) -> Result<Self, Error> {
        Ok(Self {
            gic: input.get("gic")?,
            vcpus: (0..vcpus)
                .map(|_| input.get("vcpu"))
                .collect::<Result<_, _>>()?,
        })
    }

    /// For new vCPUs, in a machine that has its memory. The counters make up for the time `since` then.
    pub fn apply(
        self,
        platform: &Platform,
        vcpus: &[VcpuFd],
        processor: &Processor,
        since: Option<SystemTime>,
    ) -> Result<(), Error> {
        let gap = since.and_then(|it| it.elapsed().ok()).unwrap_or_default();
        let ticks = gap.as_micros() * u128::from(processor.counter_hz) / 1_000_000;
        for (state, vcpu) in self.vcpus.iter().zip(vcpus) {
            for &(id, mut value) in &state.registers {
                if COUNTERS.contains(&id) {
                    value = value.wrapping_add(ticks);
                }
                // KVM refuses a feature, or an immunity to a flaw, that this processor lacks.
                registers::set(vcpu, id, value).map_err(|_| {
                    ImageError::Processor(format!("a register {id:#x} that takes {value:#x}"))
                })?;
            }
            let mp_state = state.run_state;
            (vcpu.set_mp_state(kvm_mp_state { mp_state })).during("restore a vCPU's power")?;
        }
        (platform.gic.restore(count(&self.vcpus), &self.gic))
            .during("restore the interrupt controller")
    }
}

fn count<T>(vcpus: &[T]) -> u8 {
    vcpus.len().try_into().expect("at most MAX_VCPUS")
}
