//! A bound on how much is under way, in which what nobody waits for gives way to what is new.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use tokio::sync::Notify;

pub struct Slots(Rc<Table>);

struct Table {
    most: Cell<usize>,
    /// By age.
    taken: RefCell<BTreeMap<u64, Rc<Holder>>>,
    count: Cell<u64>,
}

#[derive(Default)]
struct Holder {
    is_evictable: Cell<bool>,
    eviction: Notify,
}

/// Dropping it frees it.
pub struct Slot {
    table: Rc<Table>,
    number: u64,
    holder: Rc<Holder>,
}

impl Slots {
    pub fn new(most: usize) -> Self {
        Self(Rc::new(Table {
            most: most.into(),
            taken: RefCell::default(),
            count: Cell::default(),
        }))
    }

    /// A free one, or else the oldest that may be evicted.
    pub fn take(&self) -> Option<Slot> {
        let mut taken = self.0.taken.borrow_mut();
        if taken.len() >= self.0.most.get() {
            let mut evictable = taken.extract_if(.., |_, holder| holder.is_evictable.get());
            evictable.next()?.1.eviction.notify_one();
        }
        let (number, holder) = (self.0.count.get(), Rc::<Holder>::default());
        self.0.count.set(number + 1);
        taken.insert(number, holder.clone());
        Some(Slot {
            table: self.0.clone(),
            number,
            holder,
        })
    }

    /// Evicts all, for good, and waits until they have let go.
    pub async fn close(&self) {
        self.0.most.set(0);
        for holder in self.0.taken.take().values() {
            holder.eviction.notify_one();
        }
        while Rc::strong_count(&self.0) > 1 {
            tokio::task::yield_now().await;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.0.most.get() == 0
    }
}

impl Slot {
    pub fn make_evictable(&self) {
        self.holder.is_evictable.set(true);
    }

    pub async fn evicted(&self) {
        self.holder.eviction.notified().await;
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.table.taken.borrow_mut().remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn only_the_oldest_evictable_slot_gives_way() {
        let slots = Slots::new(3);
        let held = [(); 3].map(|()| slots.take().unwrap());
        assert!(slots.take().is_none());
        held[1..].iter().for_each(Slot::make_evictable);
        let _new = slots.take().unwrap();
        let mut context = Context::from_waker(Waker::noop());
        let evicted = (held.each_ref()).map(|it| pin!(it.evicted()).poll(&mut context).is_ready());
        assert_eq!(evicted, [false, true, false]);
    }
}
