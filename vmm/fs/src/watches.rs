//! What the host watches for the guest, and the events that the guest has yet to fetch.

use std::collections::{HashMap, VecDeque};
use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::inotify::{self, ReadFlags, WatchFlags};
use rustix::io::{Errno, Result, read, retry_on_intr, write};
use rustix::path::DecInt;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};

use crate::lock;
use crate::nodes::NodeId;

/// As many as Linux queues by default.
const MAX_PENDING: usize = 16384;
/// How often the guest compares its clock with the host's, unless that is set.
const CLOCK_SECONDS: i64 = 60;
/// All but reads, which no cache depends on.
const CHANGES: WatchFlags = WatchFlags::ALL_EVENTS
    .difference(WatchFlags::ACCESS.union(WatchFlags::OPEN))
    .difference(WatchFlags::CLOSE_NOWRITE);

/// With no flag, it asks the guest to look at the clock.
pub struct Event {
    pub place: Place,
    pub flags: ReadFlags,
    pub cookie: u32,
}

/// A watched node itself, or one of its entries.
#[derive(Clone, Default, PartialEq)]
pub struct Place(pub NodeId, pub Option<CString>);

pub struct Watches {
    inotify: OwnedFd,
    timer: OwnedFd,
    /// Readable when the listener has to look at the state again.
    news: OwnedFd,
    is_in_use: AtomicBool,
    listener: Mutex<()>,
    state: Mutex<State>,
    limit: usize,
}

#[derive(Default)]
struct State {
    /// A file that is shared twice has one watch and two nodes.
    nodes: HashMap<i32, Vec<NodeId>>,
    watches: HashMap<NodeId, i32>,
    /// What the server is causing right now, and the guest's kernel reports by itself.
    own: Vec<(Place, ReadFlags)>,
    pending: VecDeque<Event>,
    is_suspended: bool,
}

/// Until it is dropped, the events that it names are taken for the guest's own.
pub struct OwnChange<'a>(&'a Watches, Vec<(Place, ReadFlags)>);

impl Drop for OwnChange<'_> {
    fn drop(&mut self) {
        let state = &mut *lock(&self.0.state);
        self.0.collect(state);
        for own in &self.1 {
            let index = state.own.iter().position(|other| other == own);
            index.map(|index| state.own.swap_remove(index));
        }
        if !state.pending.is_empty() {
            self.0.wake();
        }
    }
}

impl State {
    fn queue(&mut self, place: Place, flags: ReadFlags, cookie: u32) {
        let flags = match self.pending.len() {
            ..MAX_PENDING => flags,
            MAX_PENDING => ReadFlags::QUEUE_OVERFLOW,
            _ => return,
        };
        self.pending.push_back(Event {
            place,
            flags,
            cookie,
        });
    }
}

impl Watches {
    pub fn new(inotify: OwnedFd, limit: usize) -> Result<Self> {
        rustix::io::ioctl_fionbio(&inotify, true)?;
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let watches = Self {
            inotify,
            timer: timerfd_create(TimerfdClockId::Realtime, flags)?,
            news: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            is_in_use: AtomicBool::new(false),
            listener: Mutex::default(),
            state: Mutex::default(),
            limit,
        };
        watches.set_timer().map(|()| watches)
    }

    /// It also goes off when the host's clock is stepped, or the host wakes from sleep.
    fn set_timer(&self) -> Result<()> {
        let mut it_value = clock_gettime(ClockId::Realtime);
        it_value.tv_sec += CLOCK_SECONDS;
        let time = Itimerspec {
            it_interval: Timespec::default(),
            it_value,
        };
        let flags = TimerfdTimerFlags::ABSTIME | TimerfdTimerFlags::CANCEL_ON_SET;
        match timerfd_settime(&self.timer, flags, &time) {
            // It is set all the same.
            Err(Errno::CANCELED) => Ok(()),
            result => result.map(drop),
        }
    }

