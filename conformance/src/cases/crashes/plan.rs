//! Who is killed, and during what.

use crate::differences::has_own_kernel;
use crate::harness::{Census, Descendant, Dice, Subject, Watched};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Create,
    Start,
    Exec,
    Checkpoint,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Victim {
    Runtime,
    Shim,
    /// The shim's short-lived copy, which does there what the runtime does.
    Helper,
    /// The container's first process on the host. With a guest, that is the supervisor.
    First,
    /// The VMM, or gVisor's kernel.
    Kernel,
    /// The command that starts a sandbox.
    Runsc,
    Gofer,
    Gateway,
}

impl Victim {
    /// The runtime and the shim are not looked for: whoever starts them knows them.
    pub fn find(self, census: &mut Census, id: &str) -> Option<Watched> {
        let is_inside = |each: &Descendant| each.shows("cgroup", id);
        let matches = |each: &Descendant| match self {
            Self::Runtime | Self::Shim => false,
            Self::Helper => each.shows("cmdline", "\0assist\0") && !is_inside(each),
            Self::First => is_inside(each),
            Self::Kernel => {
                (each.name == "runtier-vmm" || each.shows("cmdline", "runsc-sandbox\0"))
                    && is_inside(each)
            }
            Self::Runsc => each.name == "runsc" && is_inside(each),
            Self::Gofer => each.shows("cmdline", "runsc-gofer\0") && is_inside(each),
            Self::Gateway => each.name == "runtier-gateway",
        };
        Watched::open(census.descendants().into_iter().find(matches)?.pid)
    }

    pub fn ends_the_container(self) -> bool {
        matches!(self, Self::First | Self::Kernel | Self::Runsc | Self::Gofer)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub victim: Victim,
    pub step: Step,
    /// How far into the step's usual time the signal comes, in thousandths.
    pub moment: u32,
    pub through_shim: bool,
    pub under_policy: bool,
    pub shares_pids: bool,
    pub joins_network: bool,
    pub paused: bool,
    pub leave_running: bool,
    /// Otherwise the deletion follows at once, while orphans may still be at work.
    pub examined: bool,
}

/// Deals every pair of a victim and a step before it repeats one.
pub struct Deck {
    subject: Subject,
    dice: Dice,
    left: Vec<(Victim, Step)>,
}

impl Deck {
    pub fn new(subject: Subject) -> Self {
        Self {
            subject,
            dice: Dice::new(subject as u64),
            left: Vec::new(),
        }
    }

    fn pairs(&self) -> Vec<(Victim, Step)> {
        use Victim::{First, Gateway, Gofer, Helper, Kernel, Runsc, Runtime, Shim};
        let mut steps = vec![Step::Create, Step::Start, Step::Exec, Step::Delete];
        let victims = if has_own_kernel(self.subject) {
            steps.push(Step::Checkpoint);
            vec![Runtime, Shim, Helper, First, Kernel, Gateway]
        } else {
            // The runtime does most of the work, so it gets a double share.
            vec![Runtime, Runtime, Shim, Helper, First, Gateway]
        };
        let with_steps = |victim| steps.iter().map(move |step| (victim, *step));
        let mut pairs: Vec<_> = victims.into_iter().flat_map(with_steps).collect();
        if self.subject == Subject::Gvisor {
            pairs.extend(with_steps(Gofer).chain([(Runsc, Step::Create)]));
        }
        pairs
    }

    pub fn deal(&mut self) -> Plan {
        if self.left.is_empty() {
            self.left = self.pairs();
        }
        let dice = &mut self.dice;
        let (victim, step) = self.left.swap_remove(dice.index(&self.left));
        let through_shim = match victim {
            Victim::Runtime => false,
            Victim::Shim | Victim::Helper => true,
            // The shim deletes only what has stopped, which leaves nobody to kill.
            _ => step != Step::Delete && dice.one_in(3),
        };
        let may_pause = step == Step::Checkpoint || step == Step::Delete && !through_shim;
        let under_policy = dice.one_in(4) || victim == Victim::Gateway;
        Plan {
            victim,
            step,
            moment: dice.below(1000),
            through_shim,
            under_policy,
            shares_pids: dice.one_in(2) && self.subject == Subject::Plain && !under_policy,
            joins_network: dice.one_in(2),
            // On cgroup v1 a frozen process does not die.
            paused: dice.one_in(3) && may_pause && !victim.ends_the_container(),
            leave_running: !dice.one_in(3),
            examined: !dice.one_in(3),
        }
    }
}
