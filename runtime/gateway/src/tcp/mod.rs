//! Deciding a connection.
//!
//! One address may serve many names, so an allowed address is not enough where the client says which
//! name it wants. That must be one that resolved to this address.

pub mod greeting;
mod relay;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use runtier_audit::Decision;
use runtier_network::firewall::is_for_resolver;
use runtier_policy::{Name, Policy};
use rustix::net::sockopt;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;

use crate::journal::NO_RULE;
use crate::sockets::Side;
use crate::{Gateway, dns, http};
use greeting::Greeting;

pub const MAX_CONNECTIONS: usize = 1024;
/// How long to wait after `accept` has failed.
pub const OUT_OF_DESCRIPTORS: Duration = Duration::from_millis(100);
/// Shared front ends listen here, and a client could reach any of their sites by not greeting.
const WEB_PORTS: [u16; 2] = [80, 443];

pub fn listen(gateway: &Rc<Gateway>, sockets: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    for socket in sockets {
        let listener = TcpListener::from_std(socket.into())?;
        spawn_local(accept(gateway.clone(), listener, places.clone()));
    }
    Ok(())
}

async fn accept(gateway: Rc<Gateway>, listener: TcpListener, places: Arc<Semaphore>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(OUT_OF_DESCRIPTORS).await;
            continue;
        };
        let (gateway, place) = (gateway.clone(), places.clone().try_acquire_owned());
        spawn_local(async move {
            let socket = client.as_fd().try_clone_to_owned()?;
            let outcome = attend(&gateway, client, place.is_ok()).await;
            // With a reset, the client takes no half of a reply for the whole.
            outcome.or_else(|_| {
                io::Result::Ok(sockopt::set_socket_linger(socket, Some(Duration::ZERO))?)
            })
        });
    }
}

async fn attend(gateway: &Rc<Gateway>, client: TcpStream, has_place: bool) -> io::Result<()> {
    let door = client.local_addr()?;
    let destination: SocketAddr = match door {
        SocketAddr::V4(_) => sockopt::ip_original_dst(&client)?.into(),
        SocketAddr::V6(_) => sockopt::ipv6_original_dst(&client)?.into(),
    };
    let connection = Connection {
        gateway,
        destination: SocketAddr::new(destination.ip(), destination.port()),
        granted: RefCell::new(None),
    };
    if !has_place {
        return connection.deny("too many connections are open", None);
    }
    if connection.destination == door {
        return connection.deny(NO_RULE, None);
    }
    client.set_nodelay(true)?;
    if is_for_resolver(destination) {
        return dns::serve_stream(gateway, client).await;
    }
    tokio::select! {
        biased;
        revoked = connection.until_revoked() => revoked,
        served = connection.serve(client) => served,
    }
}

struct Connection<'a> {
    gateway: &'a Rc<Gateway>,
    destination: SocketAddr,
    /// Once it is allowed, with the name that it goes by.
    granted: RefCell<Option<Option<Name>>>,
}

impl Connection<'_> {
    async fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let (policy, names) = (&self.gateway.rules().policy, self.names());
        let is_listed = policy.lists(self.destination);
        if !is_listed && names.is_empty() {
            return self.deny(NO_RULE, None);
        }
        let (mut said, mut early) = (Vec::new(), None);
        let greeting = if is_listed && !names.iter().any(|it| policy.has_secret_for(it)) {
            Greeting::Other
        } else if WEB_PORTS.contains(&self.destination.port()) {
            greeting::read(&mut client, &mut said, true).await?
        } else {
            // In some protocols the server speaks first.
            let server = match self.connect().await {
                Ok(server) => early.insert(server),
                Err(error) => return self.allow(names.first()).and(Err(error)),
            };
            let mut byte = [0];
            tokio::select! {
                biased;
                greeting = greeting::read(&mut client, &mut said, false) => {
                    greeting.or_else(|error| self.allow(names.first()).and(Err(error)))?
                }
                _ = server.peek(&mut byte) => Greeting::Other,
            }
        };

        let (name, way) = self.judge(greeting)?;
        self.allow(name.as_ref())?;
        if let Some(name) = name.filter(|_| way != Way::Untouched) {
            let (host, is_tls) = ((name, self.destination), way == Way::Opened);
            return http::serve(self.gateway, host, is_tls, (client, said), early).await;
        }
        let mut server = match early {
            Some(server) => server,
            None => self.connect().await?,
        };
        server.write_all(&said).await?;
        relay::between(&client, &server).await
    }

    /// By the policy as it is now, which may not be the one that it was accepted under.
    fn judge(&self, greeting: Greeting) -> io::Result<(Option<Name>, Way)> {
        let (policy, names) = (&self.gateway.rules().policy, self.names());
        let (is_listed, is_web) = (
            policy.lists(self.destination),
            WEB_PORTS.contains(&self.destination.port()),
        );
        match greeting {
            Greeting::Tls(Some(name)) if names.contains(&name) => {
                let way = if policy.has_secret_for(&name) {
                    Way::Opened
                } else {
                    Way::Untouched
                };
                Ok((Some(name), way))
            }
            _ if is_listed => Ok((None, Way::Untouched)),
            Greeting::Http(Some(name)) if names.contains(&name) => Ok((Some(name), Way::Http)),
            Greeting::Tls(name) | Greeting::Http(name) => self.deny(
                "it asks for no name that is allowed at this address",
                name.as_ref(),
            ),
            Greeting::Other if names.is_empty() => self.deny(NO_RULE, None),
            Greeting::Other if is_web => self.deny("it is neither TLS nor HTTP", None),
            Greeting::Other => Ok((names.into_iter().next(), Way::Untouched)),
        }
    }

    fn names(&self) -> BTreeSet<Name> {
        (self.gateway.known()).names_for(self.destination, &self.gateway.rules().policy)
    }

    async fn connect(&self) -> io::Result<TcpStream> {
        (self.gateway.sockets.tcp(Side::Sandbox, self.destination)).await
    }

    fn allow(&self, name: Option<&Name>) -> io::Result<()> {
        self.granted.replace(Some(name.cloned()));
        (self.gateway.journal).connection(Decision::Allowed, self.destination, name)
    }

    fn deny<T>(&self, reason: &'static str, name: Option<&Name>) -> io::Result<T> {
        (self.gateway.journal).connection(Decision::Denied(reason), self.destination, name)?;
        Err(io::ErrorKind::PermissionDenied.into())
    }

    async fn until_revoked(&self) -> io::Result<()> {
        let mut changes = self.gateway.rules.subscribe();
        loop {
            changes.changed().await.map_err(io::Error::other)?;
            let granted = self.granted.borrow().clone();
            if let Some(name) =
                granted.filter(|name| !self.stands(name.as_ref(), &self.gateway.rules().policy))
            {
                return self.deny("the new policy closed it", name.as_ref());
            }
        }
    }

    fn stands(&self, name: Option<&Name>, policy: &Policy) -> bool {
        policy.lists(self.destination)
            || name.is_some_and(|name| policy.allows_by_name(name, self.destination))
    }
}

#[derive(PartialEq, Eq)]
enum Way {
    Untouched,
    /// Each request is held to the first one's host.
    Http,
    /// The same inside TLS, where secrets are put in.
    Opened,
}
