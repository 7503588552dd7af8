//! A gVisor guest in its supervisor: from its start to a checkpoint.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use runtier_container::Context;
use runtier_container::channel::Channel;
use runtier_container::rootfs::clone_tree;
use runtier_network::Layer;
use runtier_protocol::{ProcessKey, Request, SHARE, TAP_PORT};
use rustix::fs::CWD;

use super::init::{Image, Saved};
use super::monitor::Waiting;
use super::programs::Programs;
use super::trace::Sink;
use crate::backend::guest::control::{Report, Verdict, receive_descriptor};
use crate::backend::guest::supervisor::{
    Agent, Boot, LINE_CHARS, Machine, Monitor, Running, Saving, Sockets, offer_streams,
};
use crate::host::relay::Held;
use crate::model::guest_error::{Error, Result, refuse, tamed};
use crate::model::{Config, Size, Tier};

pub struct GvisorBoot<'a> {
    programs: Programs,
    state_dir: &'a Path,
    image: Option<Image>,
    /// The FIFO for the programs that it executes.
    executions: Option<OwnedFd>,
    boot_seconds: u64,
    waiting: Option<Waiting>,
}

struct GvisorMachine {
    agent: Arc<Agent>,
    orders: Channel,
    tap: OwnedFd,
}

impl<'a> GvisorBoot<'a> {
    pub fn new(
        programs: Programs,
        state_dir: &'a Path,
        image: Option<Image>,
        executions: Option<OwnedFd>,
        config: &Config,
    ) -> Self {
        Self {
            programs,
            state_dir,
            image,
            executions,
            boot_seconds: config.gvisor.boot_timeout_seconds.get(),
            waiting: None,
        }
    }
}

impl Boot for GvisorBoot<'_> {
    const LAYER: Layer = Layer::Ip;
    const CAN_LOSE_A_PART: bool = true;

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        let image = self.image.iter().map(|it| it.memory.as_fd());
        image
            .chain(self.executions.as_ref().map(AsFd::as_fd))
            .collect()
    }

    fn prepare(&mut self) -> Result<()> {
        let (dir, image) = (self.state_dir, self.image.as_ref());
        let sink = self.executions.take().map(|it| Sink::open(dir, it));
        let waiting = Waiting::fork(&self.programs, dir, image, sink.transpose()?)?;
        self.waiting = Some(waiting);
        Ok(())
    }

    fn start(self, sockets: Sockets, lost: impl FnOnce(Error) + Send + 'static) -> Result<Running> {
        let (offers, inbox) = sockets.offers;
        let (stream, theirs) = UnixStream::pair().action("create a socket pair")?;
        // A peer of the jail's root, so that it gets the entries of a pod's later members.
        let share = clone_tree(CWD, SHARE, true).action("open the share")?;
        let waiting = self.waiting.expect("`prepare` comes first");
        let (runsc, orders) = waiting.start([share, theirs.into(), inbox])?;
        let monitor: Box<dyn Monitor> = Box::new(runsc);
        let agent = match self.image {
            None => Agent::greet(offers, stream, self.boot_seconds, lost),
            Some(_) => Agent::take_over(offers, stream, self.boot_seconds, lost)
                .and_then(|agent| agent.call(Request::Attach).map(|_| agent)),
        };
        let machine = agent.and_then(|agent| {
            let tap = sockets.tap;
            let machine = GvisorMachine { agent, orders, tap };
            machine.offer_tap().map(|()| machine)
        });
        match machine {
            Ok(machine) => Ok(Running {
                monitor,
                agent: machine.agent.clone(),
                machine: Box::new(machine),
                warnings: Vec::new(),
            }),
            Err(error) => Err(monitor.explain(error)),
        }
    }
}

impl Machine for GvisorMachine {
    fn resize(&self, _: Option<Size>) -> Result<Size> {
        refuse(Tier::Gvisor, "a guest of a fixed size")
    }

    fn save(&self, saving: Saving<'_>) -> Result<Verdict> {
        let folder = receive_descriptor(saving.client)?;
        let state = File::from(receive_descriptor(saving.client)?);
        let network = saving.network.hold();
        serde_json::to_writer(state, &network.settings()).action("save the guest's addresses")?;
        let calls = self.agent.hold_calls();
        (saving.check_alone)()?;
        let mut held = [saving.hold(0)?, saving.hold(1)?, saving.hold(2)?];
        // If it fails, it has let go of nothing.
        calls.call(Request::Detach)?;
        let verdict = (self.write(&folder)).and_then(|()| saving.conclude(&held, &Report::Done));
        if let Ok(Verdict::Stop) = verdict {
            // What is in the checkpoint must not be delivered here too.
            std::mem::forget((held, calls, network));
            return verdict;
        }
        let attached = (self.replace_streams(&mut held))
            .and_then(|()| calls.call(Request::Attach))
            .and_then(|_| self.offer_tap());
        drop((held, calls));
        let reconnected = attached.and_then(|()| network.reconnect());
        verdict.and_then(|verdict| reconnected.map(|()| verdict))
    }
}

impl GvisorMachine {
    fn offer_tap(&self) -> Result<()> {
        let offered = self.agent.offers().offer_file(TAP_PORT, self.tap.as_fd());
        Ok(offered.action("offer the tap")?)
    }

    fn write(&self, folder: &OwnedFd) -> Result<()> {
        self.orders.send_with(&(), folder.as_fd())?;
        let saved = self.orders.receive::<Saved>()?.map(|(saved, _)| saved);
        (saved.unwrap_or(Err("it has stopped".into()))).map_err(|reason| {
            let reason = tamed(in_plain_words(&reason).trim(), LINE_CHARS);
            Error::Reported(format!("runsc cannot save the sandbox: {reason}"))
        })
    }

    /// One that had ended is closed, so that it ends again.
    fn replace_streams(&self, held: &mut [Option<Held<'_>>; 3]) -> Result<()> {
        let streams = offer_streams(self.agent.offers(), ProcessKey::FIRST)?;
        for (number, (held, stream)) in held.iter_mut().zip(streams).enumerate() {
            let replaced = match held {
                Some(held) if number == 0 => held.replace_destination(stream),
                Some(held) => held.replace_source(stream),
                None => Ok(()),
            };
            replaced.action("replace a stream")?;
        }
        Ok(())
    }
}

/// runsc names its own steps and types, and adds a stack trace.
fn in_plain_words(reason: &str) -> String {
    let reason = reason.split(":\ngoroutine ").next().unwrap_or_default();
    let file = reason.split_once("gofer.dentry(\"").map(|(_, rest)| rest);
    match file.and_then(|it| it.split_once("\").beforeSave: deleted")) {
        // It starts with the share and the entry in it.
        Some((path, _)) => {
            let path = path.splitn(3, '/').last().unwrap_or_default();
            format!("{path} has been deleted and is still open")
        }
        None => reason
            .rsplit("encoding error: ")
            .next()
            .unwrap_or_default()
            .into(),
    }
}
