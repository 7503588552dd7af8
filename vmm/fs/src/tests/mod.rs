//! Real descriptor chains against real files. These tests need root, for mounts and owners.

mod checkpoint;
mod consistency;
mod eviction;
mod guards;
mod kernel;
mod malformed;
mod mounts;
mod operations;
mod ownership;

use crate::rig;
