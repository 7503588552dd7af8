//! Landlock's scopes, for a process that shares a namespace with the host.

use landlock::{
    BitFlags, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, Scope,
};

use crate::{Confinement, Error, Result};

fn ruleset(scopes: BitFlags<Scope>) -> Result<RulesetCreated, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .scope(scopes)?
        .create()
}

impl Confinement {
    /// Whether this kernel has both scopes.
    pub fn can_scope() -> bool {
        ruleset(Scope::Signal | Scope::AbstractUnixSocket).is_ok()
    }

    /// Binds the calling thread, which must have no_new_privs or CAP_SYS_ADMIN.
    pub(super) fn enter_scopes(&self) -> Result<()> {
        let mut scopes = BitFlags::empty();
        scopes.set(Scope::Signal, self.scope_signals);
        // An abstract socket has no owner or mode to protect it (CVE-2020-15257).
        scopes.set(Scope::AbstractUnixSocket, self.scope_abstract_sockets);
        if scopes.is_empty() {
            return Ok(());
        }
        ruleset(scopes)
            .and_then(|ruleset| ruleset.no_new_privs(false).restrict_self())
            .map(drop)
            .map_err(|error| Error::library("enter the Landlock scopes", &error))
    }
}
