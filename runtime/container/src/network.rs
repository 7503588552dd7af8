//! The loopback interface, and the host's interfaces that a spec moves in.

use std::os::fd::{AsFd, AsRawFd};

use libcontainer::network::NetworkError;
use libcontainer::network::address::AddressClient;
use libcontainer::network::cidr::CidrAddress;
use libcontainer::network::link::LinkClient;
use libcontainer::network::network_device::{
    dev_change_net_namespace, resolve_device_name, setup_addresses_in_network_namespace,
};
use libcontainer::network::wrapper::create_network_client;
use oci_spec::runtime::{Linux, LinuxNamespaceType, Spec};
use rustix::process::Pid;

use crate::namespaces::{Namespace, run_inside};
use crate::spec::SpecExt;
use crate::{Error, Result};

/// Brings up an interface of the caller's namespace, with these addresses.
pub fn bring_up(name: &str, addresses: &[CidrAddress]) -> Result<()> {
    let configure = || -> Result<(), NetworkError> {
        let mut links = LinkClient::new(create_network_client())?;
        let index = links.get_by_name(name)?.header.index;
        if !addresses.is_empty() {
            let mut client = AddressClient::new(create_network_client())?;
            setup_addresses_in_network_namespace(addresses, index, name, &mut client)?;
        }
        links.set_up(index)
    };
    configure().map_err(|error| Error::library(format_args!("bring up interface {name}"), &error))
}

/// Moves `linux.netDevices` into the network namespace of process `pid`.
pub fn move_devices(spec: &Spec, pid: Pid) -> Result<()> {
    for (name, device) in spec.linux_field(Linux::net_devices).into_iter().flatten() {
        let namespace = Namespace::of(pid, LinuxNamespaceType::Network)?;
        let addresses = dev_change_net_namespace(name, namespace.as_fd().as_raw_fd(), device)
            .map_err(|error| Error::library(format_args!("move network device {name}"), &error))?;
        run_inside(&namespace, || {
            bring_up(resolve_device_name(device, name), &addresses).map(|()| None)
        })?;
    }
    Ok(())
}
