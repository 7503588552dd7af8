//! A further process in the guest.

use runtier_container::{Launched, ProcessHandle};
use runtier_protocol::NewProcess;

use super::control::{Order, json};
use super::proxy::{Creator, Proxy, StandIn, Stdio};
use super::{plan, reach};
use crate::{Container, ExecOptions, Result};

pub fn exec(
    container: &Container,
    first: &ProcessHandle,
    options: ExecOptions,
) -> Result<Launched> {
    plan::check_io(&options.io)?;
    let process = plan::without_labels(&options.process, container.spec().process().as_ref())?;
    let order = Order::Exec(NewProcess {
        process: json(&process)?,
        sub_cgroups: options.sub_cgroups,
    });
    let (sandbox, order) = reach::address(container, order)?;
    let (stdio, terminal) = Stdio::prepare(&options.process, options.io)?;
    let life = |creator: &Creator| {
        // SAFETY: this forked child owns only `stdio`, and never returns to the owners of the others.
        unsafe { creator.part(&stdio, Vec::new()) }?;
        let stand_in = StandIn::connect(sandbox.dir())?;
        stand_in.client.give(&order)?;
        stand_in.attend(creator, stdio, None)
    };
    let entrance = container.cgroup().later_entrance(&[], first)?;
    let child = Proxy::fork(&entrance, false, life)?.until_ready(|_| Ok(()))?;
    Ok(Launched { child, terminal })
}
