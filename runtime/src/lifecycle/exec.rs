//! A further process in a container.

use runtier_container::Launched;
use runtier_container::spec::{SpecExt, validate_process};

use super::backends::backend_of;
use super::status::status;
use crate::model::{Error, ExecOptions, Result, Status};
use crate::state::{Container, exec_event};
use crate::{egress, hardened, wasm};

/// Starts a further process. It takes no lock, since it may have to wait for a `resume`.
pub fn exec(container: &Container, mut options: ExecOptions) -> Result<Launched> {
    validate_process(&options.process)?;
    if container.tier().is_hardened() {
        hardened::confine_exec(&mut options.process, container.spec.first_process()?)?;
    }
    match (container.process()?, status(container)?) {
        (_, Status::Paused) if !options.ignore_paused => Err(Error::WrongState(
            "cannot exec in a paused container (use --ignore-paused to override)".into(),
        )),
        (_, Status::Creating) => Err(Error::WrongState(
            "cannot exec in a container that is being created".into(),
        )),
        (None, _) | (_, Status::Stopped) => Err(Error::WrongState(
            "cannot exec in a stopped container".into(),
        )),
        (Some(first), _) => {
            egress::extend_to_exec(container, &mut options)?;
            container.audit(&exec_event(&options.process))?;
            options.io.module = wasm::for_exec(container, &first, &options.process)?;
            backend_of(container.tier()).exec(container, &first, options)
        }
    }
}
