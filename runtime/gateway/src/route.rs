//! Where one connection of the sandbox's leads: its records, and the connection that we make for it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use runtier_audit::Decision;
use runtier_policy::{Name, ProxyHost};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::shared::Gateway;
use crate::sockets::Side;
use crate::stream::Stream;
use crate::{journal, proxy, survey};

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
    /// The name in the client's greeting, also where a range allows it whatever its name.
    pub asked: RefCell<Option<Name>>,
    /// Whether the gateway reads each request.
    pub is_inspected: Cell<bool>,
    /// Whether the greeting passed unread, since no name could have mattered then.
    pub is_unread: Cell<bool>,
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
            asked: RefCell::default(),
            is_inspected: Cell::default(),
            is_unread: Cell::default(),
        }
    }

    /// Those under which the policy lets the sandbox go there.
    pub fn names(&self) -> BTreeSet<Name> {
        (self.gateway.known()).names_for(self.destination, &self.gateway.rules().policy)
    }

    /// Whether a host with request rules is known to be there, on whatever port.
    pub fn is_ruled(&self) -> bool {
        self.is_ruled_at(self.destination)
    }

    fn is_ruled_at(&self, to: SocketAddr) -> bool {
        let rules = self.gateway.rules();
        self.gateway
            .known()
            .has_ruled_host_at(to.ip(), &rules.policy)
            || rules.ruled_addresses.borrow().contains(&to.ip())
    }

    /// Finds out what [`Self::is_ruled`] needs, and refuses the proxy itself: it would go anywhere.
    pub async fn survey(&self) -> Result<(), &'static str> {
        loop {
            let rules = self.gateway.rules();
            if let Some(proxy) =
                (rules.policy.proxy.as_ref()).filter(|it| it.port == self.destination.port())
            {
                let is_named =
                    matches!(&proxy.host, ProxyHost::Name(name) if self.names().contains(name));
                let addresses = survey::of_proxy(&self.gateway, &rules).await?;
                if is_named || addresses.contains(&self.destination.ip()) {
                    return Err("only the gateway may use the proxy");
                }
            }
            if !self.is_ruled() {
                survey::of_ruled_hosts(&self.gateway, &rules).await?;
            }
            if Rc::ptr_eq(&rules, &self.gateway.rules()) {
                return Ok(());
            }
        }
    }

    pub fn is_proxied(&self, name: Option<&Name>) -> bool {
        let (policy, address) = (&self.gateway.rules().policy, Some(self.destination.ip()));
        policy.proxy.as_ref().is_some_and(|proxy| match name {
            Some(_) => proxy.carries(name, address),
            None => {
                proxy.carries(None, address)
                    && self.names().iter().all(|it| proxy.carries(Some(it), None))
            }
        })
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
            let Some(name) = self.granted.borrow().clone() else {
                continue;
            };
            let is_allowed = || self.is_still_allowed(name.as_ref());
            // What is known already counts at once, and what takes a lookup as soon as it can.
            let is_kept = is_allowed()
                && tokio::select! {
                    biased;
                    _ = changes.changed() => {
                        changes.mark_changed();
                        true
                    }
                    surveyed = self.survey() => surveyed.is_ok() && is_allowed(),
                };
            if !is_kept {
                return self.deny("the new policy closed it", name.as_ref());
            }
        }
    }

    fn is_still_allowed(&self, name: Option<&Name>) -> bool {
        let (policy, asked) = (&self.gateway.rules().policy, self.asked.borrow());
        let allows = |name: Option<&Name>, to| {
            (policy.lists(to) || name.is_some_and(|name| policy.allows_by_name(name, to)))
                && (self.is_inspected.get() || !self.is_ruled_at(to))
        };
        let is_restricted = |name: &Name| {
            policy.denies_name(name, self.destination.port())
                || policy.has_request_rules(name) && !self.is_inspected.get()
        };
        allows(name, self.destination)
            && (self.substitute.borrow().as_ref()).is_none_or(|(name, to)| allows(Some(name), *to))
            && !asked.iter().chain(name).any(is_restricted)
            && !(self.is_unread.get() && policy.restricts_names())
    }

    /// For HTTP in the clear, which proxies want to read.
    pub async fn connect_to_proxy(&self, name: Option<&Name>) -> io::Result<Stream> {
        let rules = self.gateway.rules();
        let port = rules.policy.proxy.as_ref().map_or(0, |it| it.port);
        let dialed = async {
            let addresses = survey::of_proxy(&self.gateway, &rules).await?;
            proxy::dial(&self.gateway.sockets, &addresses, port).await
        };
        let stream = dialed.await.map_err(|reason| self.failure(reason, name))?;
        self.server.replace(Some(stream.clone()));
        Ok(stream)
    }

    /// By name where there is one, since a proxy's own rules go by names.
    async fn tunnel(&self, asked: Option<&Name>) -> io::Result<Stream> {
        let name = asked.cloned().or(self.granted.borrow().clone().flatten());
        let port = self.destination.port();
        let target =
            (name.as_ref()).map_or(self.destination.to_string(), |it| format!("{it}:{port}"));
        let (rules, stream) = (
            self.gateway.rules(),
            self.connect_to_proxy(name.as_ref()).await?,
        );
        let tunnel = proxy::tunnel(stream, &target, rules.proxy_login.as_deref()).await;
        tunnel.map_err(|reason| self.failure(reason, name.as_ref()))
    }

    fn failure(&self, reason: &'static str, name: Option<&Name>) -> io::Error {
        let _: io::Result<()> = self.deny(reason, name);
        io::Error::other(reason)
    }

    /// The client's own connection has succeeded already, so it will try no other address of the
    /// server's. We do that for it. `asked` is the name that it has said.
    pub async fn connect(&self, asked: Option<&Name>) -> io::Result<Stream> {
        if self.is_proxied(asked) {
            return self.tunnel(asked).await;
        }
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
            .filter(|to| self.is_inspected.get() || !self.is_ruled_at(*to))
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
