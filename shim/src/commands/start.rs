//! `start`: finds the shim of the bundle's pod, or leaves a new one running, and prints its address.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use containerd_shim_protos::bootstrap_api::{BootstrapParams, BootstrapResult};
use containerd_shim_protos::protobuf::Message;
use runtier_runtime::Tier;
use serde::Deserialize;

use crate::flags::Flags;
use crate::socket::{self, Group, Socket};
use crate::{floor, helper, record, wire};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotated {
    annotations: HashMap<String, String>,
}

pub fn run(flags: &Flags) -> Result<()> {
    let bootstrap = bootstrap(flags, &wire::read_input()?);
    let bundle = flags.bundle.as_deref().unwrap_or(Path::new("."));
    let spec: Annotated = runtier_runtime::read_json(&bundle.join("config.json"))?;
    let floor = floor::of_program()?.max(flags.min_tier.unwrap_or_default());
    let group = Group {
        engine: &flags.address,
        namespace: &flags.namespace,
        floor,
        pod: pod_of(flags, &spec),
    };
    let dir = bootstrap.as_ref().map(BootstrapParams::socket_dir);
    let dir = dir.filter(|dir| !dir.is_empty());
    let socket = Socket::of(dir.unwrap_or(socket::DEFAULT_DIR).as_ref(), group);
    let address = socket.address();
    record::write_address(bundle, &address)?;

    if let Some(listener) = socket.listen(&socket.take_turn()?)? {
        let mut server = server(flags, floor, &address, listener);
        server.stderr(open_log(bundle));
        if let Some(params) = &bootstrap {
            server.env(
                super::serve::EVENTS_VARIABLE,
                &params.containerd_ttrpc_address,
            );
        }
        let spawned = server.spawn().inspect_err(|_| socket.remove());
        spawned.context("start the shim's server")?;
    }
    if bootstrap.is_none() {
        // Every engine understands this, and then speaks version 2.
        return wire::write_output(address.as_bytes());
    }
    let result = BootstrapResult {
        version: containerd_shim_protos::TASK_API_VERSION,
        protocol: "ttrpc".into(),
        address,
        ..Default::default()
    };
    wire::write_output(&result.write_to_bytes()?)
}

/// Before 2.3, containerd writes the runtime's options here, which may decode as these parameters.
fn bootstrap(flags: &Flags, input: &[u8]) -> Option<BootstrapParams> {
    let params = BootstrapParams::parse_from_bytes(input).ok()?;
    (params.instance_id == flags.id && params.namespace == flags.namespace).then_some(params)
}

/// Only the engine's own key counts: it overwrites that one, and lets a tenant write the other's.
fn pod_of<'a>(flags: &'a Flags, spec: &'a Annotated) -> &'a str {
    let key = if flags.address.is_empty() {
        runtier_runtime::CRI_O_SANDBOX_ID
    } else {
        runtier_runtime::CONTAINERD_SANDBOX_ID
    };
    spec.annotations.get(key).unwrap_or(&flags.id)
}

/// The floor goes along as a flag, since the name that set it may be a link.
fn server(flags: &Flags, floor: Tier, address: &str, listener: UnixListener) -> Command {
    let mut command = helper::this_program();
    command
        .args(["-namespace", &flags.namespace, "-id", &flags.id])
        .args(["-address", &flags.address, "-socket", address])
        .args(["-min-tier", floor.name()])
        .args(flags.debug.then_some("-debug"))
        .arg("serve")
        .current_dir("/")
        .process_group(0)
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null());
    command
}

/// The engine's FIFO. Opened this way, a write neither fails nor waits while the engine is away.
fn open_log(bundle: &Path) -> Stdio {
    let mut options = File::options();
    options
        .read(true)
        .append(true)
        .custom_flags(libc::O_NONBLOCK);
    let log = options.open(bundle.join("log"));
    log.map_or_else(|_| Stdio::null(), Stdio::from)
}

#[cfg(test)]
mod tests {
    use containerd_shim_protos::protobuf::well_known_types::any::Any;

    use super::*;

    fn flags(address: &str) -> Flags {
        Flags {
            id: "job".into(),
            namespace: "default".into(),
            address: address.into(),
            ..Flags::default()
        }
    }

    #[test]
    fn old_options_are_not_taken_for_bootstrap_parameters() {
        let encode = |first: &str, second: &str| {
            let mut any = Any::new();
            (any.type_url, any.value) = (first.into(), second.into());
            any.write_to_bytes().unwrap()
        };
        let flags = flags("/run/containerd.sock");
        assert!(bootstrap(&flags, &encode("runtimeoptions.v1.Options", "x")).is_none());
        assert!(bootstrap(&flags, &[]).is_none());
        assert!(bootstrap(&flags, &encode("job", "default")).is_some());
    }

    #[test]
    fn the_other_engines_annotation_names_no_pod() {
        let with = |key: &str| Annotated {
            annotations: [(key.into(), "pod".into())].into(),
        };
        let (containerd, crio) = (flags("/run/containerd.sock"), flags(""));
        let (of_containerd, of_crio) = (
            with("io.kubernetes.cri.sandbox-id"),
            with("io.kubernetes.cri-o.SandboxID"),
        );
        assert_eq!(pod_of(&containerd, &of_containerd), "pod");
        assert_eq!(pod_of(&crio, &of_crio), "pod");
        assert_eq!(pod_of(&containerd, &of_crio), "job");
        assert_eq!(pod_of(&crio, &of_containerd), "job");
    }
}
