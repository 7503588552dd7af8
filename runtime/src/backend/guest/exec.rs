//! A further process in the guest.

use runtier_container::{Launched, ProcessHandle};
use runtier_protocol::NewProcess;

use super::control::{Order, json};
use super::process_proxy::ProcessProxy;
use super::reach;
use crate::admission::guest;
use crate::backend::proxy::{Creator, Proxy, Stdio};
use crate::model::{ExecOptions, Result};
use crate::state::Container;

pub fn exec(
    container: &Container,
    first: &ProcessHandle,
    options: ExecOptions,
) -> Result<Launched> {
    guest::check_io(container.tier(), &options.io)?;
    let process = guest::without_labels(
        container.tier(),
        &options.process,
        container.spec().process().as_ref(),
    )?;
    let order = Order::Exec(NewProcess {
        process: json(&process)?,
        sub_cgroups: options.sub_cgroups,
    });
    let (sandbox, order) = reach::address(container, order)?;
    let (stdio, terminal) = Stdio::prepare(&options.process, options.io)?;
    let life = |creator: &Creator| {
        // SAFETY: this forked child owns only `stdio`, and never returns to the owners of the others.
        unsafe { creator.part(&stdio, Vec::new()) }?;
        let proxy = ProcessProxy::connect(sandbox.dir())?;
        proxy.client.give(&order)?;
        proxy.attend(creator, stdio, None)
    };
    let entrance = container.cgroup().later_entrance(&[], first)?;
    let child = Proxy::fork(&entrance, false, life)?.until_ready(|_| Ok(()))?;
    Ok(Launched { child, terminal })
}
