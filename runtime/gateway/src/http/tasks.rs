//! The tasks that hyper starts for HTTP/2.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use hyper::rt::Executor;
use tokio::task::JoinSet;

/// They end when this is dropped, so none outlives a connection that a policy has closed.
#[derive(Default)]
pub struct Tasks(Rc<RefCell<JoinSet<()>>>);

#[derive(Clone)]
pub struct Spawner(Weak<RefCell<JoinSet<()>>>);

impl Tasks {
    pub fn spawner(&self) -> Spawner {
        Spawner(Rc::downgrade(&self.0))
    }
}

impl<F: Future + 'static> Executor<F> for Spawner {
    fn execute(&self, task: F) {
        if let Some(tasks) = self.0.upgrade() {
            let mut tasks = tasks.borrow_mut();
            while tasks.try_join_next().is_some() {}
            tasks.spawn_local(async { drop(task.await) });
        }
    }
}
