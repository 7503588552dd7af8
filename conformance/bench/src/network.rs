//! A sandbox's network as an engine would make it, and a stream through it.

use std::net::{TcpListener, TcpStream};

use anyhow::Result;
use serde_json::{Value, json};

use crate::host::sh;
use crate::shell::Shell;
use crate::stream;

/// Makes the network namespace with this number anew, and returns the host's address on its link.
pub fn plug(number: u8) -> Result<String> {
    let (name, subnet) = (format!("guest{number}"), format!("10.0.{number}"));
    sh(&format!(
        "if [ -e /run/netns/{name} ]; then ip link delete {name}; ip netns delete {name}; fi
        ip netns add {name}
        ip link add {name} up type veth peer name eth0 netns {name}
        ip address add {subnet}.1/24 dev {name}
        ip -n {name} address add {subnet}.2/24 dev eth0
        ip -n {name} link set eth0 up
        ip -n {name} link set lo up"
    ))?;
    Ok(format!("{subnet}.1"))
}

/// Changes a spec so that it joins that namespace.
pub fn join(number: u8) -> impl FnOnce(&mut Value) {
    move |spec| {
        let namespaces = spec["linux"]["namespaces"].as_array_mut();
        for namespace in namespaces.into_iter().flatten() {
            if namespace["type"] == "network" {
                namespace["path"] = json!(format!("/run/netns/guest{number}"));
            }
        }
    }
}

/// Out of the sandbox, and into it.
pub fn transfers(shell: &mut Shell, host: &str, mib: usize) -> Result<[f64; 2]> {
    Ok([
        transfer(shell, host, "send", stream::receive, mib)?,
        transfer(shell, host, "receive", stream::send, mib)?,
    ])
}

fn transfer(
    shell: &mut Shell,
    host: &str,
    guest_end: &str,
    host_end: fn(TcpStream, usize) -> Result<()>,
    mib: usize,
) -> Result<f64> {
    let listener = TcpListener::bind((host, 0))?;
    let script = format!("runtier-bench {guest_end} {} {mib}", listener.local_addr()?);
    let server = std::thread::spawn(move || host_end(listener.accept()?.0, mib));
    let elapsed = shell.time(&script)?;
    server.join().expect("it does not panic")?;
    Ok(elapsed)
}
