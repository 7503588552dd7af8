//! Puts a snapshot in the guest's place, under the same containers.
//!
//! The supervisor does it all, so nothing depends on the command that asked for it. The earlier guest
//! stays paused until the new one answers, and goes on with its own files after any failure.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use runtier_changes::{Index, Layers, Restoration, Tree};
use runtier_container::Context;
use runtier_protocol::{ProcessKey, Request, Stream};

use super::agent::{HeldCalls, offer_streams, wake_request};
use super::guest::Guest;
use super::machine::Succession;
use super::processes::Container;
use super::share_entries::{Entry, Renaming};
use crate::backend::footprint::{lock, release_free_heap, spawn_thread};
use crate::backend::guest::control::{Replacement, Report, Successor, receive_descriptor, reply};
use crate::model::guest_error::{Error, Result};

/// A container in the earlier guest, and what it becomes.
struct Pair {
    key: ProcessKey,
    container: Container,
    successor: Successor,
}

/// What is undone unless it is committed.
struct Files {
    roots: Vec<Restoration>,
    names: Renaming,
}

impl Guest {
    pub fn replace(&self, client: &UnixStream, replacement: Replacement) -> Result<()> {
        let snapshots = self.snapshots()?;
        let _turn = lock(&self.saving);
        let (network, size) = (self.network.hold(), self.machine.resize(None)?);
        if size.covering(replacement.size) != size {
            return Err(Error::Reported("the guest has shrunk meanwhile".into()));
        }
        let calls = self.agent.hold_calls();
        reply(client, &Report::Done)?;
        let mut succession = snapshots.give_way(client)?;
        let tried = (self.pairs(replacement.successors)).and_then(|pairs| {
            Ok((
                self.try_out(client, &pairs, &mut *succession, &calls)?,
                pairs,
            ))
        });
        let (files, pairs) = match tried {
            Ok(tried) => tried,
            Err(error) => {
                if let Err(lost) = succession.abandon() {
                    let _ = self.tell.send(Err(lost));
                }
                return Err(error);
            }
        };

        succession.commit(replacement.size);
        self.skip_to(replacement.counters);
        files.names.commit();
        Restoration::commit(files.roots);
        let to_run = pairs.iter().filter(|it| it.container.should_run());
        let to_run: Vec<_> = to_run.map(|it| it.successor.key).collect();
        // This withdraws the offers for streams that had ended before the snapshot.
        let offer = |pair: Pair| offer_streams(self.agent.offers(), pair.successor.key).map(drop);
        let withdrawn = pairs.into_iter().try_for_each(offer);
        drop(calls);
        let grown = (size != replacement.size).then(|| self.machine.resize(Some(size)));
        let ready = (withdrawn.and(grown.transpose())).and(network.reconnect());
        let thaw = |key| self.agent.call(Request::Freeze(key, false)).map(drop);
        let outcome = to_run.into_iter().map(thaw).fold(ready, Result::and);
        release_free_heap();
        outcome
    }

    fn pairs(&self, successors: Vec<Successor>) -> Result<Vec<Pair>> {
        let changed =
            || Error::Reported("a container of the pod has started or ended meanwhile".into());
        let mut containers = self.processes.containers();
        if containers.len() != successors.len() {
            return Err(changed());
        }
        let pair = |successor: Successor| {
            let place = (containers.iter()).position(|it| it.1.identity.id == successor.id);
            let (key, container) = containers.swap_remove(place?);
            let fits =
                self.agent.is_running(key) && container.entries.len() == successor.entries.len();
            fits.then_some(Pair {
                key,
                container,
                successor,
            })
        };
        let pairs: Option<_> = successors.into_iter().map(pair).collect();
        pairs.ok_or_else(changed)
    }

