use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use runtier_container::spec::SpecExt;
use runtier_container::{Child, criu};
use runtier_runtime::lifecycle;
use runtier_runtime::{Bundle, Choice, Container, CreateOptions, executable};

use crate::attach::Attached;
use crate::globals::Globals;
use crate::handover::HandoverArgs;
use crate::identity::program_name;
use crate::notify;

#[derive(Args)]
pub struct Create {
    /// The folder that holds config.json
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    bundle: PathBuf,
    #[command(flatten)]
    handover: HandoverArgs,
    /// Do not use pivot_root; needed only on a host that runs from an initramfs
    #[arg(long)]
    no_pivot: bool,
    /// Leave the container in the caller's session keyring
    #[arg(long)]
    no_new_keyring: bool,
    id: String,
}

impl Create {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let (_, child, _) = self.create(globals, true, false, None)?;
        child.release();
        Ok(())
    }

    pub fn create(
        &self,
        globals: &Globals,
        detach: bool,
        starts_at_once: bool,
        restore: Option<(PathBuf, criu::Options)>,
    ) -> Result<(Container, Child, Option<Attached>)> {
        let mut bundle = Bundle::load(&self.bundle)?;
        // This may start the program again, so it comes before a configuration is read from a pipe.
        let by_name = Choice::default().for_program(&program_name());
        if lifecycle::exposes_the_runtime(&bundle, by_name.unwrap_or_default()) {
            executable::seal()?;
        }
        let (config, floor) = globals.config_and_floor()?;
        let activated = activate_sockets(&mut bundle);
        let (handover, io) =
            self.handover
                .prepare(bundle.spec.first_process()?, detach, activated)?;
        let (restore, criu) = restore.unzip();
        let options = CreateOptions {
            io,
            placement: globals.placement(),
            starts_at_once,
            no_pivot: self.no_pivot,
            no_new_keyring: self.no_new_keyring,
            notify: notify::host_socket().is_some(),
            log: crate::logging::file(),
            restore,
            criu: criu.unwrap_or_default(),
        };
        let (container, launched) = lifecycle::create(
            &globals.runtime()?,
            &self.id,
            bundle,
            floor,
            &config,
            options,
        )?;
        match handover.complete(launched, "standard") {
            Ok((child, attached)) => Ok((container, child, attached)),
            Err(error) => {
                discard(container);
                Err(error)
            }
        }
    }
}

/// Deletes a container whose outcome is already decided.
pub fn discard(container: Container) {
    match lifecycle::delete(container, true) {
        Ok(()) | Err(runtier_runtime::Error::NotFound) => {}
        Err(error) => log::warn!("delete the container: {error}"),
    }
}

/// Tells the container of the sockets that systemd has passed to us, and returns their number.
fn activate_sockets(bundle: &mut Bundle) -> u16 {
    let variable = |name: &str| std::env::var(name).ok();
    let for_us = variable("LISTEN_PID") == Some(std::process::id().to_string());
    let count = variable("LISTEN_FDS")
        .and_then(|count| count.parse().ok())
        .filter(|_| for_us)
        .unwrap_or(0);
    if let Some(process) = bundle.spec.process_mut().as_mut().filter(|_| count > 0) {
        let env = process.env_mut().get_or_insert_default();
        env.extend([format!("LISTEN_FDS={count}"), "LISTEN_PID=1".into()]);
        env.extend(variable("LISTEN_FDNAMES").map(|names| format!("LISTEN_FDNAMES={names}")));
    }
    count
}
