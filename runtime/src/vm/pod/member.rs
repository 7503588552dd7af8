//! Creating a container in a guest that is already running.

use std::os::fd::AsFd;
use std::path::Path;

use runtier_container::cgroup::Cgroup;
use runtier_container::channel::send_descriptor;
use runtier_container::hooks::Subject;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Launched, Waiter};
use runtier_protocol::NewContainer;

use super::{Membership, Roster, refit};
use crate::admission::Terms;
use crate::vm::control::{Client, Order, json};
use crate::vm::error::{Result, refuse};
use crate::vm::plan::files::Source;
use crate::vm::plan::{self, Plan};
use crate::vm::proxy::{self, Creator, Milestone, Proxy, StandIn, Stdio};
use crate::vm::view::View;
use crate::vm::{reach, share};
use crate::{Config, Container, CreateOptions};

/// All that the runtime hands to the stand-in.
struct Brief<'a> {
    subject: Subject<'a>,
    state_dir: &'a Path,
    sandbox_dir: &'a Path,
    namespaces: &'a [Namespace],
    sources: Vec<Source>,
    view: View,
    container: NewContainer,
    stdio: Stdio,
    gate: Waiter,
    cgroup: &'a Cgroup,
}

pub fn create(
    container: &mut Container,
    membership: &Membership,
    terms: &Terms,
    options: CreateOptions,
    config: &Config,
) -> crate::Result<Launched> {
    let (planned, sandbox) = (container.clone(), &membership.sandbox);
    let (subject, spec, cgroup) = (planned.subject(), planned.spec(), planned.cgroup());
    plan::check_options(&options, &terms.confinement)?;
    if options.restore.is_some() {
        refuse("a restored container in a pod")?;
    }
    // The stand-in would wait for a paused guest without end.
    reach::size_after(sandbox, Order::Size)?;
    let has_disk = Roster::read(sandbox)?.bounds.disk_mib.is_some();
    let plan = Plan::of(spec, &terms.role, has_disk)?;
    let new_container = plan.new_container(subject, &terms.confinement, &options)?;

    let (stdio, terminal) = Stdio::prepare(spec.first_process()?, options.io)?;
    let brief = Brief {
        subject,
        state_dir: planned.dir(),
        sandbox_dir: sandbox.dir(),
        namespaces: &membership.on_host,
        view: View::of(&plan),
        sources: plan.sources,
        container: new_container,
        stdio,
        gate: planned.gate().build()?,
        cgroup,
    };
    let stand_in = Proxy::fork(&cgroup.first_entrance(), false, |creator| {
        brief.run(creator)
    })?;
    let pid = stand_in.pid();
    container.record_process(pid)?;
    let child = stand_in.until_ready(|milestone| match milestone {
        Milestone::Entered => {
            terms.seal_network(container, pid)?;
            proxy::run_runtime_hooks(subject, pid)
        }
        // The guest is running, and could have swapped a link on the way to a source.
        Milestone::Mounted => terms.verify(container, config).and_then(|()| {
            let limits = spec.resources().cloned().unwrap_or_default();
            refit(sandbox, |roster| roster.enter(container, limits), || Ok(()))
        }),
        Milestone::NoGuest => Ok(()),
    })?;
    Ok(Launched { child, terminal })
}

impl Brief<'_> {
    /// The whole life of the stand-in. Returns its exit status.
    fn run(self, creator: &Creator) -> Result<i32> {
        let mut keep = vec![self.gate.as_fd()];
        keep.extend(self.namespaces.iter().map(AsFd::as_fd));
        // SAFETY: this forked child owns only these, and never returns to the owners of the others.
        unsafe { creator.part(&self.stdio, keep) }?;
        let oom_echo = self.cgroup.oom_echo()?;
        creator.enter(self.subject, self.namespaces)?;

        // The jail has no path to the supervisor.
        let stand_in = StandIn::connect(self.sandbox_dir)?;
        let starter = Client::connect(self.sandbox_dir, None)?;
        share::enter(self.state_dir, &self.sources)?;
        creator.stop_at(Milestone::Mounted)?;

        let trees = share::trees(self.sources.len())?;
        stand_in.client.give(&Order::Join {
            container: self.container,
            sources: json(&self.sources)?,
        })?;
        for tree in trees {
            send_descriptor(&stand_in.client, b"null", tree.as_fd())?;
        }
        self.view.show()?;
        let id = self.subject.id.to_owned();
        proxy::hold_gate(self.gate, &self.stdio, move |window| {
            let order = Order::Within(id, Order::Start(window).into());
            starter.give(&order).map(drop)
        })?;
        stand_in.attend(creator, self.stdio, oom_echo.as_ref())
    }
}