    /// On success, the calls and the processes are the new guest's.
    fn try_out(
        &self,
        client: &UnixStream,
        pairs: &[Pair],
        succession: &mut dyn Succession,
        calls: &HeldCalls<'_>,
    ) -> Result<Files> {
        // All of them first, so that the client's death comes before any change or does not matter.
        let saved = pairs
            .iter()
            .map(|it| SavedRoot::receive(client, &it.successor));
        let saved = saved.collect::<Result<Vec<_>>>()?;
        let roots =
            (saved.iter().zip(pairs)).filter_map(|(root, pair)| Some(root.as_ref()?.apply(pair)));
        let files = Files {
            roots: roots.collect::<Result<_>>()?,
            names: rename(pairs)?,
        };
        pairs
            .iter()
            .try_for_each(|it| self.offer_again(it, succession))?;
        let switch = self.agent.switch(calls)?;
        let adopt = |Pair {
                         container,
                         successor,
                         ..
                     }: &Pair| {
            calls.call(Request::Adopt(successor.key, container.identity.clone()))?;
            calls
                .call(Request::Update(successor.key, successor.limits.clone()))
                .map(drop)
        };
        let started = (succession.start().and_then(|()| calls.call(wake_request())))
            .and_then(|_| pairs.iter().try_for_each(adopt));
        // Before the files go back.
        started.map_err(|error| succession.explain(error))?;
        let keys: BTreeMap<_, _> = pairs.iter().map(|it| (it.key, it.successor.key)).collect();
        switch.commit(&keys);
        self.processes.rekey(&keys);
        Ok(files)
    }

    /// Gives a container's standard streams to the saved one's connections.
    fn offer_again(&self, pair: &Pair, succession: &dyn Succession) -> Result<()> {
        let offers = self.agent.offers();
        for (number, stream) in Stream::ALL.into_iter().enumerate() {
            let port = pair.successor.key.port(stream);
            let offer = |socket: &OwnedFd| offers.offer_file(port, socket.as_fd());
            match (&pair.container.waiting, stream) {
                (Some(streams), _) => offer(&streams[number]),
                (None, _) if let Some(socket) = succession.stream(pair.key.port(stream))? => {
                    offer(&socket)
                }
                (None, Stream::Input) => Ok(()),
                // It has been closed since, and the saved process must not be killed for writing to it.
                (None, _) => {
                    let mut unread = offers.offer(port).action("offer a stream")?;
                    spawn_thread(move || io::copy(&mut unread, &mut io::sink()))?;
                    Ok(())
                }
            }
            .action("offer a stream")?;
        }
        Ok(())
    }
}

fn rename(pairs: &[Pair]) -> Result<Renaming> {
    let names = |pair: &Pair| {
        (pair.container.entries.clone().into_iter()).zip(pair.successor.entries.clone())
    };
    let is_in_use = |entry: &Arc<Entry>| {
        let running = pairs.iter().filter(|it| it.container.waiting.is_none());
        (running.flat_map(|it| &it.container.entries)).any(|other| Arc::ptr_eq(entry, other))
    };
    Renaming::begin(pairs.iter().flat_map(names).collect(), is_in_use)
}

struct SavedRoot {
    tree: Tree,
    index: File,
    data: File,
    /// If we are killed, `delete` undoes what this lists.
    log: File,
}

impl SavedRoot {
    fn receive(client: &UnixStream, successor: &Successor) -> Result<Option<Self>> {
        if !successor.has_changes {
            return Ok(None);
        }
        let next = || receive_descriptor(client);
        let (root, index, data) = (next()?, next()?.into(), next()?.into());
        let log = next()?.into();
        let layers = || -> Result<_> {
            let (upper, image) = (next()?, next()?);
            Ok(Layers { upper, image })
        };
        let layers = successor.has_layers.then(layers).transpose()?;
        let tree = Tree { root, layers };
        Ok(Some(Self {
            tree,
            index,
            data,
            log,
        }))
    }

    fn apply(&self, pair: &Pair) -> Result<Restoration> {
        let is_new = pair.container.waiting.is_some();
        let log = Some(self.log.try_clone().action("duplicate a descriptor")?);
        let apply = |index| Restoration::apply(&self.tree, &index, &self.data, is_new, log);
        Ok((Index::read(&self.index).and_then(apply)).action("restore the root")?)
    }
}
