//! The containers of a live guest.

use crate::backend::guest::control::{Census, Order, PATIENCE, Resident};
use crate::backend::guest::reach::ask;
use crate::model::{Error, Layout, Result};
use crate::state::{Container, Roster};

pub struct Pod {
    pub roster: Roster,
    pub census: Census,
    /// In the order of the census, so the sandbox comes first.
    pub members: Vec<Member>,
}

pub struct Member {
    pub container: Container,
    pub layout: Layout,
    pub is_waiting: bool,
}

impl Pod {
    pub fn of(sandbox: &Container) -> Result<Self> {
        let census = ask(sandbox, Order::Census, PATIENCE)?.0.into_census()?;
        // Afterwards, since a member is on it before it joins.
        let roster = Roster::read(sandbox)?;
        let member = |resident: &Resident| {
            let layout = roster
                .layout_of(sandbox, &resident.id)
                .ok_or_else(has_changed)?;
            Ok(Member {
                container: sandbox.sibling(&resident.id)?,
                layout: layout.clone(),
                is_waiting: resident.is_waiting,
            })
        };
        let members = census
            .containers
            .iter()
            .map(member)
            .collect::<Result<_>>()?;
        Ok(Self {
            roster,
            census,
            members,
        })
    }
}

pub fn has_changed() -> Error {
    Error::Pod("a container of the pod has started or ended meanwhile".into())
}
