//! The long runs of `races`.

use super::races;
use crate::harness::{Bundle, Case, IDLE, Launch, Subject};

cases![
    fifty_lifecycles_at_once,
    conflicting_commands_have_one_winner,
    execs_do_not_outlast_a_forced_deletion,
    pauses_do_not_hold_up_a_forced_deletion,
    storms_on_one_id_end_cleanly,
];

fn fifty_lifecycles_at_once(case: &Case) {
    races::lifecycles_at_once(case, 50);
}

fn conflicting_commands_have_one_winner(case: &Case) {
    races::contests(case, if case.subject == Subject::Vm { 3 } else { 25 });
}

fn execs_do_not_outlast_a_forced_deletion(case: &Case) {
    // Without a pid namespace, nothing stops a process from arriving after the others were killed.
    let bundle = races::small(case, IDLE).sharing("pid");
    let exec = ["exec", "--detach", &bundle.id, "sleep", "100000"];
    against_deletions(case, &bundle, &exec, 3);
}

/// On cgroup v1, a process that is frozen with SIGKILL pending does not die.
fn pauses_do_not_hold_up_a_forced_deletion(case: &Case) {
    let bundle = races::small(case, IDLE);
    against_deletions(case, &bundle, &["pause", &bundle.id], 0);
}

/// Of four rivals, `early` set out before the deletion.
fn against_deletions(case: &Case, bundle: &Bundle, rival: &[&str], early: usize) {
    for _ in 0..100 {
        let container = bundle.start();
        let launch = |arguments: &[&str]| case.command(arguments).launch();
        let mut rivals: Vec<_> = (0..early).map(|_| launch(rival)).collect();
        let delete = launch(&["delete", "--force", &container.id]);
        rivals.resize_with(4, || launch(rival));
        delete.finish().succeeds();
        rivals.iter().for_each(|one| _ = one.exit_code());
        case.assert_nothing_is_left();
    }
}

fn storms_on_one_id_end_cleanly(case: &Case) {
    races::storms(case, if case.subject == Subject::Vm { 10 } else { 100 });
}
