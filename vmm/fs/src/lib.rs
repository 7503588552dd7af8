//! The virtio-fs file server that runs inside the VMM.
