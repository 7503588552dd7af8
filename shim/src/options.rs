//! A handler's options: runc's, or the generic ones that engines send to any other shim.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use containerd_shim_protos::protobuf::well_known_types::any::Any;
use containerd_shim_protos::protobuf::well_known_types::empty::Empty;
use containerd_shim_protos::protobuf::{Message, UnknownValueRef};
use containerd_shim_protos::shim::oci;
use runtier_runtime::{Choice, Tier};
use serde::{Deserialize, Serialize};
use serde_json::Value;

const DEFAULT_ROOT: &str = "/run/containerd/runtier";
/// The fields of `runtimeoptions.v1.Options`, for which the protocol crate has no type.
const CONFIG_PATH_FIELD: u32 = 2;
const CONFIG_BODY_FIELD: u32 = 3;
/// containerd prints these in its default configuration, so they get copied. None means anything here.
const IGNORED_KEYS: [&str; 4] = ["criupath", "criuimagepath", "criuworkpath", "typeurl"];

/// Keys are in lower case, since containerd matches them in any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    #[serde(rename = "configpath")]
    config_path: String,
    #[serde(rename = "binaryname")]
    binary_name: String,
    root: String,
    #[serde(rename = "systemdcgroup")]
    systemd_cgroup: bool,
    #[serde(rename = "nopivotroot")]
    pub no_pivot_root: bool,
    #[serde(rename = "nonewkeyring")]
    pub no_new_keyring: bool,
    #[serde(rename = "shimcgroup")]
    pub shim_cgroup: String,
    #[serde(rename = "iouid")]
    pub io_uid: u32,
    #[serde(rename = "iogid")]
    pub io_gid: u32,
}

impl Options {
    pub fn unpack(any: &Any) -> Result<Self> {
        let options = match any.type_url.rsplit('/').next().unwrap_or_default() {
            _ if any.value.is_empty() => Ok(Self::default()),
            "containerd.runc.v1.Options" => Self::of_runc(&any.value),
            "runtimeoptions.v1.Options" | "cri.runtimeoptions.v1.Options" => {
                Self::generic(&any.value)
            }
            other => bail!("unknown type of runtime options {other:?}"),
        };
        options.context("read the runtime options")
    }

    fn of_runc(bytes: &[u8]) -> Result<Self> {
        let runc = oci::Options::parse_from_bytes(bytes)?;
        Ok(Self {
            config_path: String::new(),
            binary_name: runc.binary_name,
            root: runc.root,
            systemd_cgroup: runc.systemd_cgroup,
            no_pivot_root: runc.no_pivot_root,
            no_new_keyring: runc.no_new_keyring,
            shim_cgroup: runc.shim_cgroup,
            io_uid: runc.io_uid,
            io_gid: runc.io_gid,
        })
    }

    /// The body is the handler's table of options, as TOML.
    fn generic(bytes: &[u8]) -> Result<Self> {
        let message = Empty::parse_from_bytes(bytes)?;
        let text = |number| match message.unknown_fields().get(number) {
            Some(UnknownValueRef::LengthDelimited(bytes)) => str::from_utf8(bytes),
            _ => Ok(""),
        };
        let table: BTreeMap<String, Value> = toml::from_str(text(CONFIG_BODY_FIELD)?)?;
        let entries = table
            .into_iter()
            .map(|(key, value)| (key.to_lowercase(), value))
            .filter(|(key, _)| !IGNORED_KEYS.contains(&key.as_str()));
        let mut options: Self = serde_json::from_value(entries.collect())?;
        if let path @ [_, ..] = text(CONFIG_PATH_FIELD)?.as_bytes() {
            options.config_path = str::from_utf8(path)?.to_owned();
        }
        Ok(options)
    }

    pub fn config_path(&self) -> Option<&Path> {
        (!self.config_path.is_empty()).then(|| self.config_path.as_ref())
    }

    /// The shim runs no other program, but whoever names `runtier-vm` here expects a guest.
    pub fn floor(&self) -> Result<Tier> {
        let name = self.binary_name.rsplit('/').next().unwrap_or_default();
        Ok(Choice::default().for_program(name)?.tier)
    }

    /// All shims of a namespace share it, since a pod's members find their sandbox there.
    pub fn state_root(&self, namespace: &str) -> PathBuf {
        let base = match self.root.as_str() {
            "" => DEFAULT_ROOT,
            root => root,
        };
        Path::new(base).join(namespace)
    }

    /// CRI-O, Docker and containerd 1.6 have no way to tell another shim than runc's of their
    /// driver, but for systemd they all write `slice:prefix:name`.
    pub fn uses_systemd(&self, cgroups_path: Option<&Path>) -> bool {
        let path = cgroups_path.and_then(Path::to_str).unwrap_or_default();
        self.systemd_cgroup || names_a_unit(path) && Path::new("/run/systemd/system").is_dir()
    }
}

fn names_a_unit(path: &str) -> bool {
    matches!(path.split(':').collect::<Vec<_>>()[..], [slice, _, _]
        if !path.contains('/') && (slice.is_empty() || slice.ends_with(".slice")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generic(field: u32, text: &str) -> Result<Options> {
        let mut message = Empty::new();
        message
            .mut_unknown_fields()
            .add_length_delimited(field, text.into());
        let mut any = crate::wire::pack("", &message)?;
        any.type_url = "runtimeoptions.v1.Options".into();
        Options::unpack(&any)
    }

    #[test]
    fn both_kinds_of_options_say_the_same() {
        let runc = oci::Options {
            systemd_cgroup: true,
            root: "/run/x".into(),
            binary_name: "/usr/bin/runtier-vm".into(),
            ..Default::default()
        };
        let runc = Options::unpack(&crate::wire::pack("containerd.runc.v1", &runc).unwrap());
        let body = "SystemdCgroup = true\nRoot = '/run/x'\nCriuPath = ''\nBinaryName = '/usr/bin/runtier-vm'";
        let options = generic(CONFIG_BODY_FIELD, body).unwrap();
        assert_eq!(options, runc.unwrap());
        assert!(options.uses_systemd(None));
        assert_eq!(options.state_root("k8s.io"), Path::new("/run/x/k8s.io"));
        assert_eq!(options.floor().unwrap(), Tier::Vm);
    }

    #[test]
    fn a_path_names_the_configuration() {
        let options = generic(CONFIG_PATH_FIELD, "/etc/other.toml").unwrap();
        assert_eq!(options.config_path(), Some("/etc/other.toml".as_ref()));
    }

    #[test]
    fn an_unknown_key_is_an_error() {
        let error = generic(CONFIG_BODY_FIELD, "min_tier = 'vm'").unwrap_err();
        assert!(format!("{error:#}").contains("unknown field `min_tier`"));
    }

    #[test]
    fn systemd_is_known_by_the_form_of_the_path() {
        assert!(names_a_unit("kubepods-pod1.slice:crio:abc") && names_a_unit(":docker:abc"));
        assert!(!names_a_unit("/kubepods/a.slice:b:c") && !names_a_unit("a:b:c"));
    }
}
