//! The `uidmap=` and `gidmap=` options, with which a snapshotter shifts an image to a pod's own ids.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use oci_spec::runtime::{LinuxIdMapping, LinuxIdMappingBuilder};
use runtier_container::namespaces::{self, Namespace};
use runtier_container::sys::MountChange;

pub struct IdMap(Namespace);

impl IdMap {
    /// Removes the two options, which the kernel does not know.
    pub fn take(options: &mut Vec<String>) -> Result<Option<Self>> {
        let mut take = |key: &str| {
            let found = options
                .extract_if(.., |option| option.starts_with(key))
                .last();
            found.map(|option| parse(&option[key.len()..])).transpose()
        };
        match (take("uidmap=")?, take("gidmap=")?) {
            (Some(users), Some(groups)) => Ok(Some(Self(namespaces::with_maps(&users, &groups)?))),
            (None, None) => Ok(None),
            _ => bail!("uidmap and gidmap must be given together"),
        }
    }

    /// `tree` must be detached.
    pub fn apply(&self, tree: impl AsFd) -> Result<()> {
        let change = MountChange::mapping_ids(&self.0);
        change.apply(tree, true).context("map the image's ids")
    }
}

fn parse(map: &str) -> Result<Vec<LinuxIdMapping>> {
    let range = |text: &str| {
        let numbers: Option<Vec<u32>> = text.split(':').map(|word| word.parse().ok()).collect();
        let [inside, host, size] = numbers?[..] else {
            return None;
        };
        let builder = LinuxIdMappingBuilder::default();
        builder
            .container_id(inside)
            .host_id(host)
            .size(size)
            .build()
            .ok()
    };
    let ranges: Option<_> = map.split(',').map(range).collect();
    ranges.with_context(|| format!("the id map {map:?} must be a list of CONTAINER:HOST:SIZE"))
}
