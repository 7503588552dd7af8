//! The long run of `crashes`: 500 kills between the two namespace tiers, and 50 in each of the others.

use super::crashes::campaign;
use crate::differences::has_own_kernel;
use crate::harness::Case;

cases![seeded_kills_leave_nothing];

fn seeded_kills_leave_nothing(case: &Case) {
    let has_guest = has_own_kernel(case.subject);
    campaign::run(case, if has_guest { 50 } else { 250 });
}
