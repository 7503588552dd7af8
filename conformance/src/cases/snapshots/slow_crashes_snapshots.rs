//! The long run of `snapshot_crashes`.

use super::snapshot_crashes::kill_commands;
use crate::harness::Case;

cases![seeded_kills_leave_the_old_state_or_the_new];

fn seeded_kills_leave_the_old_state_or_the_new(case: &Case) {
    kill_commands(case, 12);
}
