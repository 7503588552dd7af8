//! The long run of `crashes`: 500 kills between the two namespace tiers, and 50 in the vm tier.

use super::crashes::campaign;
use crate::harness::{Case, Subject};

cases![seeded_kills_leave_nothing];

fn seeded_kills_leave_nothing(case: &Case) {
    campaign::run(case, if case.subject == Subject::Vm { 50 } else { 250 });
}
