//! Checkpoints of the tiers that share the host's kernel.

use crate::harness::Case;

pub const CASES: &[(&str, fn(&Case))] = &[];
