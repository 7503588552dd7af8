//! What a restore cannot change, because the processes come back under what they were saved with.

use std::collections::BTreeMap;

use oci_spec::runtime::{Linux, LinuxNamespaceType as Kind, Spec};
use runtier_container::Confinement;
use runtier_container::namespaces::spec_name_of;
use runtier_container::spec::SpecExt;
use serde_json::{Value, json};

use crate::admission::criu_image::Terms;
use crate::model::{Result, Tier};

/// The fields that confine, besides the mounts. Limits are not among them: a restore sets those anew.
const CONFINING: [&str; 15] = [
    "linux.devices",
    "linux.gidMappings",
    "linux.maskedPaths",
    "linux.mountLabel",
    "linux.readonlyPaths",
    "linux.seccomp",
    "linux.sysctl",
    "linux.uidMappings",
    "process.apparmorProfile",
    "process.capabilities",
    "process.noNewPrivileges",
    "process.rlimits",
    "process.selinuxLabel",
    "process.user",
    "root.readonly",
];

pub fn of(tier: Tier, spec: &Spec, confinement: &Confinement) -> Result<Terms> {
    // CRIU gives every restored container a time namespace.
    let namespaces: BTreeMap<_, _> = (spec.linux_list(Linux::namespaces).iter())
        .filter(|it| it.typ() != Kind::Time)
        .map(|it| (spec_name_of(it.typ()), it.path().is_some()))
        .collect();
    let terminal = spec.first_process()?.terminal().unwrap_or(false);
    let mut terms = Terms::from([
        ("linux.namespaces".into(), json!(namespaces)),
        ("process.terminal".into(), json!(terminal)),
    ]);
    if !tier.isolates() {
        return Ok(terms);
    }
    let document = json!(spec);
    for field in CONFINING {
        let value = field.split('.').fold(&document, |it, name| &it[name]);
        terms.insert(field.into(), without_order(value));
    }
    for mount in spec.mount_list() {
        let name = format!("the mount at {}", mount.destination().display());
        // Podman writes the one at first, and the other when it imports a checkpoint.
        let options = mount.options().iter().flatten();
        let options: Vec<_> =
            (options.filter(|it| *it != "rprivate" && *it != "private")).collect();
        terms.insert(name, without_order(&json!([mount.typ(), options])));
    }
    let own = json!([
        confinement.base_filter,
        confinement.ignores_file_capabilities
    ]);
    terms.insert("the rules of the hardened tier".into(), own);
    Ok(terms)
}

/// Engines build most of these lists from sets.
fn without_order(value: &Value) -> Value {
    match value {
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(without_order).collect();
            items.sort_by_cached_key(Value::to_string);
            items.into()
        }
        Value::Object(fields) => {
            let sorted: BTreeMap<_, _> = fields.iter().collect();
            (sorted
                .into_iter()
                .map(|(name, it)| (name, without_order(it))))
            .collect()
        }
        other => other.clone(),
    }
}

/// The names of those that differ.
pub fn differences<'a>(saved: &'a Terms, asked: &'a Terms) -> Vec<&'a str> {
    let added = asked.keys().filter(|name| !saved.contains_key(*name));
    let changed = (saved.keys()).filter(|name| saved.get(*name) != asked.get(*name));
    changed.chain(added).map(String::as_str).collect()
}
