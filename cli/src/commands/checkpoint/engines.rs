//! Keeps an engine from stopping a container for a checkpoint that it will not resume.

use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;

use anyhow::{Result, bail};
use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use runtier_runtime::{CheckpointOptions, Container, Tier, lifecycle};

/// Podman takes a folder without it for an unfinished checkpoint.
const INVENTORY: &str = "inventory.img";

pub fn prepare(container: &Container, options: &CheckpointOptions) -> Result<()> {
    if !options.leave_running && is_wired_late_by_docker(container)? {
        let tier = match container.tier() {
            Tier::Plain => String::new(),
            other => format!("-{other}"),
        };
        bail!(
            "Docker could not resume this checkpoint, since it sets up the network before it calls the runtime. \
             Run the container with --runtime io.containerd.runtier{tier}.v2, or add --leave-running"
        );
    }
    let is_podmans = container.spec().annotation("io.container.manager") == Some("libpod");
    if is_podmans && container.tier().has_own_kernel() {
        let (image, mut file) = (&options.image, File::options());
        (DirBuilder::new().recursive(true).mode(0o700).create(image))
            .and_then(|()| file.create(true).append(true).open(image.join(INVENTORY)))
            .with_action(|| format!("write to {}", image.display()))?;
    }
    Ok(())
}

/// Docker once had a hook for that. Now it goes by the task's pid, between the task's creation and
/// its start, and runc's shim restores a task only at its start.
fn is_wired_late_by_docker(container: &Container) -> Result<bool> {
    let spec = container.spec();
    let prestart = spec.hooks().iter().flat_map(|it| it.prestart()).flatten();
    let mut words = prestart.flat_map(|hook| hook.args()).flatten();
    if !spec.creates_namespace(Network) || words.any(|it| it == "libnetwork-setkey") {
        return Ok(false);
    }
    // containerd keeps a bundle in NAMESPACE/ID.
    let bundle = lifecycle::state(container)?.bundle;
    let namespace = bundle.parent().and_then(|it| it.file_name()?.to_str());
    Ok(namespace.is_some_and(|it| it == "moby" || it.starts_with("moby-")))
}
