//! Whether this host's runsc really starts a sandbox.

use std::path::Path;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, sys};
use runtier_network::{Layer, Restraint, Uplink};
use runtier_protocol::Request;
use runtier_vmm::vsock::Offers;
use rustix::mount::{MountPropagationFlags, mount_change};

use super::machine::GvisorBoot;
use super::programs::{Programs, how_to_install};
use crate::backend::guest::control::json;
use crate::backend::guest::share;
use crate::backend::guest::supervisor::{Boot, Sockets};
use crate::model::guest_error::Result;
use crate::model::{Config, Problem, Tier};

/// Any folder will do, in a mount namespace that nobody else sees. No program is kept here.
const COVERED: &str = "/dev/pts";

/// The caller must have one thread.
pub fn problem(config: &Config) -> Option<Problem> {
    let programs = Programs::find(config).ok()?;
    let try_it = || -> Result<Option<String>> {
        let (ours, theirs) = Channel::pair()?;
        let namespaces = (libc::CLONE_NEWNS | libc::CLONE_NEWNET).cast_unsigned();
        let Some(pid) = sys::fork(namespaces).action("fork")? else {
            log::set_max_level(log::LevelFilter::Off);
            let _ = theirs.send(&boot(programs, config).err().map(|it| it.to_string()));
            sys::exit(0);
        };
        drop(theirs);
        let _child = Child::adopt(pid)?;
        let died = || Some("the attempt to start it died".to_owned());
        Ok(ours.receive()?.map_or_else(died, |(failure, _)| failure))
    };
    let cause = try_it().unwrap_or_else(|error| Some(error.to_string()))?;
    let cure = how_to_install();
    let cause = cause.trim_end_matches(&cure).trim_end_matches(". ");
    Some(Problem::new("runsc-unusable", cause, cure))
}

fn boot(programs: Programs, config: &Config) -> Result<()> {
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).action("keep mounts from the host")?;
    let (mut uplink, _loopback, tap) =
        Uplink::open(Tier::Gvisor.name(), Layer::Ip, Restraint::OwnSources)?;
    let mut boot = GvisorBoot::new(programs, Path::new(COVERED), None, None, config);
    boot.prepare()?;
    share::enter(COVERED.as_ref(), &[])?;
    let offers = Offers::pair().action("create a socket pair")?;
    let running = boot.start(Sockets { offers, tap }, drop)?;
    let topology = json(&uplink.survey()?)?;
    running.agent.launch(Request::Network(topology)).map(drop)
}
