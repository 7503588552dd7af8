//! Commands that run at the same moment. `slow_races` has the long runs.

use std::process::Command;
use std::thread;

use crate::harness::{Bundle, Case, Dice, IDLE, Launch, Process, Subject, exit_code_of, parse};

cases![
    a_few_lifecycles_at_once,
    conflicting_commands_have_one_winner,
    a_short_storm_on_one_id_ends_cleanly,
];

const RIVALS: usize = 4;

pub fn small<'a>(case: &'a Case, script: &str) -> Bundle<'a> {
    let bundle = case.shell(script);
    bundle.set("/linux/resources/memory/limit", 32 << 20)
}

fn a_few_lifecycles_at_once(case: &Case) {
    lifecycles_at_once(case, 5);
}

/// All are running at one moment, and each must get its own output and status.
pub fn lifecycles_at_once(case: &Case, count: i32) {
    let script = |n| format!("trap 'exit {n}' TERM; echo {n} >/dev/own; {IDLE}");
    let bundles: Vec<_> = (1..=count).map(|n| (n, small(case, &script(n)))).collect();
    if case.subject == Subject::Vm {
        // They may all share one emulated processor.
        case.configure("[vm]\nboot_timeout_seconds = 900");
    }
    let containers = all_at_once(bundles, |(number, bundle)| (number, bundle.start()));
    let listed = case.runtime(&["list"]).succeeds();
    assert_eq!(listed.matches(" running ").count(), containers.len());
    all_at_once(containers, |(number, container)| {
        let own = container.exec("cat /dev/own").succeeds();
        assert_eq!(own, format!("{number}\n"));
        container.apply(&["pause"]).succeeds();
        container.apply(&["resume"]).succeeds();
        container.kill("TERM").succeeds();
        assert_eq!(container.exit_code(), number);
        container.apply(&["delete"]).succeeds();
    });
}

fn all_at_once<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let spawn = |item| scope.spawn(|| work(item));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        let join = |thread: thread::ScopedJoinHandle<R>| thread.join().expect("a thread failed");
        threads.into_iter().map(join).collect()
    })
}

/// Returns the winner. The others must fail with `reason`.
#[track_caller]
fn contest(command: impl Fn() -> Command, reason: &str) -> Process {
    let rivals = (0..RIVALS).map(|_| command()).collect();
    let ends = all_at_once(rivals, |mut command| {
        let process = command.launch();
        (process.exit_code(), process)
    });
    let (mut winners, losers): (Vec<_>, Vec<_>) = ends.into_iter().partition(|end| end.0 == 0);
    assert_eq!(winners.len(), 1, "the number of winners");
    for (_, loser) in losers {
        let said = loser.stderr.whole();
        assert!(said.contains(reason), "{said:?} lacks {reason:?}");
    }
    winners.remove(0).1
}

fn conflicting_commands_have_one_winner(case: &Case) {
    contests(case, 1);
}

pub fn contests(case: &Case, repeats: usize) {
    let bundle = small(case, IDLE);
    let on_id = |verb| case.command(&[verb, &bundle.id]);
    for _ in 0..repeats {
        let creator = contest(|| bundle.command(&["create"]), "already exists");
        contest(|| on_id("start"), "already running");
        creator.wait_for("ready\n");
        contest(|| on_id("pause"), "not running");
        contest(|| on_id("resume"), "not paused");
        let pid = parse(&on_id("state").finish().succeeds())["pid"].as_i64();
        case.runtime(&["kill", &bundle.id, "KILL"]).succeeds();
        assert_eq!(exit_code_of(pid.unwrap().try_into().unwrap()), 137);
        contest(|| on_id("delete"), "does not exist");
        assert_eq!(creator.stdout.whole(), "ready\n");
    }
}

fn a_short_storm_on_one_id_ends_cleanly(case: &Case) {
    storms(case, 1);
}

/// Each has a new container, and rivals that send it any command at all. They may be refused, but
/// in one line; and whatever the others do, `delete --force` and `list` succeed.
pub fn storms(case: &Case, count: u64) {
    const COMMANDS: [&str; 14] = [
        "start ID",
        "pause ID",
        "pause ID",
        "resume ID",
        "resume ID",
        "exec --detach ID sleep 1000",
        "exec ID true",
        "update --pids-limit 200 ID",
        "kill --all ID CONT",
        "kill ID KILL",
        "state ID",
        "ps --format json ID",
        "delete ID",
        "list",
    ];
    let mut bundles = vec![small(case, IDLE)];
    if case.subject == Subject::Plain {
        bundles.push(small(case, IDLE).sharing("pid"));
    }
    for (storm, bundle) in (0..count).zip(bundles.iter().cycle()) {
        eprintln!("# seed {}, storm {storm}", Dice::seed());
        let create = format!("create --bundle {} ID", bundle.folder);
        let send = |line: &str| {
            let line = line.replace("ID", &bundle.id);
            let process = case.command(&line.split(' ').collect::<Vec<_>>()).launch();
            let (code, said) = (process.exit_code(), process.stderr);
            let may_fail = !line.starts_with("list") && !line.contains("--force");
            let was_killed = code == 137 && line.starts_with("exec");
            if code != 0 && !was_killed {
                let said = said.whole();
                let is_refusal = [1, 255].contains(&code) && said.lines().count() == 1;
                assert!(may_fail && is_refusal, "{line}: status {code}: {said}");
            }
        };
        bundle.command(&["create"]).launch().detached();
        let dice = (0..RIVALS as u64).map(|rival| (rival, Dice::new(storm << 8 | rival)));
        let rivals = |(rival, mut dice): (u64, Dice)| {
            for _ in 0..=dice.below(8) {
                send(COMMANDS[dice.index(&COMMANDS)]);
            }
            match rival {
                0 if dice.one_in(3) => send(&create),
                _ => send(["delete --force ID", "pause ID", "list"][dice.index(&[(); 3])]),
            }
        };
        // An exec waits for as long as a pause lasts, so somebody must outlast the others.
        thread::scope(|scope| {
            let storm = scope.spawn(|| all_at_once(dice.collect(), rivals));
            while !storm.is_finished() {
                send("resume ID");
            }
        });
        all_at_once(
            vec!["delete --force ID", "pause ID", "delete --force ID"],
            send,
        );
        case.assert_nothing_is_left();
    }
}
