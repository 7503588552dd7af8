//! The operator's configuration.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use runtier_container::describe;
use serde::Deserialize;

use crate::{Error, Result, Tier};

/// An unknown key is an error: a misspelt `min_tier` would otherwise lift the floor.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub min_tier: Option<Tier>,
    pub(crate) engine: Option<crate::pod::Engine>,
    /// Whether only those who may speak for a tenant can set `io.runtier.tenant`.
    pub(crate) trust_tenant_annotation: bool,
    pub(crate) hardened: crate::hardened::Settings,
    pub(crate) vm: VmConfig,
    pub(crate) policy: crate::egress::Settings,
    pub(crate) audit: crate::audit::Settings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct VmConfig {
    pub kernel: Option<PathBuf>,
    pub initrd: Option<PathBuf>,
    pub boot_timeout_seconds: Option<u64>,
    /// The size of a guest whose spec has no limit.
    pub default_cpus: Option<u64>,
    pub default_memory_mib: Option<u64>,
    /// The most that a limit or an annotation can get.
    pub max_cpus: Option<u64>,
    pub max_memory_mib: Option<u64>,
    pub max_disk_mib: Option<u64>,
    /// Where scratch disks take their space.
    pub disk_dir: Option<PathBuf>,
    /// Lets a guest send from addresses that its namespace does not have, as a router does.
    pub allow_any_source: bool,
    pub templates: Option<bool>,
    template_dir: Option<PathBuf>,
    pub max_template_mib: Option<u64>,
}

impl VmConfig {
    pub fn template_dir(&self) -> &Path {
        (self.template_dir.as_deref()).unwrap_or("/var/lib/runtier/templates".as_ref())
    }
}

impl Config {
    pub const DEFAULT_PATH: &str = "/etc/runtier/config.toml";

    /// For a file that takes the place of the host's: leaving a key out must not lift a policy or end the audit.
    pub fn keep_guards_of(&mut self, hosts: Self) {
        self.policy.fall_back_on(hosts.policy);
        self.audit.always |= hosts.audit.always;
        if self.audit.dir == Self::default().audit.dir {
            self.audit.dir = hosts.audit.dir;
        }
    }

    /// Reads `path`, or else the default file, which alone may be absent.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let file = path.unwrap_or(Path::new(Self::DEFAULT_PATH));
        let text = match crate::input::read_limited(file) {
            Err(error)
                if error.kind() == ErrorKind::NotFound && path.is_none() && !file.is_symlink() =>
            {
                return Ok(Self::default());
            }
            other => other.map_err(|error| Error::file(file, describe(&error)))?,
        };
        let text = String::from_utf8(text).map_err(|_| Error::file(file, "not UTF-8 text"))?;
        toml::from_str(&text).map_err(|error| {
            let line = error
                .span()
                .map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            Error::file(file, format_args!("line {line}: {}", error.message()))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Config::load(Some(file.path()))
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        assert_eq!(
            load("\u{feff}min_tier = \"vm\"\r\n").unwrap().min_tier,
            Some(Tier::Vm)
        );
    }

    #[test]
    fn a_handlers_file_keeps_the_hosts_policies_and_audit() {
        let mut config = load("policy.default.vm = 'own'").unwrap();
        config.keep_guards_of(
            load("audit.always = true\npolicy.default = { hardened = 'a', vm = 'b' }").unwrap(),
        );
        let defaults = Tier::ALL.map(|tier| config.policy.default_for(tier));
        assert_eq!(defaults, [None, Some("a"), Some("own")]);
        assert!(config.audit.always);
    }

    #[test]
    fn an_unknown_key_is_named_with_its_line() {
        let error = load("\nmin-tier = \"vm\"\n").unwrap_err().to_string();
        assert!(
            error.contains("line 2: unknown field `min-tier`"),
            "{error}"
        );
    }
}
