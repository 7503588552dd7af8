//! What is remembered of a namespace's policy, in its owner's folder. No secret's value is.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use oci_spec::runtime::Process;
use runtier_audit::PolicyInForce;
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::policy_file::PolicyFile;
use super::trust::Trust;
use crate::model::{Error, Result};
use crate::state::{Container, SavedPolicy};

const FILE: &str = "policy.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyState {
    tenant: Option<String>,
    digest: String,
    /// The variables of the policy in force.
    variables: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_request_rules: bool,
    /// Whether the programs that its containers execute are in the audit log.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub records_processes: bool,
    pub secret_files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    roots: Vec<PathBuf>,
    pub carried: SavedPolicy,
    /// While a switch is under way, and after one that was interrupted.
    pub is_in_doubt: bool,
}

impl PolicyState {
    pub fn new(name: &str, tenant: Option<String>, mut carried: SavedPolicy) -> Self {
        carried.first_policy = name.to_owned();
        Self {
            is_in_doubt: false,
            tenant,
            digest: String::new(),
            variables: Vec::new(),
            has_request_rules: false,
            records_processes: false,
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

    /// Like [`Self::save`], for a file that is there already. A full disk does not stop it.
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
        self.has_request_rules = policy.rules.has_any_request_rules();
        if policy.rules.inspects() && !self.carried.has_trust_file {
            return Err(Error::Policy(format!(
                "the policy {name} has secrets or request rules, and the guest was saved without a policy"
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
            inspects: !self.variables.is_empty() || self.has_request_rules,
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
            to_value(PolicyState::of(&owner).unwrap()).unwrap(),
            written(FILE)
        );
        assert_eq!(
            to_value(owner.policy_link()).unwrap(),
            written("state.json")["policy"]
        );
        assert_eq!(
            owner.audit_path(),
            Some("/var/lib/runtier/audit/job.jsonl".as_ref())
        );
    }
}