    pub fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    pub fn add(&self, id: NodeId, path: DecInt) -> Result<()> {
        {
            let watches = &lock(&self.state).watches;
            if watches.len() >= self.limit && !watches.contains_key(&id) {
                return Err(Errno::NOSPC);
            }
        }
        self.is_in_use.store(true, Relaxed);
        let watch = inotify::add_watch(&self.inotify, path, CHANGES | WatchFlags::EXCL_UNLINK)?;
        let state = &mut *lock(&self.state);
        if state.watches.get(&id) != Some(&watch) {
            self.remove_from(state, id);
            state.watches.insert(id, watch);
            state.nodes.entry(watch).or_default().push(id);
        }
        Ok(())
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        lock(&self.state).watches.keys().copied().collect()
    }

    /// Tells every watcher that it has missed events.
    pub fn report_overflow(&self) {
        lock(&self.state).queue(Place::default(), ReadFlags::QUEUE_OVERFLOW, 0);
    }

    pub fn remove(&self, id: NodeId) {
        self.remove_from(&mut lock(&self.state), id);
    }

    pub fn clear(&self) {
        let state = &mut *lock(&self.state);
        for id in state.watches.keys().copied().collect::<Vec<_>>() {
            self.remove_from(state, id);
        }
        state.pending.clear();
    }

    fn remove_from(&self, state: &mut State, id: NodeId) {
        let Some(watch) = state.watches.remove(&id) else {
            return;
        };
        let nodes = state.nodes.entry(watch).or_default();
        nodes.retain(|node| *node != id);
        if nodes.is_empty() {
            state.nodes.remove(&watch);
            // It is gone already if its file is.
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    /// `None` if none of the places is watched.
    pub fn expect(&self, mut own: Vec<(Place, ReadFlags)>) -> Option<OwnChange<'_>> {
        let state = &mut *lock(&self.state);
        own.retain(|(Place(node, _), _)| state.watches.contains_key(node));
        if own.is_empty() {
            return None;
        }
        // What has happened so far is somebody else's doing.
        self.collect(state);
        state.own.extend(own.iter().cloned());
        Some(OwnChange(self, own))
    }

    fn collect(&self, state: &mut State) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        // The host may be changing files as fast as they are read here.
        for count in 0.. {
            if count >= MAX_PENDING && reader.is_buffer_empty() {
                break;
            }
            let Ok(event) = reader.next() else {
                break;
            };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                state.queue(Place::default(), flags, 0);
            }
            for node in state.nodes.get(&event.wd()).cloned().unwrap_or_default() {
                let place = Place(node, event.file_name().map(Into::into));
                let is_own = |own: &(Place, ReadFlags)| own.0 == place && own.1.intersects(flags);
                if flags.contains(ReadFlags::IGNORED) {
                    self.remove_from(state, node);
                } else if flags.bits() & CHANGES.bits() != 0 && !state.own.iter().any(is_own) {
                    state.queue(place, flags, event.cookie());
                }
            }
        }
    }

    fn wake(&self) {
        // It fails only when the counter is full, and then the listener wakes anyway.
        let _ = write(&self.news, &1_u64.to_ne_bytes());
    }

    /// While suspended, [`Self::wait`] returns at once.
    pub fn set_suspended(&self, is_suspended: bool) {
        lock(&self.state).is_suspended = is_suspended;
        self.wake();
    }

    /// Waits for events, and takes them for as long as `fits` says so.
    pub fn wait(&self, mut fits: impl FnMut(&Event) -> bool) -> Result<Vec<Event>> {
        let _only_one = self.listener.try_lock().map_err(|_| Errno::BUSY)?;
        loop {
            let _ = read(&self.news, &mut [0; 8]);
            let mut state = lock(&self.state);
            if state.is_suspended {
                return Ok(Vec::new());
            }
            if read(&self.timer, &mut [0; 8]) != Err(Errno::AGAIN) {
                self.set_timer()?;
                state.pending.push_front(Event {
                    place: Place::default(),
                    flags: ReadFlags::empty(),
                    cookie: 0,
                });
            }
            self.collect(&mut state);
            if !state.pending.is_empty() {
                let count = state.pending.iter().take_while(|event| fits(event)).count();
                return Ok(state.pending.drain(..count).collect());
            }
            drop(state);
            let sources = [&self.inotify, &self.timer, &self.news];
            let mut sources = sources.map(|source| PollFd::new(source, PollFlags::IN));
            retry_on_intr(|| poll(&mut sources, None))?;
        }
    }
}
