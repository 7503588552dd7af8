//! containerd names its CRI plugin differently in each version of its configuration.
//!
//! The handlers go into the main file and not into an import: in 1.x, an import that mentions the
//! plugin replaces all of its settings.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use toml_edit::{DocumentMut, Item, Table, Value, value};

use super::{deployed, toml};

const CRI_V1: &str = "cri";
const CRI_V2: &str = "io.containerd.grpc.v1.cri";
const CRI_V3: &str = "io.containerd.cri.v1.runtime";

pub struct Containerd {
    /// Unknown if it is not in the PATH, as with k3s.
    release: Option<[u32; 3]>,
}

impl Containerd {
    pub fn installed() -> Self {
        // "containerd github.com/containerd/containerd/v2 v2.1.4 COMMIT"
        let output = Command::new("containerd").arg("--version").output().ok();
        let release = output.and_then(|output| {
            let line = String::from_utf8(output.stdout).ok()?;
            let version = line.split_whitespace().nth(2)?.trim_start_matches('v');
            let mut numbers = version.split(|c: char| !c.is_ascii_digit());
            let mut next = || numbers.next()?.parse().ok();
            Some([next()?, next()?, next()?])
        });
        Self { release }
    }

    /// The handlers, in the form that fits the configuration `text`.
    pub fn template(&self, text: &str) -> Result<String> {
        let config = toml::parse(text)?;
        warn_if_cri_is_disabled(&config);
        let version = self.version_of(&config)?;
        let plugin = self.plugin_for(version, &config)?;
        let mut template = toml::parse(match plugin {
            CRI_V3 => deployed!("containerd/runtier-v3.toml"),
            _ => deployed!("containerd/runtier-v2.toml"),
        })?;
        // The entry only stands in for the built-in one, which 1.x forgets.
        if plugin != CRI_V3 && (self.is_2x() || runtimes(&config, plugin).is_some_and(has_entries))
        {
            let ours = template["plugins"][CRI_V2]["containerd"]["runtimes"].as_table_mut();
            ours.map(|runtimes| runtimes.remove("runc"));
        }
        if self.asks_only_runc_for_features() {
            let table = if plugin == CRI_V3 { CRI_V3 } else { CRI_V2 };
            let ours = template["plugins"][table]["containerd"]["runtimes"].as_table_mut();
            for (name, handler) in ours.into_iter().flat_map(Table::iter_mut) {
                let present = runtimes(&config, plugin).and_then(|all| all.get(name.get()));
                give_runcs_type(name.get(), handler, present);
            }
        }
        if version == 1 {
            template.remove("version");
        }
        Ok(template.to_string().replace(CRI_V2, plugin))
    }

    fn is_2x(&self) -> bool {
        self.release >= Some([2, 0, 0])
    }

    /// Any other handler then has none, and the kubelet refuses it `hostUsers: false`.
    fn asks_only_runc_for_features(&self) -> bool {
        matches!(
            self.release,
            Some([2, 0 | 1, _] | [2, 2, ..7] | [2, 3, ..4])
        )
    }

    fn version_of(&self, config: &DocumentMut) -> Result<i64> {
        let Some(version) = config.get("version") else {
            return Ok(match config.is_empty() {
                true if self.is_2x() => 3,
                // Every release reads it.
                true => 2,
                false => 1,
            });
        };
        let version = version.as_integer().filter(|version| *version >= 1);
        version.context("`version` is not a positive number")
    }

    /// The name under which this release reads the CRI's runtimes in a file of `version`.
    fn plugin_for(&self, version: i64, config: &DocumentMut) -> Result<&'static str> {
        let has = |name| {
            config
                .get("plugins")
                .and_then(|all| all.get(name))
                .is_some()
        };
        Ok(match version {
            1 if has(CRI_V2) => bail!("it configures {CRI_V2:?}, so it needs `version = 2` on top"),
            // 2.1 ignores the runtimes under this name, and 2.3 drops them in favour of ours.
            1 if self.is_2x() && has(CRI_V1) => {
                bail!(
                    "containerd 2 does not read [plugins.cri] reliably: convert the file to version 3"
                )
            }
            1 if self.is_2x() => CRI_V3,
            1 if has(CRI_V3) => bail!("it configures {CRI_V3:?}, so it needs `version = 3` on top"),
            1 => CRI_V1,
            // 2.x prefers the new table to the old one.
            2 if self.is_2x() && runtimes(config, CRI_V3).is_some() => CRI_V3,
            2 => CRI_V2,
            _ => CRI_V3,
        })
    }

    /// Asks 1.x whether the handlers survive its imports. 2.x merges them key by key.
    pub fn confirm_handlers(&self, path: &Path) -> Result<()> {
        if !matches!(self.release, Some([1, ..])) {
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

/// `runtime_path` still chooses runtier's shim.
fn give_runcs_type(name: &str, handler: &mut Item, present: Option<&Item>) {
    if present
        .and_then(|it| it.get("options")?.get("ConfigPath"))
        .is_some()
    {
        log::warn!(
            "this containerd reports no features for {name}, so its pods cannot have \
             `hostUsers: false`: the type that it does ask would drop ConfigPath"
        );
        return;
    }
    handler["runtime_type"] = value("io.containerd.runc.v2");
    // So that even runc's shim would give the tier.
    let reminder = " # if you add ConfigPath here, run `runtier setup containerd --write` again";
    let program = Value::from(format!("/usr/bin/{name}")).decorated(" ", reminder);
    handler["options"] = Item::Table(Table::from_iter([("BinaryName", program)]));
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
