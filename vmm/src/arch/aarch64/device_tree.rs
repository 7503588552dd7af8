//! The description of the machine that Linux boots with.

use std::ops::Range;

use vm_fdt::{FdtWriter, FdtWriterResult as Result};
use vm_memory::{GuestMemory, GuestMemoryMmap, GuestMemoryRegion};

use super::layout::{
    DISTRIBUTOR, DISTRIBUTOR_SIZE, PORTS, REDISTRIBUTOR_SIZE, REDISTRIBUTORS, affinity,
};
use crate::arch::layout::{SERIAL_IRQ, SERIAL_PORT, SLOT_SIZE, slots};

const GIC_HANDLE: u32 = 1;
/// An interrupt is its kind, its number and its trigger.
const SHARED: u32 = 0;
const PRIVATE: u32 = 1;
const RISING_EDGE: u32 = 1;
const HIGH_LEVEL: u32 = 4;
/// KVM's for the secure, physical, virtual and hypervisor's timers.
const TIMER_IRQS: [u32; 4] = [13, 14, 11, 10];
const SERIAL_CLOCK_HZ: u32 = 1_843_200;

pub struct Chosen {
    /// With its final zero.
    pub cmdline: Vec<u8>,
    pub initrd: Range<u32>,
    pub seed: [u8; 32],
}

pub fn build(ram: &GuestMemoryMmap, vcpus: u8, devices: usize, chosen: &Chosen) -> Result<Vec<u8>> {
    let mut tree = FdtWriter::new()?;
    node(&mut tree, "", |root| {
        root.property_string("compatible", "linux,dummy-virt")?;
        root.property_u32("interrupt-parent", GIC_HANDLE)?;
        cells(root, 2, 2)?;
        node(root, "chosen", |it| {
            it.property("bootargs", &chosen.cmdline)?;
            it.property_u32("linux,initrd-start", chosen.initrd.start)?;
            it.property_u32("linux,initrd-end", chosen.initrd.end)?;
            it.property("rng-seed", &chosen.seed)
        })?;
        node(root, "memory@0", |it| {
            let pieces = ram.iter().flat_map(|it| [it.start_addr().0, it.len()]);
            it.property_string("device_type", "memory")?;
            it.property_array_u64("reg", &Vec::from_iter(pieces))
        })?;
        processors(root, vcpus)?;
        interrupts(root, vcpus)?;
        let serial = [PORTS.start + u64::from(SERIAL_PORT), 8];
        device(root, "serial", serial, SERIAL_IRQ, |it| {
            it.property_string("compatible", "ns16550a")?;
            it.property_u32("clock-frequency", SERIAL_CLOCK_HZ)
        })?;
        slots().take(devices).try_for_each(|(address, irq)| {
            device(root, "virtio", [address, SLOT_SIZE], irq, |it| {
                it.property_string("compatible", "virtio,mmio")?;
                it.property_null("dma-coherent")
            })
        })
    })?;
    tree.finish()
}

fn processors(root: &mut FdtWriter, vcpus: u8) -> Result<()> {
    node(root, "psci", |it| {
        it.property_string("compatible", "arm,psci-0.2")?;
        it.property_string("method", "hvc")
    })?;
    node(root, "cpus", |all| {
        cells(all, 1, 0)?;
        (0..vcpus).map(affinity).try_for_each(|affinity| {
            node(all, &format!("cpu@{affinity:x}"), |it| {
                it.property_string("device_type", "cpu")?;
                it.property_string("compatible", "arm,armv8")?;
                it.property_string("enable-method", "psci")?;
                it.property_u32("reg", affinity)
            })
        })
    })
}

fn interrupts(root: &mut FdtWriter, vcpus: u8) -> Result<()> {
    node(root, &format!("gic@{DISTRIBUTOR:x}"), |it| {
        let size = REDISTRIBUTOR_SIZE * u64::from(vcpus);
        it.property_string("compatible", "arm,gic-v3")?;
        it.property_null("interrupt-controller")?;
        it.property_u32("#interrupt-cells", 3)?;
        it.property_phandle(GIC_HANDLE)?;
        it.property_array_u64(
            "reg",
            &[DISTRIBUTOR, DISTRIBUTOR_SIZE, REDISTRIBUTORS, size],
        )
    })?;
    node(root, "timer", |it| {
        let irqs = TIMER_IRQS.map(|irq| [PRIVATE, irq, HIGH_LEVEL]);
        it.property_string("compatible", "arm,armv8-timer")?;
        it.property_null("always-on")?;
        it.property_array_u32("interrupts", irqs.as_flattened())
    })
}

/// `place` is its address and size.
fn device(
    root: &mut FdtWriter,
    kind: &str,
    place: [u64; 2],
    irq: u32,
    fill: impl FnOnce(&mut FdtWriter) -> Result<()>,
) -> Result<()> {
    node(root, &format!("{kind}@{:x}", place[0]), |it| {
        it.property_array_u64("reg", &place)?;
        it.property_array_u32("interrupts", &[SHARED, irq, RISING_EDGE])?;
        fill(it)
    })
}

/// How many words the addresses and the sizes of a node's children have.
fn cells(node: &mut FdtWriter, address: u32, size: u32) -> Result<()> {
    node.property_u32("#address-cells", address)?;
    node.property_u32("#size-cells", size)
}

fn node(
    tree: &mut FdtWriter,
    name: &str,
    fill: impl FnOnce(&mut FdtWriter) -> Result<()>,
) -> Result<()> {
    let node = tree.begin_node(name)?;
    fill(tree)?;
    tree.end_node(node)
}
