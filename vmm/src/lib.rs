//! A small KVM virtual machine monitor with virtio devices.
