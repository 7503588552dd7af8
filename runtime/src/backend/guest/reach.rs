//! Getting an order about a container to the supervisor of its guest.

use std::borrow::Cow;
use std::time::Duration;

use super::control::{Client, Order, Report};
use crate::model::{Error, Result};
use crate::state::Container;

/// The container whose guest this one runs in, which may be itself.
pub fn sandbox_of(container: &Container) -> Result<Cow<'_, Container>> {
    let Some(id) = container.sandbox_id() else {
        return Ok(Cow::Borrowed(container));
    };
    match container.sibling(id) {
        Err(Error::NotFound) => Err(Error::NotRunning),
        other => other.map(Cow::Owned),
    }
}

/// The sandbox to send it to, and the order as its supervisor needs it.
pub fn address(container: &Container, order: Order) -> Result<(Cow<'_, Container>, Order)> {
    let order = match container.sandbox_id() {
        Some(_) => Order::Within(container.id().to_owned(), order.into()),
        None => order,
    };
    Ok((sandbox_of(container)?, order))
}

pub fn ask(container: &Container, order: Order, patience: Duration) -> Result<(Report, Client)> {
    let (sandbox, order) = address(container, order)?;
    if sandbox.cgroup().is_frozen() {
        let reason = "a paused guest cannot answer: resume the container first";
        return Err(Error::WrongState(reason.into()));
    }
    let client = Client::connect(sandbox.dir(), Some(patience))?;
    Ok((client.give(&order)?, client))
}
