//! A further process in the guest.

use runtier_container::{Launched, Module, ProcessHandle};
use runtier_protocol::NewProcess;

use super::control::{Order, json};
use super::process_proxy::ProcessProxy;
use super::{module, reach};
use crate::admission::guest;
use crate::backend::proxy::{Creator, Proxy, Stdio};
use crate::model::{ExecOptions, Result};
use crate::state::Container;

pub fn exec(
    container: &Container,
    first: &ProcessHandle,
    mut options: ExecOptions,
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
    let module = options.io.module.take();
    let (stdio, terminal) = Stdio::prepare(&options.process, options.io)?;
    let life = |creator: &Creator| {
        let keep = module.iter().flat_map(Module::descriptors).collect();
        // SAFETY: this forked child owns only these, and never returns to the owners of the others.
        unsafe { creator.part(&stdio, keep) }?;
        let proxy = ProcessProxy::connect(sandbox.dir())?;
        module::give(&proxy.client, order, module)?;
        proxy.attend(creator, stdio, None)
    };
    let entrance = container.cgroup().later_entrance(&[], first)?;
    let child = Proxy::fork(&entrance, false, life)?.until_ready(|_| Ok(()))?;
    Ok(Launched { child, terminal })
}
