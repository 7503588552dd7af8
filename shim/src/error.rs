//! Errors as the Task API carries them. Engines act on the code, and match on runc's wording.

use std::fmt;

use containerd_shim_protos::ttrpc::{self, Code};

#[derive(Debug)]
struct Coded(Code, String);

impl fmt::Display for Coded {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.1)
    }
}

impl std::error::Error for Coded {}

pub fn coded(code: Code, reason: impl fmt::Display) -> anyhow::Error {
    Coded(code, reason.to_string()).into()
}

pub fn wrong_state(reason: impl fmt::Display) -> anyhow::Error {
    coded(Code::FAILED_PRECONDITION, reason)
}

/// The answer to a signal for a process that has stopped. CRI-O cannot stop a pod while this fails.
pub fn already_finished(signal: i32) -> anyhow::Result<()> {
    match signal {
        libc::SIGTERM | libc::SIGKILL => Ok(()),
        _ => Err(coded(Code::NOT_FOUND, "process already finished")),
    }
}

fn code_of(error: &anyhow::Error) -> Code {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(Coded(code, _)), _) => *code,
        (_, Some(runtier_runtime::Error::NotFound)) => Code::NOT_FOUND,
        (_, Some(runtier_runtime::Error::NotRunning | runtier_runtime::Error::WrongState(_))) => {
            Code::FAILED_PRECONDITION
        }
        _ => Code::UNKNOWN,
    }
}

pub fn answer<T>(work: impl FnOnce() -> anyhow::Result<T>) -> ttrpc::Result<T> {
    work().map_err(|error| {
        log::debug!("{error:#}");
        ttrpc::Error::RpcStatus(ttrpc::get_status(code_of(&error), format!("{error:#}")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn context_keeps_the_code() {
        let missing = anyhow::Error::from(runtier_runtime::Error::NotFound).context("stats");
        assert_eq!(code_of(&missing), Code::NOT_FOUND);
        let early = wrong_state("no").context("kill");
        assert_eq!(code_of(&early), Code::FAILED_PRECONDITION);
        assert_eq!(code_of(&anyhow::anyhow!("other")), Code::UNKNOWN);
    }
}
