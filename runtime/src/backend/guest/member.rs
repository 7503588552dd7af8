//! Creating a container in a guest that is already running.

use std::os::fd::AsFd;
use std::path::Path;

use runtier_container::cgroup::Cgroup;
use runtier_container::hooks::Subject;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{ExecFifoReader, Launched, Module};
use runtier_protocol::NewContainer;

use super::control::{Client, Order, PATIENCE, json, new_container};
use super::kind::GuestKind;
use super::process_proxy::ProcessProxy;
use super::view::View;
use super::{module, reach, share};
use crate::admission::Membership;
use crate::admission::guest;
use crate::admission::guest::files::Source;
use crate::backend::proxy::{self, Creator, Milestone, Proxy, Stdio};
use crate::backend::{Creation, Spawned};
use crate::model::guest_error::{Result, refuse};
use crate::model::{self, CreateOptions};
use crate::state::Roster;

/// All that the runtime hands to the proxy process.
struct Setup<'a> {
    subject: Subject<'a>,
    state_dir: &'a Path,
    sandbox_dir: &'a Path,
    namespaces: &'a [Namespace],
    sources: Vec<Source>,
    view: View,
    container: NewContainer,
    module: Option<Module>,
    stdio: Stdio,
    exec_fifo: ExecFifoReader,
    cgroup: &'a Cgroup,
    /// Its processes are to come from a snapshot.
    waits: bool,
}

pub fn spawn<'a>(
    kind: &'a impl GuestKind,
    creation: Creation<'a>,
    membership: &'a Membership,
    mut options: CreateOptions,
) -> model::Result<Spawned<'a>> {
    let (planned, sandbox) = (creation.container, &membership.sandbox);
    let (subject, spec, cgroup) = (planned.subject(), planned.spec(), planned.cgroup());
    let tier = planned.tier();
    guest::check_options(tier, &options, creation.confinement)?;
    if options.restore.is_some() {
        refuse(tier, "a restored container in a pod")?;
    }
    // The proxy process would wait for a paused guest without end.
    reach::ask(sandbox, Order::Signal(0), PATIENCE)?;
    let has_disk = Roster::read(sandbox)?.disk_mib().is_some();
    let plan = creation.admitted.plan(spec, has_disk)?;
    let layout = plan.layout();
    kind.check_member(creation, &layout)?;
    let new_container = new_container(&plan, creation)?;

    let module = options.io.module.take();
    let (stdio, terminal) = Stdio::prepare(spec.first_process()?, options.io)?;
    let setup = Setup {
        subject,
        state_dir: planned.dir(),
        sandbox_dir: sandbox.dir(),
        namespaces: &membership.on_host,
        view: View::of(&plan),
        sources: plan.sources,
        container: new_container,
        module,
        stdio,
        exec_fifo: planned.exec_fifo().create()?,
        cgroup,
        waits: creation.admitted.fork.is_some(),
    };
    let proxy = Proxy::fork(&cgroup.first_entrance(), false, |creator| {
        setup.run(creator)
    })?;
    let proxy = proxy.until_entered()?;
    Ok(Spawned::new(proxy.pid(), move |container| {
        proxy::run_runtime_hooks(subject, proxy.pid())?;
        let child = proxy.until_ready(|milestone| match milestone {
            // The guest is running, and could have swapped a link on the way to a source.
            Milestone::Mounted => creation.admitted.verify(container).and_then(|()| {
                let limits = spec.resources().cloned().unwrap_or_default();
                let join = |roster: &mut Roster| roster.join(container, limits, layout.clone());
                kind.refit(sandbox, join, || Ok(()))?;
                (creation.compilation.take()).map_or(Ok(()), |it| it.run(container))
            }),
            Milestone::Entered | Milestone::NoGuest => Ok(()),
        })?;
        kind.complete_pod(creation, sandbox)?;
        Ok(Launched { child, terminal })
    }))
}

impl Setup<'_> {
    /// The whole life of the proxy process. Returns its exit status.
    fn run(self, creator: &Creator) -> Result<i32> {
        let mut keep = vec![self.exec_fifo.as_fd()];
        keep.extend(self.namespaces.iter().map(AsFd::as_fd));
        keep.extend(self.module.iter().flat_map(Module::descriptors));
        // SAFETY: this forked child owns only these, and never returns to the owners of the others.
        unsafe { creator.part(&self.stdio, keep) }?;
        let oom_echo = self.cgroup.oom_echo()?;
        creator.enter(self.subject, self.namespaces)?;

        // The jail has no path to the supervisor.
        let proxy = ProcessProxy::connect(self.sandbox_dir)?;
        let starter = Client::connect(self.sandbox_dir, None)?;
        share::enter(self.state_dir, &self.sources)?;
        creator.stop_at(Milestone::Mounted)?;

        let trees = share::trees(self.sources.len())?;
        let (container, sources) = (self.container, json(&self.sources)?);
        let order = if self.waits {
            Order::Await { container, sources }
        } else {
            Order::Join { container, sources }
        };
        module::give(&proxy.client, order, self.module)?;
        (proxy.client).send_descriptors(trees.iter().map(AsFd::as_fd))?;
        drop(trees);
        self.view.show()?;
        let id = self.subject.id.to_owned();
        proxy::await_start(self.exec_fifo, &self.stdio, move |window| {
            let order = Order::Within(id, Order::Start(window).into());
            starter.give(&order).map(drop)
        })?;
        proxy.attend(creator, self.stdio, oom_echo.as_ref())
    }
}
