//! What is remembered of a namespace's policy, in its owner's folder. No secret's value is.

use std::collections::BTreeMap;
use std::path::PathBuf;

use oci_spec::runtime::Process;
use runtier_audit::PolicyInForce;
use runtier_container::sys::random;
use runtier_gateway::orders::Authority;
use serde::{Deserialize, Serialize};

use super::{PolicyFile, trust};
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
            carried,
        }
    }

    pub fn of(owner: &Container) -> Result<Self> {
        owner.folder().read(FILE)
    }

    pub fn save(&self, owner: &Container) -> Result<()> {
        owner.folder().write(FILE, self)
    }

    /// With `policy` in force, if the tenant may have it.
    pub fn under(mut self, policy: &PolicyFile) -> Result<Self> {
        let name = &policy.name;
        if let Some(tenants) = &policy.rules.tenants
            && !self.tenant.as_ref().is_some_and(|it| tenants.contains(it))
        {
            let who =
                (self.tenant).map_or("an unknown tenant".into(), |it| format!("the tenant {it}"));
            return Err(Error::Policy(format!("the policy {name} is not for {who}")));
        }
        self.variables = (policy.rules.secrets.iter())
            .map(|it| it.env.clone())
            .collect();
        if !self.variables.is_empty() && !self.carried.has_trust_file {
            return Err(Error::Policy(format!(
                "the policy {name} has secrets, and the guest was saved without a policy"
            )));
        }
        for variable in &self.variables {
            let placeholder = || format!("runtier-{:032x}", u128::from_ne_bytes(random()));
            (self.carried.placeholders.entry(variable.clone())).or_insert_with(placeholder);
        }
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

    pub fn set_variables(&self, process: &mut Process) {
        if self.variables.is_empty() {
            return;
        }
        let trusting = trust::VARIABLES.map(|name| (name.to_owned(), trust::INSIDE.to_owned()));
        let env = process.env_mut().get_or_insert_default();
        for (name, value) in trusting.into_iter().chain(self.placeholders()) {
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
