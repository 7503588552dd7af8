//! A further process in the guest, and its stand-in on the host.

use std::io::Write;
use std::path::Path;

use runtier_container::{Exit, Launched, ProcessHandle};
use runtier_protocol::{NewProcess, send};

use super::control::{Client, Order, Report, json};
use super::error::Result;
use super::plan;
use super::proxy::{Creator, FAILURE, Proxy, Stdio};
use crate::{Container, ExecOptions};

pub fn exec(
    container: &Container,
    first: &ProcessHandle,
    options: ExecOptions,
) -> crate::Result<Launched> {
    plan::check_io(&options.io)?;
    let order = Order::Exec(NewProcess {
        process: json(&plan::without_labels(&options.process))?,
        sub_cgroups: options.sub_cgroups,
    });
    let (stdio, terminal) = Stdio::prepare(&options.process, options.io)?;
    let entrance = container.cgroup().later_entrance(&[], first)?;
    let life = |creator: &Creator| stand_in(creator, stdio, container.dir(), &order);
    let child = Proxy::fork(&entrance, false, life)?.until_ready(|| Ok(()))?;
    Ok(Launched { child, terminal })
}

fn stand_in(creator: &Creator, stdio: Stdio, dir: &Path, order: &Order) -> Result<i32> {
    // SAFETY: this forked child owns only `stdio`, and never returns to the owners of the others.
    unsafe { creator.part(&stdio, Vec::new()) }?;
    // The supervisor keeps the time. A limit here would run out during a long `pause`.
    let (_, client) = Client::order(dir, order, None)?;
    let streams = client.streams()?;
    let (warnings, mut status) = match client.report()? {
        Report::Launched(warnings) => (warnings, None),
        Report::Exited(status) => (Vec::new(), Some(status.into())),
        other => return Err(other.out_of_turn()),
    };
    // The engine's working directory must not stay busy for as long as the process runs.
    let _ = rustix::process::chdir("/");
    let (supervisor, mut errors) = (client.writer()?, stdio.errors()?);
    let outputs = stdio.relay(streams, move |prompt| drop(send(&supervisor, &prompt)))?;
    creator.ready(warnings)?;
    if status.is_none()
        && let Ok(Report::Exited(reported)) = client.report()
    {
        status = Some(reported.into());
    }
    outputs.drain();
    // The end of the guest also ends the streams, and output cut short must not look like success.
    if status == Some(0) && Client::order(dir, &Order::Signal(0), None).is_err() {
        let _ = writeln!(
            errors,
            "runtier: the guest ended before all output was known to have arrived"
        );
        return Ok(FAILURE);
    }
    // Without a status, the process has gone down with its guest.
    Ok(status.unwrap_or(Exit::Signal(libc::SIGKILL).status()))
}
