//! Taking the sandbox's connections, and ending them.

mod batching;
mod decision;
pub mod greeting;
mod hello;
mod relay;

use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::time::Duration;

use runtier_network::firewall::is_for_resolver;
use rustix::net::sockopt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::spawn_local;

use crate::dns;
use crate::journal::NO_RULE;
use crate::route::Route;
use crate::shared::Gateway;
use crate::slots::Slot;
use crate::stream::{self, Stream};

pub const MAX_CONNECTIONS: usize = 1024;
/// How long to wait after `accept` has failed.
const OUT_OF_DESCRIPTORS: Duration = Duration::from_millis(100);

pub fn listen(gateway: &Rc<Gateway>, sockets: impl Iterator<Item = OwnedFd>) -> io::Result<()> {
    for socket in sockets {
        let listener = TcpListener::from_std(socket.into())?;
        spawn_local(accept(gateway.clone(), listener));
    }
    Ok(())
}

async fn accept(gateway: Rc<Gateway>, listener: TcpListener) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(OUT_OF_DESCRIPTORS).await;
            continue;
        };
        if stream::prepare(&client).is_ok() && !gateway.connections.is_closed() {
            spawn_local(attend(gateway.clone(), client, gateway.connections.take()));
        }
    }
}

async fn attend(gateway: Rc<Gateway>, client: TcpStream, slot: Option<Slot>) -> io::Result<()> {
    let endpoint = client.local_addr()?;
    let destination: SocketAddr = match endpoint {
        SocketAddr::V4(_) => sockopt::ip_original_dst(&client)?.into(),
        SocketAddr::V6(_) => sockopt::ipv6_original_dst(&client)?.into(),
    };
    let destination = SocketAddr::new(destination.ip(), destination.port());
    let route = Rc::new(Route::new(gateway.clone(), destination));
    let Some(slot) = &slot else {
        return route.deny("too many connections are open", None);
    };
    if destination == endpoint {
        return route.deny(NO_RULE, None);
    }
    let client = Stream::new(client)?;
    tokio::select! {
        biased;
        revoked = route.until_revoked() => revoked,
        served = serve(&route, &client) => served,
        () = client.has_failed() => Ok(()),
        () = give_way(&client, slot) => {
            // The sandbox has exited, and what it sent last should still arrive.
            if let Some(server) = route.server().filter(|_| gateway.connections.is_closed()) {
                server.finish();
            }
            Ok(())
        }
    }
}

async fn serve(route: &Rc<Route>, client: &Stream) -> io::Result<()> {
    if is_for_resolver(route.destination) {
        dns::serve_stream(&route.gateway, client.clone()).await?;
    } else {
        decision::serve(route, client).await?;
    }
    let streams: Vec<_> = [client.clone()].into_iter().chain(route.server()).collect();
    streams.iter().for_each(Stream::shut);
    for stream in streams {
        stream.drain().await;
        stream.finish();
    }
    Ok(())
}

/// A close does not tell whether the client has gone or waits for an answer, so the connection
/// lasts until its slot is needed.
async fn give_way(client: &Stream, slot: &Slot) {
    let watch = async {
        client.peer_has_closed().await;
        slot.make_evictable();
        pending().await
    };
    tokio::select! {
        () = slot.evicted() => {}
        () = watch => {}
    }
}
