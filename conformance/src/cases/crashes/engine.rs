//! Takes a container through its steps, by the command line or through the shim.

use std::os::fd::AsFd;
use std::time::Duration;

use super::plan::{Plan, Step};
use crate::harness::{
    Bundle, Call, Case, Launch, Message, Process, Shim, Watched, is_readable_within,
};

pub struct Engine<'a> {
    case: &'a Case,
    bundle: &'a Bundle<'a>,
    plan: Plan,
    shim: Option<Shim<'a>>,
}

/// A step that has begun.
pub enum Pending {
    /// Without a pidfd, it has ended already.
    Command(Process, Option<Watched>),
    Call(Call),
}

impl<'a> Engine<'a> {
    pub fn new(case: &'a Case, bundle: &'a Bundle<'a>, plan: Plan) -> Self {
        Self {
            case,
            bundle,
            plan,
            shim: plan.through_shim.then(|| Shim::start(bundle)),
        }
    }

    pub fn begin(&self, step: Step) -> Pending {
        match &self.shim {
            Some(shim) => Pending::Call(self.call(shim, step)),
            None => {
                let process = self.command(step);
                let watched = process.watch();
                Pending::Command(process, watched)
            }
        }
    }

    fn command(&self, step: Step) -> Process {
        let (id, image) = (self.bundle.id.as_str(), self.case.path("image"));
        let arguments = match step {
            Step::Create => {
                // The transcript then has the console of a guest that died by itself.
                let log = format!("/proc/{}/fd/2", std::process::id());
                return self.bundle.command(&["--log", &log, "create"]).launch();
            }
            Step::Start => vec!["start", id],
            Step::Exec => vec!["exec", id, "true"],
            Step::Checkpoint if self.plan.leave_running => {
                vec!["checkpoint", "--leave-running", "--image-path", &image, id]
            }
            Step::Checkpoint => vec!["checkpoint", "--image-path", &image, id],
            Step::Delete => vec!["delete", "--force", id],
        };
        self.case.command(&arguments).launch()
    }

    fn call(&self, shim: &Shim, step: Step) -> Call {
        match step {
            Step::Create => shim.send("Create", shim.creation()),
            Step::Start => shim.send("Start", shim.request()),
            Step::Exec => shim.send("Start", shim.add_exec("once")),
            Step::Checkpoint => {
                let options = Message::default().number(1, (!self.plan.leave_running).into());
                let request = shim.request().bytes(2, self.case.path("image"));
                shim.send("Checkpoint", request.any(3, options))
            }
            Step::Delete => {
                shim.stop();
                shim.send("Delete", shim.request())
            }
        }
    }

    pub fn pause(&self) {
        match &self.shim {
            Some(shim) => shim.call("Pause", shim.request()).unwrap(),
            None => drop(self.case.runtime(&["pause", &self.bundle.id]).succeeds()),
        }
    }

    /// The runtime or the shim, whichever was asked for the step.
    pub fn asked<'p>(&'p self, pending: &'p Pending) -> Option<&'p Watched> {
        match pending {
            Pending::Command(_, watched) => watched.as_ref(),
            Pending::Call(_) => self.shim.as_ref().map(|shim| &shim.server),
        }
    }

    pub fn clean_up(self) {
        let delete = ["delete", "--force", &self.bundle.id];
        match self.shim {
            Some(shim) => shim.dismiss(),
            None => drop(self.case.runtime(&delete).succeeds()),
        }
    }
}

impl Pending {
    pub fn ends_within(&self, limit: Duration) -> bool {
        let source = match self {
            Self::Command(_, watched) => watched.as_ref().map(AsFd::as_fd),
            Self::Call(call) => Some(call.as_fd()),
        };
        source.is_none_or(|source| is_readable_within(source, limit))
    }

    #[track_caller]
    pub fn outcome(self) -> Result<(), String> {
        match self {
            Self::Call(call) => call.answer(),
            Self::Command(process, _) => match process.exit_code() {
                0 => Ok(()),
                code => Err(format!("status {code}: {}", process.stderr.so_far())),
            },
        }
    }
}
