//! The five capability sets. A set that the spec leaves out is empty.

use libcontainer::capabilities::CapabilityExt;
use oci_spec::runtime::{Capabilities, Capability, LinuxCapabilities, Process};
use rustix::io::Errno;
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, clear_ambient_capability_set,
    configure_capability_in_ambient_set, remove_capability_from_bounding_set, set_capabilities,
};

use crate::{Context, Result, describe};

pub struct Sets<'a>(Option<&'a LinuxCapabilities>);

type Field = fn(&LinuxCapabilities) -> &Option<Capabilities>;

fn bit(capability: Capability) -> CapabilitySet {
    CapabilitySet::from_bits_retain(capability.to_cap().bitmask())
}

/// The capabilities that a spec can name, in the kernel's order.
pub fn capability_names() -> Vec<String> {
    let mut all: Vec<_> = caps::all().into_iter().collect();
    all.sort_by_key(caps::Capability::index);
    all.iter().map(ToString::to_string).collect()
}

impl<'a> Sets<'a> {
    pub fn of(process: &'a Process) -> Self {
        Self(process.capabilities().as_ref())
    }

    fn members(&self, field: Field) -> impl Iterator<Item = Capability> {
        self.0
            .and_then(|sets| field(sets).as_ref())
            .into_iter()
            .flatten()
            .copied()
    }

    fn mask(&self, field: Field) -> CapabilitySet {
        self.members(field).map(bit).collect()
    }

    /// The bits of the bounding set, and of all that the process can ever hold.
    pub(crate) fn ceilings(&self) -> (u64, u64) {
        let bounding = self.mask(LinuxCapabilities::bounding);
        let held =
            self.mask(LinuxCapabilities::permitted) | self.mask(LinuxCapabilities::inheritable);
        (bounding.bits(), (bounding | held).bits())
    }

    /// Counts up to the kernel's last capability, so one that is newer than this program goes too.
    pub fn drop_bounding(&self) -> Result<()> {
        let keep = self.mask(LinuxCapabilities::bounding);
        let all = (0..u64::BITS).map(|index| CapabilitySet::from_bits_retain(1 << index));
        for capability in all.filter(|capability| !keep.contains(*capability)) {
            match remove_capability_from_bounding_set(capability) {
                Err(Errno::INVAL) => break,
                other => other.action("unable to apply bounding set")?,
            }
        }
        Ok(())
    }

    /// Returns a warning for each capability that could not be granted, as the spec asks.
    pub fn apply(&self) -> Result<Vec<String>> {
        let held = capabilities(None)
            .action("read the capabilities")?
            .permitted;
        let permitted = self.mask(LinuxCapabilities::permitted);
        let sets = CapabilitySets {
            effective: self.mask(LinuxCapabilities::effective) & held,
            permitted: permitted & held,
            inheritable: self.mask(LinuxCapabilities::inheritable) & held,
        };
        set_capabilities(None, sets).action("unable to apply caps")?;
        match clear_ambient_capability_set() {
            // An older gVisor has no such set.
            Err(Errno::INVAL) => {}
            other => other.action("clear the ambient capabilities")?,
        }
        let lacking = self
            .members(LinuxCapabilities::permitted)
            .filter(|wanted| !held.contains(bit(*wanted)));
        let mut warnings: Vec<_> = lacking
            .map(|name| format!("can't grant CAP_{name}: the runtime itself lacks it"))
            .collect();
        for capability in self.members(LinuxCapabilities::ambient) {
            if let Err(errno) = configure_capability_in_ambient_set(bit(capability), true) {
                let reason = describe(&errno.into());
                warnings.push(format!(
                    "can't raise ambient capability CAP_{capability}: {reason}"
                ));
            }
        }
        Ok(warnings)
    }
}
