//! What a hostile agent can try that takes a time limit to run out, or a guest of its own.

use super::{Neighbour, assert_fatal, order, small, start_under, with_hostile_agent};
use crate::harness::{Case, Launch};

cases![
    agent_that_greets_and_says_no_more_fails_the_create,
    agent_that_lies_or_falls_silent_cannot_hold_off_sigkill,
    malformed_frame_and_exhausted_memory_end_the_guest,
];

fn agent_that_greets_and_says_no_more_fails_the_create(case: &Case) {
    let mut neighbour = Neighbour::start(case);
    case.file("tree/silent", "");
    let create = ["--config", &with_hostile_agent(case), "create"];
    let refusal = small(case).command(&create).finish();
    refusal.fails_naming(&["did not answer within 60 seconds"]);
    neighbour.assert_runs_on();
}

fn agent_that_lies_or_falls_silent_cannot_hold_off_sigkill(case: &Case) {
    let (mut neighbour, config) = (Neighbour::start(case), with_hostile_agent(case));
    // The first says that it has passed the signal on.
    for deed in ["true", "false-exit", "silence"] {
        let mut hostile = start_under(&config, &small(case));
        order(&mut hostile, deed);
        hostile.assert_status("running");
        hostile.kill("KILL").succeeds();
        assert_eq!(hostile.exit_code(), 137, "{deed}");
        neighbour.assert_runs_on();
    }
}

fn malformed_frame_and_exhausted_memory_end_the_guest(case: &Case) {
    let (mut neighbour, config) = (Neighbour::start(case), with_hostile_agent(case));
    // The guest's kernel gives up, so all of its RAM has fitted in the host's limit.
    for (deed, cause) in [
        ("malformed-frame", "malformed"),
        ("all-memory", "deadlocked on memory"),
    ] {
        assert_fatal(start_under(&config, &small(case)), deed, cause);
        neighbour.assert_runs_on();
    }
}
