//! The registers of virtio over MMIO, version 2.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard};

use kvm_ioctls::{IoEventAddress, NoDatamatch, VmFd};
use virtio_bindings::virtio_config::{
    VIRTIO_CONFIG_S_DRIVER_OK, VIRTIO_CONFIG_S_FEATURES_OK, VIRTIO_F_VERSION_1,
};
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VIRTIO_RING_F_EVENT_IDX, VIRTIO_RING_F_INDIRECT_DESC};
use virtio_queue::{Queue, QueueT};
use vm_memory::GuestAddress;
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

use super::pooled::Pooled;
use super::state::TransportState;
use super::{Description, Device, Interrupt};
use crate::Error;
use crate::error::DeviceError;

const MAGIC: u32 = u32::from_le_bytes(*b"virt");
const VERSION: u32 = 2;
const EVENT_IDX: u64 = 1 << VIRTIO_RING_F_EVENT_IDX;
const MODERN: u64 = 1 << VIRTIO_F_VERSION_1;
const COMMON_FEATURES: u64 = MODERN | EVENT_IDX | 1 << VIRTIO_RING_F_INDIRECT_DESC;

/// One device, shared between the vCPUs that set it up and the worker that serves it.
pub struct Transport {
    pub(super) description: Description,
    /// Wakes the worker.
    pub(super) kick: EventFd,
    pub(super) interrupt: Box<dyn Interrupt>,
    pub(super) host_events: Option<OwnedFd>,
    pub(super) stopping: AtomicBool,
    pub(super) config_changed: AtomicBool,
    /// Where KVM counts acknowledged interrupts, so that they need not reach the VMM.
    acknowledgements: EventFd,
    /// Held for a whole round of work. A running driver touches no register that needs it.
    guarded: Mutex<Guarded>,
    pub(super) pooled: Option<Pooled>,
    pub(super) request_done: Condvar,
}

pub(super) struct Guarded {
    pub state: TransportState,
    pub device: Box<dyn Device>,
    pub paused: bool,
    /// Those that a pool has taken, and carries out without this lock.
    pub requests_under_way: usize,
    pub resets: u64,
}

impl Guarded {
    pub fn is_live(&self) -> bool {
        let live = VIRTIO_CONFIG_S_FEATURES_OK | VIRTIO_CONFIG_S_DRIVER_OK;
        self.state.status & live == live
    }
}

