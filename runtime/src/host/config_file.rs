//! Reading the operator's configuration.

use std::io::ErrorKind;
use std::path::Path;

use runtier_container::describe;
use toml::{Table, Value};

use super::input::read_limited;
use crate::model::{Config, Error, Result};

const DEFAULT_PATH: &str = "/etc/runtier/config.toml";

/// Reads the host's file, which may be absent, and `own` over it.
pub fn load_config(own: Option<&Path>) -> Result<Config> {
    layered(Path::new(DEFAULT_PATH), own)
}

/// A key that `own` leaves out must not lift one of the host's guards, so it keeps its value.
fn layered(hosts: &Path, own: Option<&Path>) -> Result<Config> {
    let is_absent = (hosts.symlink_metadata()).is_err_and(|it| it.kind() == ErrorKind::NotFound);
    let (base, mut table) = if is_absent {
        Default::default()
    } else {
        read(hosts)?
    };
    let Some(own) = own.filter(|own| *own != hosts || is_absent) else {
        return Ok(base);
    };
    // These take guards away, so a file has them only if it says so.
    table.remove("trust_tenant_annotation");
    for (section, key) in [("hardened", "loosen"), ("vm", "allow_any_source")] {
        if let Some(Value::Table(section)) = table.get_mut(section) {
            section.remove(key);
        }
    }
    overlay(&mut table, read(own)?.1);
    let mut config: Config = table.try_into().map_err(|error| Error::file(own, error))?;
    config.min_tier = config.min_tier.max(base.min_tier);
    config.audit.always |= base.audit.always;
    config.hosts_folders = base.private_folders().into();
    Ok(config)
}

fn read(file: &Path) -> Result<(Config, Table)> {
    let text = read_limited(file).map_err(|it| Error::file(file, describe(&it)))?;
    let text = String::from_utf8(text).map_err(|_| Error::file(file, "not UTF-8 text"))?;
    let parse = || Ok((toml::from_str(&text)?, toml::from_str(&text)?));
    parse().map_err(|error: toml::de::Error| {
        let line = error
            .span()
            .map_or(1, |span| text[..span.start].matches('\n').count() + 1);
        Error::file(file, format_args!("line {line}: {}", error.message()))
    })
}

/// Tables are merged, lists joined, and other values replaced.
fn overlay(base: &mut Table, top: Table) {
    for (key, value) in top {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => overlay(old, new),
            (Some(Value::Array(old)), Value::Array(new)) => old.extend(new),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Tier;

    fn load(text: &str) -> Result<Config> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        layered(file.path(), None)
    }

    #[test]
    fn a_file_saved_on_windows_is_read() {
        assert_eq!(
            load("\u{feff}min_tier = \"vm\"\r\n").unwrap().min_tier,
            Some(Tier::Vm)
        );
    }

    #[test]
    fn a_file_over_the_hosts_keeps_its_guards_and_not_its_exceptions() {
        let hosts = "min_tier = 'hardened'\nengine = 'containerd'\naudit.always = true
            policy.default = { hardened = 'a', vm = 'b' }
            vm = { max_cpus = 2, max_memory_mib = 512, allow_any_source = true }
            hardened = { require_user_namespace = true, engine_sockets = ['/a'], loosen = ['bpf'] }";
        let own = "min_tier = 'plain'\naudit.always = false\npolicy.default.vm = 'own'
            vm.max_cpus = 4\nhardened.engine_sockets = ['/b']";
        let [hosts, own] = [hosts, own].map(|text| {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).map(|()| file).unwrap()
        });
        let config = layered(hosts.path(), Some(own.path())).unwrap();
        let defaults = Tier::ALL
            .iter()
            .map(|&tier| config.policy.default_for(tier));
        let defaults: Vec<_> = defaults.collect();
        assert_eq!(defaults, [None, Some("a"), Some("a"), Some("own")]);
        assert_eq!(config.min_tier, Some(Tier::Hardened));
        assert!(config.audit.always && config.engine.is_some());
        let Config { vm, hardened, .. } = config;
        assert_eq!((vm.max_cpus, vm.max_memory_mib), (Some(4), Some(512)));
        assert!(hardened.require_user_namespace && hardened.engine_sockets.len() == 2);
        assert!(hardened.loosen.is_empty() && !vm.allow_any_source);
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
