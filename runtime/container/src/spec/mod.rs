//! Reading and checking a runtime spec.

mod document;
mod lenient;
pub mod mount_options;
mod stage;
mod validate;

use std::path::Path;

use oci_spec::runtime::{
    Linux, LinuxNamespace, LinuxNamespaceType, LinuxResources, Mount, Process, Spec,
};
use serde::de::DeserializeOwned;

pub use stage::Stage;
pub use validate::{validate, validate_process};

use crate::{Error, Result};

/// The version of the runtime spec that runtier implements.
pub const OCI_VERSION: &str = "1.3.0";

/// Parses a spec, or a part of one, accepting what runc accepts.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_path_to_error::deserialize(document::Document::parse(json)?)
        .map_err(|error| Error::Spec(error.to_string()))
}

/// Short ways through the spec's many optional levels.
pub trait SpecExt {
    /// A field of `linux`, such as `spec.linux_field(Linux::seccomp)`.
    fn linux_field<T>(&self, field: impl FnOnce(&Linux) -> &Option<T>) -> Option<&T>;
    fn mount_list(&self) -> &[Mount];
    fn rootfs(&self) -> Result<&Path>;
    fn first_process(&self) -> Result<&Process>;
    fn annotation(&self, key: &str) -> Option<&str>;

    /// A list in `linux`; one that is absent is empty.
    fn linux_list<T>(&self, field: impl FnOnce(&Linux) -> &Option<Vec<T>>) -> &[T] {
        self.linux_field(field).map_or(&[], Vec::as_slice)
    }

    fn namespace(&self, kind: LinuxNamespaceType) -> Option<&LinuxNamespace> {
        self.linux_list(Linux::namespaces)
            .iter()
            .find(|namespace| namespace.typ() == kind)
    }

    /// Whether the container gets a new namespace of this kind, and joins none.
    fn creates_namespace(&self, kind: LinuxNamespaceType) -> bool {
        self.namespace(kind)
            .is_some_and(|namespace| namespace.path().is_none())
    }

    fn resources(&self) -> Option<&LinuxResources> {
        self.linux_field(Linux::resources)
    }
}

impl SpecExt for Spec {
    fn linux_field<T>(&self, field: impl FnOnce(&Linux) -> &Option<T>) -> Option<&T> {
        field(self.linux().as_ref()?).as_ref()
    }

    fn mount_list(&self) -> &[Mount] {
        self.mounts().as_deref().unwrap_or_default()
    }

    fn rootfs(&self) -> Result<&Path> {
        let root = self.root().as_ref();
        root.map(|root| root.path().as_path())
            .ok_or_else(|| Error::Spec("root must be specified".into()))
    }

    fn first_process(&self) -> Result<&Process> {
        self.process()
            .as_ref()
            .ok_or_else(|| Error::Spec("process property must not be empty".into()))
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().as_ref()?.get(key).map(String::as_str)
    }
}
