//! The worker's state.

use std::cell::{Ref, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::{Semaphore, watch};

use crate::journal::Journal;
use crate::known::Known;
use crate::rules::Rules;
use crate::slots::Slots;
use crate::sockets::Sockets;

/// What the tasks share. They all run on one thread.
pub struct Gateway {
    pub rules: watch::Sender<Rc<Rules>>,
    pub known: RefCell<Known>,
    pub journal: Journal,
    pub sockets: Sockets,
    pub connections: Slots,
    pub lookups: Slots,
    /// Of bodies that are read whole before they are judged.
    pub held_bytes: Arc<Semaphore>,
    /// HTTP/2 requests under way.
    pub streams: Arc<Semaphore>,
    /// HTTP/2 connections with large windows.
    pub wide_windows: Arc<Semaphore>,
}

impl Gateway {
    pub fn rules(&self) -> Rc<Rules> {
        self.rules.borrow().clone()
    }

    pub fn known(&self) -> Ref<'_, Known> {
        self.known.borrow()
    }
}
