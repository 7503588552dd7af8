//! Where one connection of the sandbox's leads: its records, and the connection that we make for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use runtier_audit::Decision;
use runtier_policy::Name;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::journal;
use crate::shared::Gateway;
use crate::sockets::Side;
use crate::stream::Stream;

/// Before the next address is tried too, as in RFC 8305.
const FOR_OTHER_FAMILY: Duration = Duration::from_millis(250);
const FOR_SAME_FAMILY: Duration = Duration::from_secs(2);
const MAX_SUBSTITUTES: usize = 2;

pub struct Route {
    pub gateway: Rc<Gateway>,
    pub destination: SocketAddr,
    /// Once it is allowed, with the name that it goes by.
    granted: RefCell<Option<Option<Name>>>,
    /// Whether the server may have seen a handshake that no record tells of yet.
    is_unrecorded: Cell<bool>,
    /// Another address of that name, if the destination led nowhere.
    substitute: RefCell<Option<(Name, SocketAddr)>>,
    server: RefCell<Option<Stream>>,
}

impl Route {
    pub fn new(gateway: Rc<Gateway>, destination: SocketAddr) -> Self {
        Self {
            gateway,
            destination,
            granted: RefCell::default(),
            is_unrecorded: Cell::default(),
            substitute: RefCell::default(),
            server: RefCell::default(),
        }
    }

    /// Those under which the policy lets the sandbox go there.
    pub fn names(&self) -> BTreeSet<Name> {
        (self.gateway.known()).names_for(self.destination, &self.gateway.rules().policy)
    }

    /// The latest that [`Self::connect`] has made.
    pub fn server(&self) -> Option<Stream> {
        self.server.borrow().clone()
    }

    /// Before a connection that is made while the client has yet to say a name.
    pub fn admit(&self) -> io::Result<()> {
        let event = journal::connection(Decision::Allowed, self.destination, self.names().first());
        self.gateway.journal.admit(&event)?;
        self.is_unrecorded.set(true);
        Ok(())
    }

    pub fn allow(&self, name: Option<&Name>) -> io::Result<()> {
        let event = journal::connection(Decision::Allowed, self.destination, name);
        self.gateway.journal.record(&event)?;
        self.granted.replace(Some(name.cloned()));
        self.is_unrecorded.set(false);
        Ok(())
    }

    pub fn deny<T>(&self, reason: &'static str, name: Option<&Name>) -> io::Result<T> {
        let event = journal::connection(Decision::Denied(reason), self.destination, name);
        self.gateway.journal.record(&event)?;
        self.is_unrecorded.set(false);
        Err(io::ErrorKind::PermissionDenied.into())
    }

    /// Until a new policy forbids it.
    pub async fn until_revoked(&self) -> io::Result<()> {
        let mut changes = self.gateway.rules.subscribe();
        loop {
            changes.changed().await.map_err(io::Error::other)?;
            let (policy, granted) = (&self.gateway.rules().policy, self.granted.borrow().clone());
            let Some(name) = granted else { continue };
            let allows = |name: Option<&Name>, to| {
                policy.lists(to) || name.is_some_and(|name| policy.allows_by_name(name, to))
            };
            let substitute = self.substitute.borrow().clone();
            if !allows(name.as_ref(), self.destination)
                || substitute.is_some_and(|(name, to)| !allows(Some(&name), to))
            {
                return self.deny("the new policy closed it", name.as_ref());
            }
        }
    }

    /// The client's own connection has succeeded already, so it will try no other address of the
    /// server's. We do that for it. `asked` is the name that it has said.
    pub async fn connect(&self, asked: Option<&Name>) -> io::Result<Stream> {
        let (mut attempts, mut substitutes) = (JoinSet::new(), None);
        let attempt = |attempts: &mut JoinSet<_>, name: Option<Name>, to| {
            let gateway = self.gateway.clone();
            attempts.spawn_local(async move {
                let stream = gateway.sockets.tcp(Side::Sandbox, to).await?;
                io::Result::Ok((stream, name.map(|name| (name, to))))
            });
        };
        attempt(&mut attempts, None, self.destination);
        let (mut pause, mut failure) = (FOR_OTHER_FAMILY, None);
        loop {
            let has_failed = tokio::select! {
                Some(outcome) = attempts.join_next() => match outcome? {
                    Ok((stream, substitute)) => {
                        self.substitute.replace(substitute);
                        self.server.replace(Some(stream.clone()));
                        return Ok(stream);
                    }
                    Err(error) => {
                        failure.get_or_insert(error);
                        true
                    }
                },
                () = sleep(pause) => false,
            };
            let waiting: &mut Vec<_> = substitutes.get_or_insert_with(|| self.substitutes(asked));
            let is_due = |(_, to): &mut (Name, SocketAddr)| {
                has_failed || pause == FOR_SAME_FAMILY || to.is_ipv4() != self.destination.is_ipv4()
            };
            if let Some((name, to)) = waiting.pop_if(is_due) {
                let event = journal::connection(Decision::Allowed, to, Some(&name));
                if self.gateway.rules().policy.allows_by_name(&name, to) {
                    self.gateway.journal.record(&event)?;
                    attempt(&mut attempts, Some(name), to);
                }
            }
            if attempts.is_empty() && waiting.is_empty() {
                return Err(failure.expect("each attempt has failed"));
            }
            pause = FOR_SAME_FAMILY;
        }
    }

    /// The first to try comes last. A client that has said no name may mean this very server, and
    /// only an address of the other family can be that.
    fn substitutes(&self, asked: Option<&Name>) -> Vec<(Name, SocketAddr)> {
        let names = asked.map_or_else(|| self.names(), |name| [name.clone()].into());
        let Some(name) = names.first() else {
            return Vec::new();
        };
        let policy = &self.gateway.rules().policy;
        let (same, other): (Vec<_>, Vec<_>) = (self.gateway.known().addresses_of(&names))
            .into_iter()
            .map(|address| SocketAddr::new(address, self.destination.port()))
            .filter(|to| *to != self.destination && policy.allows_by_name(name, *to))
            .partition(|to| to.is_ipv4() == self.destination.is_ipv4());
        let same = same.iter().filter(|_| asked.is_some());
        let chosen = (other.iter().take(MAX_SUBSTITUTES)).chain(same.take(MAX_SUBSTITUTES));
        let mut chosen: Vec<_> = chosen.map(|to| (name.clone(), *to)).collect();
        chosen.reverse();
        chosen
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        if self.is_unrecorded.get() {
            let name = self.names().pop_first();
            let event = journal::connection(Decision::Allowed, self.destination, name.as_ref());
            self.gateway.journal.report(event);
        }
    }
}
