//! containerd names its CRI plugin differently in each version of its configuration.
//!
//! The handlers go into the main file and not into an import: in 1.x, an import that mentions the
//! plugin replaces all of its settings.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{DocumentMut, Item};

use super::{deployed, toml};

const CRI_V1: &str = "cri";
const CRI_V2: &str = "io.containerd.grpc.v1.cri";
const CRI_V3: &str = "io.containerd.cri.v1.runtime";

pub struct Containerd {
    /// Unknown if it is not in the PATH, as with k3s.
    major: Option<u32>,
}

impl Containerd {
    pub fn installed() -> Self {
        // "containerd github.com/containerd/containerd/v2 v2.1.4 COMMIT"
        let output = Command::new("containerd").arg("--version").output().ok();
        let major = output.and_then(|output| {
            let line = String::from_utf8(output.stdout).ok()?;
            let version = line.split_whitespace().nth(2)?.trim_start_matches('v');
            version.split('.').next()?.parse().ok()
        });
        Self { major }
    }

    /// The handlers, in the form that fits the configuration `text`.
    pub fn template(&self, text: &str) -> Result<String> {
        let config = toml::parse(text)?;
        warn_if_cri_is_disabled(&config);
        let version = self.version_of(&config)?;
        let is_1x = self.major.is_none_or(|major| major == 1);
        // 2.x prefers this table to the old one, in a file of any version.
        if version >= 3 || !is_1x && runtimes(&config, CRI_V3).is_some() {
            return Ok(deployed!("containerd/runtier-v3.toml").into());
        }
        let mut template = toml::parse(deployed!("containerd/runtier-v2.toml"))?;
        let plugin = if version == 1 { CRI_V1 } else { CRI_V2 };
        // The entry only stands in for the built-in one, which 1.x forgets.
        if !is_1x || runtimes(&config, plugin).is_some_and(has_entries) {
            let ours = template["plugins"][CRI_V2]["containerd"]["runtimes"].as_table_mut();
            ours.map(|runtimes| runtimes.remove("runc"));
        }
        if version == 1 {
            template.remove("version");
        }
        Ok(template.to_string().replace(CRI_V2, plugin))
    }

    fn version_of(&self, config: &DocumentMut) -> Result<i64> {
        if let Some(version) = config.get("version") {
            let version = version.as_integer().filter(|version| *version >= 1);
            return version.context("`version` is not a positive number");
        }
        if config.is_empty() {
            // Every release reads version 2.
            return Ok(if self.major >= Some(2) { 3 } else { 2 });
        }
        let plugins = config.get("plugins").and_then(Item::as_table_like);
        for (plugin, version) in [(CRI_V3, 3), (CRI_V2, 2)] {
            if plugins.is_some_and(|plugins| plugins.contains_key(plugin)) {
                bail!(
                    "it configures {plugin:?}, so its first line should be `version = {version}`"
                );
            }
        }
        Ok(1)
    }

    /// Asks 1.x whether the handlers survive its imports. 2.x merges them key by key.
    pub fn confirm_handlers(&self, path: &Path) -> Result<()> {
        if self.major != Some(1) {
            return Ok(());
        }
        let mut dump = Command::new("containerd");
        dump.arg("--config").arg(path).args(["config", "dump"]);
        let output = dump.output().context("run containerd")?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        let complaint = complaint.lines().last().unwrap_or_default();
        ensure!(
            output.status.success(),
            "containerd rejects it: {complaint}"
        );

        let loaded = toml::parse(&String::from_utf8_lossy(&output.stdout))?;
        let handlers = [CRI_V1, CRI_V2].map(|plugin| runtimes(&loaded, plugin));
        if handlers
            .iter()
            .flatten()
            .any(|all| all.get("runtier-vm").is_some())
        {
            return Ok(());
        }
        let imports = strings(&loaded, "imports").filter(|import| Path::new(import) != path);
        bail!(
            "containerd 1.x lets an import replace this file's CRI settings; \
             give --file the one that has them, of: {}",
            imports.collect::<Vec<_>>().join(", ")
        )
    }
}

fn runtimes<'a>(config: &'a DocumentMut, plugin: &str) -> Option<&'a Item> {
    config
        .get("plugins")?
        .get(plugin)?
        .get("containerd")?
        .get("runtimes")
}

fn has_entries(table: &Item) -> bool {
    table.as_table_like().is_some_and(|table| !table.is_empty())
}

fn strings<'a>(config: &'a DocumentMut, key: &str) -> impl Iterator<Item = &'a str> {
    let array = config.get(key).and_then(Item::as_array);
    array
        .into_iter()
        .flatten()
        .filter_map(|value| value.as_str())
}

/// Docker's package of containerd comes that way.
fn warn_if_cri_is_disabled(config: &DocumentMut) {
    if strings(config, "disabled_plugins").any(|name| [CRI_V1, CRI_V2, CRI_V3].contains(&name)) {
        log::warn!("disabled_plugins turns the CRI off: remove that entry to use Kubernetes");
    }
}
