//! The gvisor tier: a guest on gVisor's kernel.
//!
//! runsc never sees the tenant's spec. It starts runtier's agent, always from the same spec and
//! flags, in a root that has only the share. The agent builds the containers, as it does under KVM.

mod bundle;
mod init;
mod machine;
mod monitor;
mod programs;
mod trace;
mod trial;

use std::io::{self, BufReader, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;

use runtier_container::Context;

use super::guest::checkpoint::Opened;
use super::guest::create::{self, NewGuest};
use super::guest::reach::sandbox_of;
use super::guest::{GuestKind, rank_kernel};
use super::{Creation, OomEvents, Spawned};
use crate::admission::Role;
use crate::admission::guest::check_options;
use crate::egress::execution_fifo;
use crate::host::large_files::LentFolder;
use crate::model::{Config, CreateOptions, Problem, Result, Tier, limits};
use crate::state::manifest::Part;
use crate::state::{Container, Roster, roster};
use init::Image;
use machine::GvisorBoot;
use programs::Programs;

pub struct Gvisor;

impl GuestKind for Gvisor {
    fn problems(&self, config: &Config) -> Vec<Problem> {
        programs::problems(config)
    }

    fn try_out(&self, config: &Config) -> Option<Problem> {
        trial::problem(config)
    }

    fn spawn<'a>(&self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>> {
        let (planned, admitted) = (creation.container, creation.admitted);
        check_options(Tier::Gvisor, &options, creation.confinement)?;
        let plan = admitted.plan(planned.spec(), false)?;
        let plan = plan.following(admitted.checkpoint.as_ref().map(|it| &it.manifest.layout));
        let open = |checkpoint| -> Result<_> {
            let opened = Opened::of(checkpoint, &plan.layout())?;
            let (memory, mut state) = (opened.part(Part::Memory)?, opened.part(Part::State)?);
            let network = (state.rewind())
                .and_then(|()| Ok(serde_json::from_reader(BufReader::new(state))?))
                .action("read the checkpoint's addresses")?;
            Ok((Image { memory, network }, opened.unsent()?))
        };
        let (image, unsent) = (admitted.checkpoint.as_ref().map(open).transpose()?).unzip();
        let is_idle = matches!(admitted.role, Role::Sandbox);
        let roster = Roster::create(planned, None, plan.layout(), is_idle, false)?;
        let programs = Programs::find(creation.config).map_err(|it| it.stops(Tier::Gvisor))?;
        let executions = execution_fifo(planned, admitted.policy.as_ref())?;
        let new = NewGuest {
            plan,
            boot: GvisorBoot::new(programs, planned.dir(), image, executions, creation.config),
            host_limits: host_limits(&roster),
            unsent,
            forked: None,
            idle: None,
        };
        create::spawn(creation, options, new, || ())
    }

    fn refit(
        &self,
        sandbox: &Container,
        change: impl FnOnce(&mut Roster),
        apply: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let folder = roster::folder(sandbox)?;
        let _lock = folder.lock()?;
        let mut roster = Roster::read(sandbox)?;
        change(&mut roster);
        rank_kernel(sandbox, &roster)?;
        let mut wanted = host_limits(&roster);
        // What a member that has gone left in the pod's shared memory must not get the others killed.
        if roster.is_pod() {
            limits::keep_room(&mut wanted, &sandbox.cgroup().stats());
        }
        folder.write_after(roster::FILE, &roster, || {
            sandbox.cgroup().set_limits(&wanted)?;
            apply()
        })
    }

    /// The host's kernel does the killing, and the whole sandbox goes.
    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        Ok(Box::new(sandbox_of(container)?.cgroup().watch_oom()?))
    }

    fn make_room(&self, sandbox: &Container) -> Result<()> {
        let in_use = sandbox.cgroup().stats().memory.usage.usage >> 20;
        self.refit(sandbox, |roster| roster.copies_mib += in_use, || Ok(()))
    }

    fn lend(
        &self,
        folder: &mut LentFolder<'_>,
        _: &Roster,
        generation: u64,
    ) -> io::Result<Vec<OwnedFd>> {
        // runsc insists on making the file itself.
        let staging = folder.create_folder(&Part::Staging.name(generation))?;
        let state = folder.create(Part::State.name(generation))?.try_clone()?;
        Ok(vec![staging, state.into()])
    }

    fn collect(
        &self,
        folder: &mut LentFolder<'_>,
        _: &Roster,
        generation: u64,
    ) -> io::Result<Vec<Part>> {
        let made = Path::new(&Part::Staging.name(generation)).join(bundle::IMAGE_FILE);
        (folder.adopt(&made, Part::Memory.name(generation)))
            .map(|()| vec![Part::State, Part::Memory])
    }
}

fn host_limits(roster: &Roster) -> oci_spec::runtime::LinuxResources {
    limits::for_gvisor_host(
        &roster.limits_on_host(),
        &roster.workloads(),
        roster.copies_mib,
    )
}
