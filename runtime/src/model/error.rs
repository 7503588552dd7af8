//! The library's errors. Engines match on the wording of the first few, which is runc's.

use std::path::PathBuf;

use serde::Serialize;

use super::guest_error;
use super::rule::Finding;
use super::tier::Tier;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Engines put the whole message in one event or status field.
const MAX_REFUSALS_SHOWN: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("container does not exist")]
    NotFound,
    #[error("container with given ID already exists")]
    Exists,
    #[error(
        "invalid container ID format: {0:?} must be 1 to 255 of A-Z, a-z, 0-9, '_', '+', '-' and '.'"
    )]
    InvalidId(String),
    #[error("container not running")]
    NotRunning,
    /// The container is not in a state that allows the operation.
    #[error("{0}")]
    WrongState(String),
    /// A bundle, the configuration or the stored state cannot be used.
    #[error("{}: {reason}", .path.display())]
    File { path: PathBuf, reason: String },
    #[error("annotation {key}: {reason}")]
    Annotation { key: String, reason: String },
    /// The container cannot be part of the pod that it names.
    #[error("{0}")]
    Pod(String),
    /// The container cannot have the policy that it names, or that its network has.
    #[error("{0}")]
    Policy(String),
    /// The container cannot be saved or restored in the way that was asked for.
    #[error("{0}")]
    Checkpoint(String),
    #[error("snapshot {}: {reason}", .name.escape_debug())]
    Snapshot { name: String, reason: String },
    /// The tier cannot run on this host. No other tier stands in for it.
    #[error("the {tier} tier is not available: {cause}. {cure}")]
    Unavailable {
        tier: Tier,
        cause: String,
        cure: String,
    },
    /// The spec asks for more of the host than the tier gives.
    #[error("the {tier} tier refuses {}", one_line(.refusals))]
    Refused { tier: Tier, refusals: Vec<Finding> },
    #[error("unable to start container process: {0}")]
    Launch(runtier_container::Error),
    #[error(transparent)]
    Guest(#[from] guest_error::Error),
    #[error(transparent)]
    Container(#[from] runtier_container::Error),
}

fn one_line(refusals: &[Finding]) -> String {
    let shown = refusals.iter().take(MAX_REFUSALS_SHOWN);
    let mut each: Vec<_> = shown.map(ToString::to_string).collect();
    if let more @ 1.. = refusals.len() - each.len() {
        each.push(format!("and {more} more, which `runtier explain` lists"));
    }
    each.join("; ")
}

impl Error {
    pub(crate) fn refused(tier: Tier, refusals: Vec<Finding>) -> Self {
        Self::Refused { tier, refusals }
    }

    pub(crate) fn file(path: impl Into<PathBuf>, reason: impl ToString) -> Self {
        let (path, reason) = (path.into(), reason.to_string());
        Self::File { path, reason }
    }
}

/// One reason why a tier cannot run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// A stable name for programs to match on.
    pub code: &'static str,
    pub cause: String,
    pub cure: String,
}

impl Problem {
    pub(crate) fn new(code: &'static str, cause: impl ToString, cure: impl ToString) -> Self {
        let (cause, cure) = (cause.to_string(), cure.to_string());
        Self { code, cause, cure }
    }

    pub(crate) fn stops(self, tier: Tier) -> Error {
        let Self { cause, cure, .. } = self;
        Error::Unavailable { tier, cause, cure }
    }
}
