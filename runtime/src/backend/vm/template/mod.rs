//! Templates: guests that were booted once and saved, for later sandboxes to start from.

mod build;
mod key;
mod rehearsal;
mod store;

use oci_spec::runtime::Spec;
use runtier_container::{Context, describe};
use runtier_jail::Start;
use serde::Serialize;

use super::power::Origin;
use super::vmm_files::VmmFiles;
use crate::host::host_size;
use crate::model::{Bounds, Config, Error, GuestError, LOCAL_TENANT, Result, Size, VmConfig};
use build::{Failure, TemplateBuilder};
use key::{Key, Platform};
use store::{Entry, Found, Store};

/// The host's templates. Building one forks, so the caller must have one thread.
pub struct Templates<'a> {
    config: &'a VmConfig,
    store: Store,
    /// Before any annotation, so that those do not multiply the templates.
    operators: Bounds,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub name: String,
    /// `ready`; `stale` once the program, the guest's files, the processor or the bounds have changed; `damaged`; or
    /// `unusable` if no guest would start from it when it was new.
    pub state: &'static str,
    pub tenant: Option<String>,
    pub vcpus: Option<u8>,
    pub memory_mib: Option<u64>,
    pub disk_bytes: u64,
    /// RFC 3339.
    pub used: String,
}

impl<'a> Templates<'a> {
    pub fn new(config: &'a Config) -> Result<Self> {
        let config = &config.vm;
        Ok(Self {
            config,
            store: Store::new(config),
            operators: Bounds::of(&Spec::default(), config, host_size())?,
        })
    }

    /// Builds the one for a tenant's guests of this size, or of the usual one, unless it is there.
    pub fn warm(&self, tenant: Option<String>, memory_mib: Option<u64>) -> Result<()> {
        let vmm_files = VmmFiles::require(self.config)?;
        let wanted = memory_mib.map_or(self.operators.usual, |memory_mib| {
            let (least, most) = (self.operators.least, self.operators.most);
            Size {
                vcpus: self.operators.usual.vcpus,
                memory_mib,
            }
            .covering(least)
            .within(most)
        });
        let tenant = tenant.unwrap_or_else(|| LOCAL_TENANT.into());
        let key = self.key(&vmm_files, tenant, wanted)?;
        let found = self.obtain(&vmm_files, &key)?;
        found
            .map(drop)
            .map_err(|reason| Error::file(self.store.dir(), reason))
    }

    pub fn list(&self) -> Result<Vec<Template>> {
        let vmm_files = VmmFiles::require(self.config);
        let platform = vmm_files
            .and_then(|all| Platform::of(&all, &self.operators))
            .ok();
        let describe = |Entry {
                            name,
                            key,
                            bytes,
                            used,
                            is_flawed,
                        }| Template {
            name,
            state: match &key {
                Some(_) if is_flawed => "unusable",
                Some(key) if Some(&key.platform) == platform.as_ref() => "ready",
                Some(_) => "stale",
                None => "damaged",
            },
            vcpus: key.as_ref().map(|key| key.size.vcpus),
            memory_mib: key.as_ref().map(|key| key.size.memory_mib),
            tenant: key.map(|key| key.tenant),
            disk_bytes: bytes,
            used: humantime::format_rfc3339_seconds(used).to_string(),
        };
        let action = || format!("list the templates in {}", self.store.dir().display());
        let entries = self.store.entries().with_action(action)?;
        Ok(entries.into_iter().map(describe).collect())
    }

    /// Removes those that are not ready, or `all`, and returns them.
    pub fn prune(&self, all: bool) -> Result<Vec<Template>> {
        let action = || format!("remove templates from {}", self.store.dir().display());
        let store = self.store.lock().with_action(action)?;
        let mut doomed = self.list()?;
        doomed.retain(|template| all || template.state != "ready");
        (doomed.iter().try_for_each(|one| store.remove(&one.name))).with_action(action)?;
        Ok(doomed)
    }

    /// With the template's name. A store that cannot be used costs only time, so it is no error.
    pub(super) fn origin(
        &self,
        vmm_files: &VmmFiles,
        tenant: String,
        wanted: Size,
    ) -> Result<Option<(Origin, String)>> {
        let key = self.key(vmm_files, tenant, wanted)?;
        Ok(match self.obtain(vmm_files, &key)? {
            Ok(Found { parts, settings }) => {
                let start = Start::Repeat(parts.image, parts.notes.into());
                let mut origin = Origin::new(start, key.size, self.config);
                origin.settings = settings;
                Some((origin, key.name()))
            }
            Err(reason) => {
                let dir = self.store.dir().display();
                log::warn!("the guest boots without a template: {dir}: {reason}");
                None
            }
        })
    }

    /// For one from which a guest did not come up.
    pub(super) fn discard(&self, name: &str) {
        let _ = self.store.lock().and_then(|store| store.remove(name));
    }

    fn key(&self, vmm_files: &VmmFiles, tenant: String, wanted: Size) -> Result<Key> {
        let platform = Platform::of(vmm_files, &self.operators)?;
        Ok(Key::new(tenant, wanted, &self.operators, platform))
    }

    /// The inner error says why there is no template, although a guest can boot.
    fn obtain(&self, vmm_files: &VmmFiles, key: &Key) -> Result<Result<Found, String>> {
        let find = || self.store.find(key);
        let described = |error: std::io::Error| describe(&error);
        if let Some(found) = find() {
            return Ok(found);
        }
        let store = match self.store.lock() {
            Ok(store) => store,
            Err(error) => return Ok(Err(described(error))),
        };
        // Another process may have built it while we waited.
        if let Some(found) = find() {
            return Ok(found);
        }
        let (dir, draft) = match store.draft() {
            Ok(draft) => draft,
            Err(error) => return Ok(Err(described(error))),
        };
        let builder = TemplateBuilder {
            config: self.config,
            vmm_files,
            key,
            dir: &dir,
        };
        let settings = match builder.build(&draft.image)? {
            Err(Failure::Start(reason)) => return Err(GuestError::Reported(reason).into()),
            Err(Failure::Save(reason)) => return Ok(Err(reason)),
            Ok(settings) => settings,
        };
        // A host that cannot restore a guest must not lose the tier, nor find that out at each start.
        let image = store.read_draft().action("open the new template")?;
        let flaw = builder.try_out(image, &draft.notes)?;
        let flaw = flaw
            .err()
            .map(|(Failure::Start(reason) | Failure::Save(reason))| reason);
        let made = Found {
            parts: draft,
            settings,
        };
        let published = store.publish(key, made, flaw).map_err(described);
        Ok(published.and_then(|()| find().unwrap_or(Err("it has changed".into()))))
    }
}
