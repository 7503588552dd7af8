//! Real descriptor chains against real files. These tests need root, for mounts and owners.

mod checkpoint;
mod concurrency;
mod consistency;
mod events;
mod eviction;
mod guards;
mod kernel;
mod locks;
mod malformed;
mod mounts;
mod operations;
mod ownership;

use crate::rig;
