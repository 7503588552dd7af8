//! What `create` would do with a bundle.

use runtier_container::cgroup::Placement;
use serde::Serialize;

use crate::admission::{Bundle, Request};
use crate::model::{Choice, Config, Error, Finding, Result, Tier};
use crate::state::StateRoot;

#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub tier: Tier,
    pub reason: String,
    pub changes: Vec<Finding>,
    pub refusals: Vec<Finding>,
}

/// Changes nothing.
pub fn explain(
    root: &StateRoot,
    mut bundle: Bundle,
    floor: Choice,
    config: &Config,
    placement: Placement,
) -> Result<Explanation> {
    let request = Request {
        root,
        id: "explain",
        config,
        placement,
        restore: None,
    };
    let (Choice { tier, reason }, verdict) = request.admit(&mut bundle, floor)?;
    let (changes, refusals) = match verdict {
        Ok(admitted) => (admitted.into_changes(), Vec::new()),
        Err(Error::Refused { refusals, .. }) => (Vec::new(), refusals),
        Err(error) => return Err(error),
    };
    Ok(Explanation {
        tier,
        reason,
        changes,
        refusals,
    })
}
