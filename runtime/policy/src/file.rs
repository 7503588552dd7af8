//! Reading a policy's file. An unknown key is an error: a misspelt one could leave something open.

use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use crate::rule::{Rule, Target};
use crate::secret::header;
use crate::{Pattern, Policy, Secret};

const VERSION: i64 = 1;
pub const MAX_BYTES: usize = 1 << 20;
const MAX_RULES: usize = 4096;
const MAX_OTHERS: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct Mistake {
    pub line: usize,
    pub reason: String,
}

/// With the bytes that it is about.
type Flaw = (Range<usize>, String);
type Text = Spanned<String>;

#[derive(Deserialize)]
struct Header {
    version: Spanned<i64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(rename = "version")]
    _version: i64,
    tenants: Option<Vec<Text>>,
    #[serde(default)]
    egress: Egress,
    #[serde(default)]
    secret: Vec<SecretEntry>,
    #[serde(default)]
    tls: Tls,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Egress {
    allow: Vec<Text>,
    resolvers: Vec<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tls {
    roots: Vec<Text>,
    allow_encrypted_hello: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretEntry {
    env: Text,
    file: Text,
    hosts: Spanned<Vec<Text>>,
    headers: Option<Spanned<Vec<Text>>>,
}

impl Policy {
    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        read(bytes).map_err(|(span, reason)| {
            let before = bytes.iter().take(span.start);
            let line = before.filter(|byte| **byte == b'\n').count() + 1;
            Mistake { line, reason }
        })
    }
}

fn read(bytes: &[u8]) -> Result<Policy, Flaw> {
    if bytes.len() > MAX_BYTES {
        return Err((0..0, "the file is larger than the limit of 1 MiB".into()));
    }
    let text = str::from_utf8(bytes)
        .map_err(|error| (error.valid_up_to()..bytes.len(), "not UTF-8 text".into()))?;
    let flaw = |error: toml::de::Error| (error.span().unwrap_or(0..0), error.message().to_owned());
    let Header { version } = toml::from_str(text).map_err(flaw)?;
    if *version.get_ref() != VERSION {
        let reason = format!(
            "policy format {} is not known to this runtier, which reads format {VERSION}",
            version.get_ref()
        );
        return Err((version.span(), reason));
    }

    let document: Document = toml::from_str(text).map_err(flaw)?;
    let tenants = (document.tenants).map(|tenants| each(&tenants, MAX_RULES, tenant));
    let mut policy = Policy {
        rules: each(&document.egress.allow, MAX_RULES, Rule::parse)?,
        tenants: tenants.transpose()?,
        resolvers: each(&document.egress.resolvers, MAX_OTHERS, resolver)?,
        secrets: Vec::new(),
        roots: each(&document.tls.roots, MAX_OTHERS, absolute)?,
        allows_encrypted_hello: document.tls.allow_encrypted_hello,
    };
    for entry in &document.secret {
        policy.secrets.push(secret(entry, &policy)?);
    }
    Ok(policy)
}

fn one<T>(text: &Text, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, Flaw> {
    parse(text.get_ref()).map_err(|reason| (text.span(), reason))
}

fn each<T>(
    list: &[Text],
    limit: usize,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Vec<T>, Flaw> {
    match list.get(limit) {
        Some(extra) => Err((extra.span(), format!("more than {limit} entries"))),
        None => list.iter().map(|text| one(text, &parse)).collect(),
    }
}

fn secret(entry: &SecretEntry, policy: &Policy) -> Result<Secret, Flaw> {
    if policy.secrets.len() == MAX_OTHERS {
        return Err((entry.env.span(), format!("more than {MAX_OTHERS} secrets")));
    }
    if entry.hosts.get_ref().is_empty() {
        return Err((entry.hosts.span(), "a secret needs a host".into()));
    }
    let headers = entry
        .headers
        .as_ref()
        .map(|list| match &list.get_ref()[..] {
            [] => Err((list.span(), "a secret needs a header".into())),
            names => each(names, MAX_OTHERS, header),
        });
    Ok(Secret {
        headers: headers.transpose()?,
        env: one(&entry.env, |name| variable(name, policy))?,
        file: one(&entry.file, absolute)?,
        hosts: each(entry.hosts.get_ref(), MAX_OTHERS, |it| host(it, policy))?,
    })
}

fn variable(name: &str, policy: &Policy) -> Result<String, String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let starts_well = name.starts_with(|c: char| !c.is_ascii_digit());
    if !starts_well || name.len() > 255 || !name.chars().all(is_allowed) {
        Err(format!("{name:?} is not the name of a variable"))
    } else if policy.secrets.iter().any(|other| other.env == name) {
        Err(format!("another secret has the variable {name}"))
    } else {
        Ok(name.to_owned())
    }
}

fn host(text: &str, policy: &Policy) -> Result<Pattern, String> {
    let pattern = Pattern::parse(text)?;
    let reaches = |rule: &Rule| matches!(&rule.target, Target::Names(it) if it.overlaps(&pattern));
    if pattern == Pattern::Any {
        Err("a secret for every host is no secret".into())
    } else if policy.rules.iter().any(reaches) {
        Ok(pattern)
    } else {
        Err(format!("no name in egress.allow covers {text:?}"))
    }
}

fn tenant(text: &str) -> Result<String, String> {
    match text.split_once('/') {
        Some(("kubernetes" | "named", name)) if !name.is_empty() => Ok(text.to_owned()),
        None if matches!(text, "local" | "*") => Ok(text.to_owned()),
        _ => Err(format!(
            "{text:?} is not a tenant: write local, kubernetes/NAMESPACE, named/NAME or *"
        )),
    }
}

fn resolver(text: &str) -> Result<IpAddr, String> {
    (text.parse()).map_err(|_| format!("{text:?} is not an IP address"))
}

fn absolute(text: &str) -> Result<PathBuf, String> {
    if text.starts_with('/') && !text.contains('\0') {
        Ok(text.into())
    } else {
        Err(format!("{text:?} is not an absolute path"))
    }
}
