//! What is remembered of a namespace's policy, in its owner's folder. No secret's value is.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use oci_spec::runtime::Process;
use runtier_audit::PolicyInForce;
use runtier_gateway_protocol::Authority;
use serde::{Deserialize, Serialize};

use super::trust::{Cover, Trust};
use super::{Identity, PolicyFile};
use crate::{Container, Error, Result};

const FILE: &str = "policy.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    tenant: Option<String>,
    digest: String,
    /// The variables of the policy in force.
    variables: Vec<String>,
    pub secret_files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    roots: Vec<PathBuf>,
    pub carried: Carried,
    /// While a switch is under way, and after one that was interrupted.
    pub is_in_doubt: bool,
}

/// The part that a checkpoint keeps, since its processes have seen it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Carried {
    pub(super) policy: String,
    /// What the owner's bundle named. It and a pod's later containers still do after a switch.
    first_policy: String,
    /// For every variable that any policy has had, so that switching back revives them.
    pub(super) placeholders: BTreeMap<String, String>,
    pub(super) authority: Option<Authority>,
    /// A guest that was saved without a policy cannot gain the mount.
    pub(super) has_trust_file: bool,
    /// The owner's, since a guest can neither gain nor lose a mount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) covers: Vec<Cover>,
}

impl Carried {
    pub(super) fn goes_by(&self, name: &str) -> bool {
        name == self.policy || name == self.first_policy
    }

    pub(super) fn new(has_trust_file: bool) -> Self {
        Self {
            policy: String::new(),
            first_policy: String::new(),
            placeholders: BTreeMap::new(),
            authority: None,
            has_trust_file,
            covers: Vec::new(),
        }
    }
}

impl Ledger {
    pub fn new(name: &str, tenant: Option<String>, mut carried: Carried) -> Self {
        carried.first_policy = name.to_owned();
        Self {
            is_in_doubt: false,
            tenant,
            digest: String::new(),
            variables: Vec::new(),
            secret_files: Vec::new(),
            roots: Vec::new(),
            carried,
        }
    }

    pub fn of(owner: &Container) -> Result<Self> {
        owner.folder().read(FILE)
    }

    pub fn save(&self, owner: &Container) -> Result<()> {
        owner.folder().write(FILE, self)
    }

    /// Like [`Self::save`], for a ledger that is there already. A full disk does not stop it.
    pub fn update(&self, owner: &Container) -> Result<()> {
        owner.folder().rewrite(FILE, self)
    }

    /// With `policy` in force, if the tenant may have it.
    pub fn under(mut self, policy: &PolicyFile, replaces_default: bool) -> Result<Self> {
        policy.admit(self.tenant.as_deref(), replaces_default)?;
        let name = &policy.name;
        self.variables = (policy.rules.secrets.iter())
            .map(|it| it.env.clone())
            .collect();
        if !self.variables.is_empty() && !self.carried.has_trust_file {
            return Err(Error::Policy(format!(
                "the policy {name} has secrets, and the guest was saved without a policy"
            )));
        }
        self.roots = policy.rules.roots.clone();
        self.secret_files = policy.secret_files().cloned().collect();
        (self.carried.policy, self.digest) = (name.clone(), policy.digest());
        Ok(self)
    }

    pub fn in_force(&self) -> PolicyInForce {
        PolicyInForce {
            policy: self.carried.policy.clone(),
            digest: self.digest.clone(),
        }
    }

    pub fn placeholders(&self) -> BTreeMap<String, String> {
        let mut current = self.carried.placeholders.clone();
        current.retain(|variable, _| self.variables.contains(variable));
        current
    }

    pub fn trust(&self) -> Trust<'_> {
        Trust {
            authority: self.carried.authority.as_ref(),
            roots: &self.roots,
            has_secrets: !self.variables.is_empty(),
        }
    }

    pub fn issue_placeholders(&mut self, identity: &Identity) -> Result<()> {
        for variable in &self.variables {
            if let Entry::Vacant(entry) = self.carried.placeholders.entry(variable.clone()) {
                entry.insert(identity.placeholder(variable)?);
            }
        }
        Ok(())
    }

    pub fn set_placeholders(&self, process: &mut Process) {
        for (name, value) in self.placeholders() {
            let env = process.env_mut().get_or_insert_default();
            env.retain(|entry| entry.split('=').next() != Some(&name));
            env.push(format!("{name}={value}"));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, to_value};

    use super::*;

    /// The fixture is what a release wrote, less the key. It never changes: a new format gets a new one.
    #[test]
    fn state_of_format_1_opens_whole_with_its_policy() {
        let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/state-1-policy/job");
        let owner = Container::in_dir(dir.as_ref()).unwrap();
        let written = |name| owner.folder().read::<Value>(name).unwrap();
        assert_eq!(
            to_value(Ledger::of(&owner).unwrap()).unwrap(),
            written(FILE)
        );
        assert_eq!(
            to_value(owner.tie()).unwrap(),
            written("state.json")["policy"]
        );
        assert_eq!(
            owner.audit_path(),
            Some("/var/lib/runtier/audit/job.jsonl".as_ref())
        );
    }
}
