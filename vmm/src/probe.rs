//! Whether this host can run a guest, found out without running one.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::path::Path;

use kvm_ioctls::{Cap, Kvm};

use crate::arch;

/// Why KVM is of no use here. [`Unusable::cure`] says what to do about it.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("there is no /dev/kvm")]
    NoDevice {
        /// Whether the processor offers hardware virtualization.
        hardware: bool,
    },
    #[error("no permission to open /dev/kvm")]
    NoPermission,
    #[error("cannot open /dev/kvm: {0}")]
    Open(io::Error),
    #[error("/dev/kvm is not a KVM device")]
    NotKvm,
    #[error("KVM lacks capabilities that a guest needs: {0:?}")]
    MissingCapabilities(Vec<Cap>),
    #[error("KVM lacks the interrupt controller that a guest needs")]
    NoInterruptController,
    #[error("KVM here has no hardware virtualization behind it{}, so it cannot run a stock guest kernel", if *pvm { " (it is PVM)" } else { "" })]
    NoHardwareVirtualization { pvm: bool },
}

impl Unusable {
    /// What the operator can do, as a clause to follow the cause.
    pub fn cure(&self) -> &'static str {
        match self {
            Self::NoDevice { hardware: true } | Self::Open(_) | Self::NotKvm => arch::LOAD_KVM,
            Self::NoPermission => "run as root and, in a container, allow the device",
            Self::MissingCapabilities(_) => "upgrade the host's kernel",
            Self::NoInterruptController => "use another host; on arm64, one with a GICv3",
            Self::NoHardwareVirtualization { pvm: true } => {
                "use a host with hardware virtualization, or configure a PVM guest kernel"
            }
            Self::NoDevice { hardware: false } | Self::NoHardwareVirtualization { pvm: false } => {
                arch::TURN_ON_VIRTUALIZATION
            }
        }
    }
}

/// Opens `/dev/kvm` if it can run a stock Linux guest.
pub fn probe() -> Result<OwnedFd, Unusable> {
    let kvm = open_kvm()?;
    // Only a module that really started has this file.
    let pvm = Path::new("/sys/module/kvm_pvm/initstate").exists();
    if pvm || !arch::has_hardware_virtualization() {
        let pvm = Path::new("/sys/module/kvm_pvm").exists();
        return Err(Unusable::NoHardwareVirtualization { pvm });
    }
    Ok(kvm)
}

/// Like [`probe`], but accepts a KVM without hardware behind it, for a guest kernel made for one.
pub fn open_kvm() -> Result<OwnedFd, Unusable> {
    open_device(Path::new("/dev/kvm"))
}

fn open_device(path: &Path) -> Result<OwnedFd, Unusable> {
    let device = File::options()
        .read(true)
        .write(true)
        .open(path)
        .map_err(classify)?;
    let kvm = into_kvm(device.try_clone().map_err(Unusable::Open)?.into());
    if u32::try_from(kvm.get_api_version()) != Ok(kvm_bindings::KVM_API_VERSION) {
        return Err(Unusable::NotKvm);
    }
    let missing: Vec<Cap> = arch::REQUIRED_CAPABILITIES
        .into_iter()
        .filter(|&cap| !kvm.check_extension(cap))
        .collect();
    if !missing.is_empty() {
        return Err(Unusable::MissingCapabilities(missing));
    }
    if !arch::has_interrupt_controller(&kvm) {
        return Err(Unusable::NoInterruptController);
    }
    Ok(device.into())
}

fn classify(error: io::Error) -> Unusable {
    match error.raw_os_error() {
        // The last two come from a device node whose driver is not loaded.
        Some(libc::ENOENT | libc::ENODEV | libc::ENXIO) => Unusable::NoDevice {
            hardware: arch::has_hardware_virtualization(),
        },
        Some(libc::EACCES | libc::EPERM) => Unusable::NoPermission,
        _ => Unusable::Open(error),
    }
}

pub(crate) fn into_kvm(device: OwnedFd) -> Kvm {
    // SAFETY: the descriptor is open, and its ownership passes to the result.
    unsafe { Kvm::from_raw_fd(device.into_raw_fd()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_to_lack_the_device_has_its_own_cause() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("kvm");
        assert!(matches!(open_device(&path), Err(Unusable::NoDevice { .. })));
        assert!(matches!(open_device(folder.path()), Err(Unusable::Open(_))));
        File::create(&path).unwrap();
        assert!(matches!(open_device(&path), Err(Unusable::NotKvm)));
        let denied = io::Error::from_raw_os_error(libc::EACCES);
        assert!(matches!(classify(denied), Unusable::NoPermission));
    }
}
