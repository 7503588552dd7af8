//! Which VMM runs the guest now, if any. A suspended guest has none, and gets a new one to wake.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use runtier_container::Context;
use runtier_jail::{Ends, Start};
use runtier_network::{Topology, wake_filter};
use runtier_vmm::Controller;

use super::running::Running;
use super::suspension::Suspended;
use super::vmm::Vmm;
use super::vmm_files::VmmFiles;
use crate::backend::footprint::{lock, spawn_thread};
use crate::backend::guest::supervisor::{Death, Monitor};
use crate::backend::proxy::FAILURE;
use crate::model::guest_error::{Error, Result};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(10);

/// It must be used only by threads that live in the root that `share::enter` builds.
pub struct Runner {
    files: VmmFiles,
    tap: OwnedFd,
    /// It is not empty while the guest is suspended.
    mark: Option<File>,
    executions: Option<OwnedFd>,
    pub oom_score: Mutex<Option<i32>>,
    state: Mutex<State>,
}

/// What a guest has of the host's files, apart from the share.
#[derive(Default)]
pub struct Storage {
    pub disk: Option<File>,
    /// The file that says whether it is suspended.
    pub mark: Option<File>,
    /// The FIFO for the programs that it executes.
    pub executions: Option<OwnedFd>,
}

pub enum State {
    Running(Running),
    Suspended(Arc<Suspended>),
    Ended,
}

/// Dropping it ends the guest.
pub struct Owner(pub Arc<Runner>);

impl Runner {
    pub fn start(
        files: VmmFiles,
        [inbox, tap]: [OwnedFd; 2],
        start: Start,
        storage: Storage,
    ) -> Result<Owner> {
        let runner = Self {
            files,
            tap,
            mark: storage.mark,
            executions: storage.executions,
            oom_score: Mutex::default(),
            state: Mutex::new(State::Ended),
        };
        *lock(&runner.state) = State::Running(runner.launch(start, inbox, storage.disk)?);
        Ok(Owner(runner.into()))
    }

    /// It does not wait for the VMM to set itself up.
    pub fn launch(&self, start: Start, inbox: OwnedFd, disk: Option<File>) -> Result<Running> {
        let base = match &start {
            Start::Boot(_) => None,
            Start::Restore(image) | Start::Rehearse(image) | Start::Repeat(image, _) => {
                Some(&image.memory)
            }
            Start::Wake(image, suspension) => suspension.base.as_ref().or(Some(&image.memory)),
        };
        let (base, (controller, control)) = (
            base.map(duplicate).transpose()?,
            Controller::pair().action("create a socket pair")?,
        );
        let ends = Ends {
            offers: inbox,
            control,
            tap: duplicate(&self.tap)?,
            disk: disk.as_ref().map(duplicate).transpose()?,
            executions: self.executions.as_ref().map(duplicate).transpose()?,
        };
        let oom_score = *lock(&self.oom_score);
        Ok(Running {
            vmm: Vmm::start(self.files.try_clone()?, ends, start, oom_score)?,
            controller: controller.into(),
            base,
            disk,
        })
    }

    /// The state, which is [`State::Running`].
    pub fn awake(&self) -> Result<Awake<'_>> {
        let mut state = lock(&self.state);
        if let State::Suspended(suspended) = &*state {
            let (start, inbox, disk) = suspended.start()?;
            let running = self.launch(start, inbox, disk)?.once_it_answers();
            let running =
                running.map_err(|error| Error::Reported(format!("wake the guest: {error}")))?;
            suspended.end();
            *state = State::Running(running);
            self.set_mark(false);
            let _ = wake_filter::detach(self.tap.as_fd());
        }
        match &*state {
            State::Running(_) => Ok(Awake(state)),
            _ => Err(Error::Reported("the guest has stopped".into())),
        }
    }

    pub fn controller(&self) -> Result<Arc<Controller>> {
        Ok(self.awake()?.controller.clone())
    }

    /// It does not wake the guest.
    pub fn controller_if_running(&self) -> Option<Arc<Controller>> {
        match &*lock(&self.state) {
            State::Running(running) => Some(running.controller.clone()),
            _ => None,
        }
    }

    /// With `traffic`, it does nothing if the guest's has changed.
    pub fn suspend(
        self: &Arc<Self>,
        folder: &OwnedFd,
        network: &Topology,
        traffic: Option<u64>,
    ) -> Result<()> {
        let mut running = self.awake()?;
        // First, so that the guest takes the broadcasts that are already there.
        wake_filter::attach(self.tap.as_fd(), network).action("filter the tap")?;
        let taken = Suspended::take(&running, folder, traffic).and_then(|suspended| {
            let (runner, suspended) = (self.clone(), suspended.map(Arc::new));
            let watch = suspended
                .clone()
                .map(|it| spawn_thread(move || runner.wake_when_needed(&it)));
            watch.transpose().map(|_| suspended)
        });
        if let Ok(Some(suspended)) = taken {
            *running.0 = State::Suspended(suspended);
            self.set_mark(true);
            return Ok(());
        }
        let _ = wake_filter::detach(self.tap.as_fd());
        let resumed = running.controller.resume().action("resume the guest");
        taken.and(Ok(resumed?))
    }

    fn wake_when_needed(&self, suspended: &Arc<Suspended>) {
        let mut delay = FIRST_RETRY;
        while suspended.is_needed(self.tap.as_fd()) {
            let Err(error) = self.awake() else {
                return;
            };
            log::error!("{error}");
            std::thread::sleep(delay);
            delay = LAST_RETRY.min(delay * 2);
        }
    }

    fn set_mark(&self, is_suspended: bool) {
        // A hole takes no room on a full disk.
        let _ = self.mark.as_ref().map(|it| it.set_len(is_suspended.into()));
    }

    fn end(&self) -> Option<Vmm> {
        match std::mem::replace(&mut *lock(&self.state), State::Ended) {
            State::Running(running) => Some(running.vmm),
            State::Suspended(suspended) => {
                suspended.end();
                None
            }
            State::Ended => None,
        }
    }
}

/// While it lasts, no other VMM takes this one's place.
pub struct Awake<'a>(MutexGuard<'a, State>);

impl std::ops::Deref for Awake<'_> {
    type Target = Running;

    fn deref(&self) -> &Running {
        match &*self.0 {
            State::Running(running) => running,
            _ => unreachable!("`awake` has checked it"),
        }
    }
}

impl std::ops::DerefMut for Awake<'_> {
    fn deref_mut(&mut self) -> &mut Running {
        match &mut *self.0 {
            State::Running(running) => running,
            _ => unreachable!("`awake` has checked it"),
        }
    }
}

impl Monitor for Owner {
    fn has_ended(&self) -> bool {
        matches!(&*lock(&self.0.state), State::Running(running) if running.vmm.has_ended())
    }

    fn end(self: Box<Self>) {
        if let Some(vmm) = self.0.end() {
            vmm.end_without_waiting(self.0.files.kvm.as_fd());
        }
    }

    fn post_mortem(self: Box<Self>, symptom: Error) -> Death {
        match self.0.end() {
            Some(vmm) => Box::new(vmm).post_mortem(symptom),
            None => Death {
                cause: symptom,
                status: FAILURE,
            },
        }
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.end();
    }
}

fn duplicate(fd: impl AsFd) -> Result<OwnedFd> {
    Ok((fd.as_fd().try_clone_to_owned()).action("duplicate a descriptor")?)
}
