//! Rules that the operator has added to one live sandbox's policy.

use toml_edit::{Array, DocumentMut, Item, value};

use super::policy_file::PolicyFile;
use crate::model::{Error, Result};
use crate::state::Container;

const FILE: &str = "grants.json";

pub fn of(owner: &Container) -> Result<Vec<String>> {
    if !owner.dir().join(FILE).exists() {
        return Ok(Vec::new());
    }
    owner.folder().read(FILE)
}

pub fn save(owner: &Container, grants: &[String]) -> Result<()> {
    let path = owner.dir().join(FILE);
    match grants {
        // A lockdown has to work on a full disk.
        [] if path.exists() => std::fs::remove_file(&path).map_err(|it| Error::file(&path, it)),
        [] => Ok(()),
        _ => owner.folder().write(FILE, &grants),
    }
}

/// As if its `allow` had them too.
pub fn added_to(policy: &PolicyFile, grants: &[String]) -> Result<PolicyFile> {
    let mut text = policy.text.clone();
    if !grants.is_empty() {
        let document = String::from_utf8_lossy(&text).parse::<DocumentMut>();
        let mut document = document.map_err(|error| Error::Policy(error.to_string()))?;
        let allow: &mut Item = &mut document["egress"]["allow"];
        let list = allow.or_insert(value(Array::new())).as_array_mut();
        list.expect("the policy is valid").extend(grants);
        text = document.to_string().into();
    }
    policy.with_text(text)
}
