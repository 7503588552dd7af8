//! Device nodes. A number means the guest's own driver, never the host's.

use oci_spec::runtime::{Linux, LinuxDevice, LinuxDeviceType as Type, Spec};
use runtier_container::spec::SpecExt;

use crate::model::Tier;
use crate::model::guest_error::{Result, refuse};

/// The character devices that stand for no hardware, and so mean the same in a guest.
const OWN: [(i64, i64, &str); 9] = [
    (1, 3, "/dev/null"),
    (1, 5, "/dev/zero"),
    (1, 7, "/dev/full"),
    (1, 8, "/dev/random"),
    (1, 9, "/dev/urandom"),
    (5, 0, "/dev/tty"),
    (5, 2, "/dev/ptmx"),
    (10, 200, "/dev/net/tun"),
    (10, 229, "/dev/fuse"),
];

/// The agent's node for a character device, if the guest has that device.
pub fn guests_own(major: i64, minor: i64) -> Option<&'static str> {
    let found = OWN.iter().find(|own| (own.0, own.1) == (major, minor));
    found.map(|own| own.2)
}

pub fn for_guest(tier: Tier, spec: &Spec) -> Result<Vec<LinuxDevice>> {
    let exists_in_guest = |device: &LinuxDevice| match device.typ() {
        Type::C | Type::U => guests_own(device.major(), device.minor()).is_some(),
        kind => kind == Type::P,
    };
    let listed = spec.linux_list(Linux::devices).iter().cloned();
    let (own, hosts): (Vec<_>, Vec<_>) = listed.partition(exists_in_guest);
    match hosts.first() {
        Some(device) if !is_privileged(spec) => {
            refuse(tier, format!("the host's device {:?}", device.path()))
        }
        _ => Ok(own),
    }
}

/// An engine lists every host device for a privileged container, and allows them with one rule.
fn is_privileged(spec: &Spec) -> bool {
    let rules = spec.resources().and_then(|all| all.devices().as_deref());
    let any = |number: Option<i64>| number.is_none_or(|number| number < 0);
    let last_wildcard = rules.unwrap_or_default().iter().rfind(|rule| {
        rule.typ().is_none_or(|kind| kind == Type::A) && any(rule.major()) && any(rule.minor())
    });
    last_wildcard.is_some_and(|rule| rule.allow())
}