impl Transport {
    pub fn new(device: Box<dyn Device>, interrupt: Box<dyn Interrupt>) -> io::Result<Self> {
        let description = device.describe();
        let event = || EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK);
        let kick = event()?;
        let pool = |handler| Pooled::new(handler, borrow(&kick));
        Ok(Self {
            pooled: device.handler().map(pool).transpose()?,
            request_done: Condvar::new(),
            kick,
            interrupt,
            acknowledgements: event()?,
            host_events: device
                .host_events()
                .map(|fd| fd.try_clone_to_owned())
                .transpose()?,
            stopping: AtomicBool::new(false),
            config_changed: AtomicBool::new(false),
            guarded: Mutex::new(Guarded {
                state: TransportState::new(description.queue_sizes),
                device,
                paused: false,
                requests_under_way: 0,
                resets: 0,
            }),
            description,
        })
    }

    /// Has KVM itself carry notifications and acknowledgements, for registers at `address`.
    pub fn connect(&self, vm: &VmFd, address: u64) -> Result<(), kvm_ioctls::Error> {
        let register = |offset| IoEventAddress::Mmio(address + u64::from(offset));
        vm.register_ioevent(&self.kick, &register(VIRTIO_MMIO_QUEUE_NOTIFY), NoDatamatch)?;
        let acknowledge = register(VIRTIO_MMIO_INTERRUPT_ACK);
        vm.register_ioevent(&self.acknowledgements, &acknowledge, VIRTIO_MMIO_INT_VRING)
    }

    /// Asks the worker to finish.
    pub fn stop(&self) {
        self.stopping.store(true, Ordering::Release);
        self.wake();
    }

    pub(super) fn wake(&self) {
        // It fails only when the counter is full, and then the worker wakes anyway.
        let _ = self.kick.write(1);
    }

    /// Has the driver read the configuration space again.
    pub fn announce_config(&self) -> io::Result<()> {
        self.config_changed.store(true, Ordering::SeqCst);
        self.interrupt.raise()
    }

    pub fn name(&self) -> &'static str {
        self.description.name
    }

    fn features(&self) -> u64 {
        COMMON_FEATURES | self.description.features
    }

    pub fn failure(&self, cause: DeviceError) -> Error {
        Error::Device {
            device: self.name(),
            cause,
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Guarded> {
        self.guarded.lock().expect("a device thread panicked")
    }

    pub fn read(&self, offset: u32, data: &mut [u8]) {
        data.fill(0);
        if let Some(start) = offset.checked_sub(VIRTIO_MMIO_CONFIG) {
            let config = self.lock().device.config();
            data.iter_mut()
                .zip(config.iter().skip(start as usize))
                .for_each(|(byte, value)| *byte = *value);
        } else if let Ok(word) = <&mut [u8; 4]>::try_from(data) {
            *word = self.read_register(offset).to_le_bytes();
        }
    }

    fn read_register(&self, register: u32) -> u32 {
        let selected =
            |read: fn(&Queue) -> u32| self.lock().state.selected().map_or(0, |q| read(q));
        match register {
            VIRTIO_MMIO_MAGIC_VALUE => MAGIC,
            VIRTIO_MMIO_VERSION => VERSION,
            VIRTIO_MMIO_DEVICE_ID => self.description.id,
            // The line is the device's own, so the queues are always worth a look.
            VIRTIO_MMIO_INTERRUPT_STATUS if self.config_changed.load(Ordering::SeqCst) => {
                VIRTIO_MMIO_INT_VRING | VIRTIO_MMIO_INT_CONFIG
            }
            VIRTIO_MMIO_INTERRUPT_STATUS => VIRTIO_MMIO_INT_VRING,
            // It need only differ when the contents do, and a hash has no state to keep.
            VIRTIO_MMIO_CONFIG_GENERATION => {
                let hasher = BuildHasherDefault::<DefaultHasher>::default();
                half(hasher.hash_one(self.lock().device.config()), 0)
            }
            VIRTIO_MMIO_DEVICE_FEATURES => {
                half(self.features(), self.lock().state.device_features_page)
            }
            VIRTIO_MMIO_QUEUE_NUM_MAX => selected(|queue| queue.max_size().into()),
            VIRTIO_MMIO_QUEUE_READY => selected(|queue| queue.ready().into()),
            VIRTIO_MMIO_STATUS => self.lock().state.status,
            // A length of all ones says that there is no shared memory region.
            VIRTIO_MMIO_SHM_LEN_LOW | VIRTIO_MMIO_SHM_LEN_HIGH => u32::MAX,
            _ => 0,
        }
    }

    pub fn write(&self, register: u32, data: &[u8]) -> Result<(), DeviceError> {
        if let Some(offset) = register.checked_sub(VIRTIO_MMIO_CONFIG) {
            self.lock().device.write_config(offset, data);
            return Ok(());
        }
        let Ok(value) = data.try_into().map(u32::from_le_bytes) else {
            return Ok(());
        };
        let Guarded {
            state,
            device,
            resets,
            ..
        } = &mut *self.lock();
        match register {
            VIRTIO_MMIO_DEVICE_FEATURES_SEL => state.device_features_page = value,
            VIRTIO_MMIO_DRIVER_FEATURES_SEL => state.driver_features_page = value,
            VIRTIO_MMIO_DRIVER_FEATURES if state.status & VIRTIO_CONFIG_S_FEATURES_OK == 0 => {
                state.driver_features =
                    with_half(state.driver_features, state.driver_features_page, value);
            }
            VIRTIO_MMIO_INTERRUPT_ACK if value & VIRTIO_MMIO_INT_CONFIG != 0 => {
                self.config_changed.store(false, Ordering::SeqCst);
            }
            VIRTIO_MMIO_QUEUE_SEL => state.selected_queue = value,
            VIRTIO_MMIO_STATUS if value == 0 => {
                *state = TransportState::new(self.description.queue_sizes);
                *resets += 1;
                device.reset();
            }
            VIRTIO_MMIO_STATUS => {
                let features = state.driver_features;
                let required = MODERN | self.description.features;
                let acceptable =
                    features & !self.features() == 0 && features & required == required;
                state.status = if acceptable {
                    value
                } else {
                    value & !VIRTIO_CONFIG_S_FEATURES_OK
                };
                self.kick.write(1)?;
            }
            _ => {
                let event_idx = state.driver_features & EVENT_IDX != 0;
                if let Some(queue) = state.selected() {
                    write_queue_register(queue, register, value, event_idx)?;
                }
            }
        }
        Ok(())
    }
}

pub(super) fn borrow(event: &EventFd) -> BorrowedFd<'_> {
    // SAFETY: `event` owns the descriptor, and outlives the result.
    unsafe { BorrowedFd::borrow_raw(event.as_raw_fd()) }
}

/// Addresses are checked against guest memory each time that they are used, not here.
fn write_queue_register(
    queue: &mut Queue,
    register: u32,
    value: u32,
    event_idx: bool,
) -> Result<(), virtio_queue::Error> {
    // The high half of each address follows the low half.
    let updated = |address| GuestAddress(with_half(address, register / 4 % 2, value));
    match register {
        VIRTIO_MMIO_QUEUE_READY => {
            queue.set_event_idx(event_idx);
            queue.set_ready(value == 1);
            Ok(())
        }
        _ if queue.ready() => Ok(()),
        VIRTIO_MMIO_QUEUE_NUM => queue.try_set_size(value.try_into().unwrap_or(0)),
        VIRTIO_MMIO_QUEUE_DESC_LOW | VIRTIO_MMIO_QUEUE_DESC_HIGH => {
            queue.try_set_desc_table_address(updated(queue.desc_table()))
        }
        VIRTIO_MMIO_QUEUE_AVAIL_LOW | VIRTIO_MMIO_QUEUE_AVAIL_HIGH => {
            queue.try_set_avail_ring_address(updated(queue.avail_ring()))
        }
        VIRTIO_MMIO_QUEUE_USED_LOW | VIRTIO_MMIO_QUEUE_USED_HIGH => {
            queue.try_set_used_ring_address(updated(queue.used_ring()))
        }
        _ => Ok(()),
    }
}

#[expect(
    clippy::cast_possible_truncation,
    reason = "taking a half is the point"
)]
fn half(value: u64, page: u32) -> u32 {
    match page {
        0 => value as u32,
        1 => (value >> 32) as u32,
        _ => 0,
    }
}

fn with_half(value: u64, page: u32, new: u32) -> u64 {
    let pick = |own| u64::from(if own == page { new } else { half(value, own) });
    pick(1) << 32 | pick(0)
}
