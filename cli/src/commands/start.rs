use anyhow::Result;
use runtier_runtime::lifecycle;

use crate::notify;

/// Starts a container that we do not stay with. Under systemd, that is not done until it is ready.
pub fn start(container: &mut runtier_runtime::Container) -> Result<()> {
    let relay = notify::Relay::listen(container)?;
    lifecycle::start(container)?;
    relay.map_or(Ok(()), |relay| relay.forward_ready(None))
}
