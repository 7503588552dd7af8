//! Reaching systemd, and the calls that we make to it.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::path::PathBuf;

use serde::Serialize;
use zvariant::{DynamicType, OwnedObjectPath, OwnedValue, Value};

use super::bus::{Connection, Message, Object};
use crate::cgroup::Instance;
use crate::error::describe;
use crate::{Error, Result};

const MANAGER: Object<'static> = Object {
    service: "org.freedesktop.systemd1",
    path: "/org/freedesktop/systemd1",
    interface: "org.freedesktop.systemd1.Manager",
};
const BROKER: Object<'static> = Object {
    service: "org.freedesktop.DBus",
    path: "/org/freedesktop/DBus",
    interface: "org.freedesktop.DBus",
};

pub type Property = (String, Value<'static>);

pub fn property(name: &str, value: impl Into<Value<'static>>) -> Property {
    (name.to_owned(), value.into())
}

impl Instance {
    /// The sockets to try, each with whether a broker is behind it. systemd's own is the faster
    /// and needs no D-Bus daemon, but a bus that the environment names comes first.
    fn sockets(self) -> Vec<(SocketAddr, bool)> {
        let (variable, run, bus) = match self {
            Self::System => (
                "DBUS_SYSTEM_BUS_ADDRESS",
                Some("/run".into()),
                "dbus/system_bus_socket",
            ),
            Self::User => (
                "DBUS_SESSION_BUS_ADDRESS",
                env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from),
                "bus",
            ),
        };
        let named = env::var(variable).unwrap_or_default();
        let named = named.split(';').filter_map(parse_address);
        let usual = [("systemd/private", false), (bus, true)]
            .into_iter()
            .filter_map(|(name, brokered)| {
                let path = run.as_ref()?.join(name);
                Some((SocketAddr::from_pathname(path).ok()?, brokered))
            });
        named.map(|address| (address, true)).chain(usual).collect()
    }
}

/// Reads an address such as `unix:path=/run/user/1000/bus,guid=…`.
fn parse_address(address: &str) -> Option<SocketAddr> {
    address.strip_prefix("unix:")?.split(',').find_map(|pair| {
        let (key, value) = pair.split_once('=')?;
        let value = percent_encoding::percent_decode_str(value).decode_utf8();
        match key {
            "path" => SocketAddr::from_pathname(&*value.ok()?).ok(),
            "abstract" => SocketAddr::from_abstract_name(&*value.ok()?).ok(),
            _ => None,
        }
    })
}

pub struct Manager(Connection);

impl Manager {
    pub fn connect(instance: Instance) -> Result<Self> {
        let mut reason = "neither DBUS_SESSION_BUS_ADDRESS nor XDG_RUNTIME_DIR is set".to_owned();
        for (address, brokered) in instance.sockets() {
            match Connection::open(&address) {
                Ok(connection) if brokered => return Self(connection).join_bus(),
                Ok(connection) => return Ok(Self(connection)),
                Err(error) => reason = format!("{address:?}: {}", describe(&error)),
            }
        }
        Err(Error::Refused(format!(
            "failed to connect to dbus: {reason}"
        )))
    }

    /// Asks for the signals that a direct connection gets unasked.
    fn join_bus(mut self) -> Result<Self> {
        let Object {
            service, interface, ..
        } = MANAGER;
        let rule = format!("type='signal',sender='{service}',interface='{interface}'");
        self.0.call(BROKER, "Hello", &())?;
        self.0.call(BROKER, "AddMatch", &(rule,))?;
        self.call("Subscribe", &())?;
        Ok(self)
    }

    pub fn call<A: Serialize + DynamicType>(
        &mut self,
        method: &str,
        arguments: &A,
    ) -> Result<Message> {
        self.0.call(MANAGER, method, arguments)
    }

    /// Calls a method that queues a job, and waits for the signal that ends the job.
    pub fn run_job<A: Serialize + DynamicType>(
        &mut self,
        method: &str,
        arguments: &A,
    ) -> Result<()> {
        let job: OwnedObjectPath = self.call(method, arguments)?.body()?;
        loop {
            let signal = self.0.next_signal()?;
            if !signal.is("JobRemoved") {
                continue;
            }
            let (_, ended, _, result): (u32, OwnedObjectPath, String, String) = signal.body()?;
            if ended == job {
                return match result.as_str() {
                    "done" => Ok(()),
                    _ => Err(Error::Refused(format!("systemd's job got `{result}`"))),
                };
            }
        }
    }

    /// Whether systemd has reloaded since this was last asked, as of its latest reply.
    pub fn has_reloaded(&mut self) -> bool {
        self.0
            .signals
            .drain(..)
            .any(|signal| signal.is("Reloading"))
    }

    /// The cgroup below which this instance makes its own.
    pub fn control_group(&mut self) -> Result<String> {
        self.text(MANAGER.path, MANAGER.interface, "ControlGroup")
    }

    /// `None` if there is no such unit.
    pub fn description_of(&mut self, unit: &str) -> Result<Option<String>> {
        let path: OwnedObjectPath = match self.call("GetUnit", &(unit,)) {
            Err(error) if error.is_from_systemd("NoSuchUnit") => return Ok(None),
            reply => reply?.body()?,
        };
        self.text(&path, "org.freedesktop.systemd1.Unit", "Description")
            .map(Some)
    }

    fn text(&mut self, path: &str, interface: &str, name: &str) -> Result<String> {
        let properties = Object {
            path,
            interface: "org.freedesktop.DBus.Properties",
            ..MANAGER
        };
        let value: OwnedValue = self.0.call(properties, "Get", &(interface, name))?.body()?;
        String::try_from(value).map_err(|error| Error::library(format!("read {name}"), &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_unescaped_and_only_unix_sockets_count() {
        let address = parse_address("unix:guid=1f,path=/run/a%2cb/bus").unwrap();
        assert_eq!(address.as_pathname(), Some("/run/a,b/bus".as_ref()));
        assert!(parse_address("tcp:host=localhost,port=1").is_none());
    }
}
