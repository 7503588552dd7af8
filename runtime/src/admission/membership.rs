//! Whether a container may join a guest, and what it shares there.

use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType as Kind, Spec};
use runtier_container::namespaces::{Namespace, is_same, name_of};
use runtier_container::spec::SpecExt;

use crate::model::guest_error::refuse;
use crate::model::{Error, Result};
use crate::state::{Container, Roster};

#[derive(Debug)]
pub struct Membership {
    pub sandbox: Container,
    /// Each namespace that it joins in the guest, with the container that made it.
    pub shared: Vec<(Kind, String)>,
    /// Those of them that the supervisor has on the host too.
    pub on_host: Vec<Namespace>,
}

impl Membership {
    /// `None` unless the engine has put it in the sandbox's network namespace. That is the proof
    /// of belonging, since no tenant can choose one.
    ///
    /// The paths of the pod's namespaces leave the spec: they mean nothing of the host's.
    pub fn of(spec: &mut Spec, sandbox: Container) -> Result<Option<Self>> {
        let stopped = || Error::Pod(format!("the pod's sandbox {} has stopped", sandbox.id()));
        let supervisor = sandbox.process()?.ok_or_else(stopped)?;
        let own = |pid: i32, kind| Path::new("/proc").join(format!("{pid}/ns/{}", name_of(kind)));
        let supervisors = |kind| own(supervisor.pid().as_raw_pid(), kind);
        let path_of = |kind| spec.namespace(kind)?.path().as_deref();
        let is_supervisors = |kind| path_of(kind).is_some_and(|it| is_same(it, &supervisors(kind)));
        if !is_supervisors(Kind::Network) || sandbox.sandbox_id().is_some() {
            return Ok(None);
        }

        let mut holders = Roster::read(&sandbox)?.proxies();
        holders.push((supervisor.pid().as_raw_pid(), sandbox.id().to_owned()));
        let users = sandbox.spec().namespace(Kind::User);
        let users = users.and_then(|entry| entry.path().as_deref());
        let (mut shared, mut on_host) = (Vec::new(), Vec::new());
        for entry in spec.linux_list(Linux::namespaces) {
            let (kind, Some(path)) = (entry.typ(), entry.path()) else {
                continue;
            };
            let holder = match kind {
                Kind::Network | Kind::Ipc | Kind::Uts if is_supervisors(kind) => {
                    on_host.push(Namespace::open(kind, &supervisors(kind))?);
                    holders.last()
                }
                Kind::Network | Kind::Ipc | Kind::Uts | Kind::Mount => None,
                Kind::User if users.is_some_and(|pods| is_same(path, pods)) => holders.last(),
                // On the host these are the host's own, so only the spelling says whose is meant.
                _ => holders.iter().find(|(pid, _)| *path == own(*pid, kind)),
            };
            let Some((_, id)) = holder else {
                let name = name_of(kind);
                return Ok(refuse(
                    sandbox.tier(),
                    format!("the {name} namespace at {path:?}: it is not the pod's"),
                )?);
            };
            shared.push((kind, id.clone()));
        }
        // Only while the process lives is its pid sure to have been its own.
        if supervisor.has_exited()? {
            return Err(stopped());
        }
        let linux = spec.linux_mut().iter_mut();
        for entry in linux.flat_map(|linux| linux.namespaces_mut().iter_mut().flatten()) {
            entry.set_path(None);
        }
        Ok(Some(Self {
            sandbox,
            shared,
            on_host,
        }))
    }
}
