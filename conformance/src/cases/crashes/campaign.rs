//! Round after round with one ID: a step, a SIGKILL in the middle of it, and a look at what is left.
//!
//! The seed fixes the plans. Where a moment falls within its step also depends on the machine.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use super::engine::{Engine, Pending};
use super::plan::{Deck, Plan, Step, Victim};
use super::surroundings::Surroundings;
use super::truth::{Examiner, STARTED};
use crate::harness::{Bundle, Case, Census, Dice, Watched, wait_until};

struct Campaign<'a> {
    case: &'a Case,
    surroundings: Surroundings<'a>,
    /// How long each step has taken when nobody was killed, in order of length.
    spans: BTreeMap<Step, Vec<Duration>>,
    tally: BTreeMap<String, usize>,
}

/// Only a signal that arrives while its step is under way counts as one of the `kills`.
pub fn run(case: &Case, kills: usize) {
    let mut campaign = Campaign {
        case,
        surroundings: Surroundings::new(case),
        spans: BTreeMap::new(),
        tally: BTreeMap::new(),
    };
    let (mut deck, mut bundle) = (Deck::new(case.subject), case.shell(""));
    let base = bundle.spec.clone();
    let (mut hits, mut rounds) = (0, 0);
    while hits < kills {
        rounds += 1;
        assert!(rounds < 3 * kills + 20, "only {hits} signals came in time");
        let plan = deck.deal();
        eprintln!("# seed {}, round {rounds}: {plan:?}", Dice::seed());
        bundle = campaign.shape(bundle.based_on(base.clone()), plan);
        hits += usize::from(campaign.round(&bundle, plan));
        campaign.surroundings.assert_as_before(&bundle.id);
    }
    let (subject, tally) = (case.subject, campaign.tally);
    println!("{subject}: {hits} kills in {rounds} rounds: {tally:?}");
}

impl Campaign<'_> {
    fn shape<'b>(&self, bundle: Bundle<'b>, plan: Plan) -> Bundle<'b> {
        let _ = fs::remove_file(bundle.in_root(STARTED));
        let mut bundle = bundle
            .script(&format!("sleep 100000 & : >{STARTED}; wait"))
            .set("/linux/resources/memory/limit", 32 << 20);
        if plan.under_policy {
            bundle = bundle.set("/annotations/io.runtier.policy", "offline");
        }
        if plan.shares_pids {
            bundle = bundle.sharing("pid");
        }
        if plan.joins_network {
            bundle = bundle.joining("network", &self.surroundings.network.path());
        }
        bundle
    }

    /// Returns whether the signal came in time.
    fn round(&mut self, bundle: &Bundle, plan: Plan) -> bool {
        let (case, engine) = (self.case, Engine::new(self.case, bundle, plan));
        let mut examiner = Examiner {
            case,
            bundle,
            first: None,
        };
        for step in [Step::Create, Step::Start] {
            if step < plan.step {
                self.complete(step, engine.begin(step), Instant::now());
                examiner.first = Watched::open(examiner.claim().1);
            }
        }
        if plan.paused {
            engine.pause();
        }
        let hit = self.strike(&engine, &bundle.id, plan);
        if hit {
            self.count(format!("killed {:?}", plan.victim));
            self.count(format!("during {:?}", plan.step));
            if plan.under_policy {
                self.count("under a policy".into());
            }
        }
        if hit && plan.examined {
            if plan.victim.ends_the_container() && plan.step != Step::Create {
                let has_ended = || ["stopped", "absent"].contains(&examiner.claim().0.as_str());
                wait_until("the container stops", has_ended);
            }
            // A dead shim's helper goes on to make its container, and then removes it again.
            let helper = || Victim::Helper.find(&mut Census::default(), &bundle.id);
            wait_until("no helper is at work", || helper().is_none());
            let status = examiner.proved_status();
            let has_ended = ["stopped", "absent"].contains(&status.as_str());
            assert!(!has_ended || !must_survive(plan), "it is {status}");
            if plan.under_policy && plan.joins_network && must_survive(plan) {
                assert!(!self.surroundings.lets_traffic_out(), "the policy has gone");
            }
            self.count(format!("then {status}"));
        }
        engine.clean_up();
        hit
    }

    fn complete(&mut self, step: Step, pending: Pending, begun: Instant) {
        wait_until("the step ends", || {
            pending.ends_within(Duration::from_secs(1))
        });
        let spans = self.spans.entry(step).or_default();
        spans.push(begun.elapsed());
        spans.sort();
        pending.outcome().expect("nobody was killed");
    }

    fn strike(&mut self, engine: &Engine, id: &str, plan: Plan) -> bool {
        let mut census = Census::default();
        census.descendants();
        let usual = (self.spans.get(&plan.step)).map(|spans| spans[(spans.len() - 1) / 2]);
        let (pending, begun) = (engine.begin(plan.step), Instant::now());
        let mut delay = usual.map(|usual| usual * plan.moment / 1000);
        while delay.is_some_and(|delay| !pending.ends_within(delay)) {
            let found;
            let victim = match plan.victim {
                Victim::Runtime | Victim::Shim => engine.asked(&pending),
                other => {
                    found = other.find(&mut census, id);
                    found.as_ref()
                }
            };
            if let Some(victim) = victim
                && !pending.ends_within(Duration::ZERO)
                && victim.kill()
            {
                eprintln!("# killed after {:?}", begun.elapsed());
                wait_until("the victim dies", || victim.has_exited());
                let outcome = pending.outcome();
                eprintln!("# the step's outcome: {outcome:?}");
                // One that succeeds was already exiting.
                return outcome.is_err() || plan.victim != Victim::Runtime;
            }
            // The victim is not born yet.
            delay = usual.map(|usual| usual / 50);
            assert!(begun.elapsed().as_secs() < 1200, "the step does not end");
        }
        self.complete(plan.step, pending, begun);
        false
    }

    fn count(&mut self, what: String) {
        *self.tally.entry(what).or_default() += 1;
    }
}

/// A step that is not meant to end the container must not do so when it is cut short.
fn must_survive(plan: Plan) -> bool {
    let is_harmless = match plan.step {
        Step::Start | Step::Exec => true,
        Step::Checkpoint => plan.leave_running,
        Step::Create | Step::Delete => false,
    };
    is_harmless && !plan.victim.ends_the_container()
}
