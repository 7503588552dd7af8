//! Reading a policy's file. An unknown key is an error: a misspelt one could leave something open.

use std::net::IpAddr;
use std::ops::Range;
use std::path::PathBuf;

use serde::Deserialize;
use toml::Spanned;

use crate::request::{self, Access, Grant, PathPattern, RequestRule, USUAL_PATHS};
use crate::rule::{Rule, Target};
use crate::secret::{header, parameter};
use crate::{Pattern, Policy, Secret};

const VERSION: i64 = 1;
pub const MAX_BYTES: usize = 1 << 20;
const MAX_RULES: usize = 4096;
const MAX_OTHERS: usize = 64;
const MAX_NAME: usize = 63;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct Mistake {
    pub line: usize,
    pub reason: String,
}

/// With the bytes that it is about.
type Flaw = (Range<usize>, String);
type Text = Spanned<String>;
type List = Spanned<Vec<Text>>;

#[derive(Deserialize)]
struct Header {
    version: Spanned<i64>,
    #[serde(default)]
    include: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    version: i64,
    #[serde(default, rename = "include")]
    _include: Vec<Text>,
    tenants: Option<Vec<Text>>,
    #[serde(default)]
    request: Vec<RequestEntry>,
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
    deny: Vec<Text>,
    private: Vec<Text>,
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
    hosts: List,
    headers: Option<List>,
    #[serde(default)]
    query: Vec<Text>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RequestEntry {
    hosts: List,
    methods: Option<List>,
    paths: Option<List>,
    websocket: Option<bool>,
    git: Option<Text>,
    mcp_tools: Option<List>,
}

impl Policy {
    /// For a file that includes no other.
    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        match Self::includes(bytes)?.first() {
            Some((line, name)) => Err(Mistake {
                line: *line,
                reason: format!("the policy {name} cannot be included here"),
            }),
            None => Self::default().and(bytes),
        }
    }

    /// The names in a file's `include`, each with its line.
    pub fn includes(bytes: &[u8]) -> Result<Vec<(usize, String)>, Mistake> {
        let named = |(_, header): (_, Header)| {
            let names = each(&header.include, MAX_OTHERS, |it| {
                check_name(it).map(|()| it.into())
            })?;
            let lines = header.include.iter().map(|it| line_of(bytes, &it.span()));
            Ok(lines.zip(names).collect())
        };
        (begin(bytes).and_then(named)).map_err(|flaw| mistake(bytes, flaw))
    }

    /// With one more file, whose includes have been added already. The last one's `tenants` count.
    pub fn and(self, bytes: &[u8]) -> Result<Self, Mistake> {
        read(bytes, self).map_err(|flaw| mistake(bytes, flaw))
    }
}

/// A policy's name becomes part of a path, and a tenant may choose it.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME && name.chars().all(is_allowed) {
        return Ok(());
    }
    Err(format!(
        "{name:?} is not a policy's name: 1 to {MAX_NAME} of A-Z, a-z, 0-9, '.', '_' and '-'"
    ))
}

fn line_of(bytes: &[u8], span: &Range<usize>) -> usize {
    let before = bytes.iter().take(span.start);
    before.filter(|byte| **byte == b'\n').count() + 1
}

fn mistake(bytes: &[u8], (span, reason): Flaw) -> Mistake {
    let line = line_of(bytes, &span);
    Mistake { line, reason }
}

fn flaw(error: toml::de::Error) -> Flaw {
    (error.span().unwrap_or(0..0), error.message().to_owned())
}

fn begin(bytes: &[u8]) -> Result<(&str, Header), Flaw> {
    if bytes.len() > MAX_BYTES {
        return Err((0..0, "the file is larger than the limit of 1 MiB".into()));
    }
    let text = str::from_utf8(bytes)
        .map_err(|error| (error.valid_up_to()..bytes.len(), "not UTF-8 text".into()))?;
    let header: Header = toml::from_str(text).map_err(flaw)?;
    if *header.version.get_ref() != VERSION {
        let reason = format!(
            "policy format {} is not known to this runtier, which reads format {VERSION}",
            header.version.get_ref()
        );
        return Err((header.version.span(), reason));
    }
    Ok((text, header))
}

fn read(bytes: &[u8], mut policy: Policy) -> Result<Policy, Flaw> {
    // The header is parsed by itself only to explain a failure, since this is on the way to a start.
    let text = (str::from_utf8(bytes).ok()).filter(|_| bytes.len() <= MAX_BYTES);
    let document = match text.map(toml::from_str::<Document>) {
        Some(Ok(document)) if document.version == VERSION => document,
        _ => toml::from_str(begin(bytes)?.0).map_err(flaw)?,
    };
    let (egress, tls) = (&document.egress, &document.tls);
    let tenants = (document.tenants).map(|tenants| each(&tenants, MAX_RULES, tenant));
    policy.tenants = tenants.transpose()?;
    add(&mut policy.rules, &egress.allow, MAX_RULES, Rule::parse)?;
    add(&mut policy.denials, &egress.deny, MAX_RULES, Rule::parse)?;
    add(
        &mut policy.resolvers,
        &egress.resolvers,
        MAX_OTHERS,
        resolver,
    )?;
    add(&mut policy.roots, &tls.roots, MAX_OTHERS, absolute)?;
    policy.allows_encrypted_hello |= tls.allow_encrypted_hello;
    let private = each(&egress.private, MAX_RULES, |text| {
        match allowed(text, &policy)? {
            Pattern::Any => Err("`*` would open the whole private network: list its range".into()),
            pattern => Ok(pattern),
        }
    })?;
    policy.private.extend(private);
    for entry in &document.request {
        policy.requests.push(request(entry, &policy)?);
    }
    for entry in &document.secret {
        policy.secrets.push(secret(entry, &policy)?);
    }
    Ok(policy)
}

/// The limit counts those of the included files too.
fn add<T>(
    to: &mut Vec<T>,
    list: &[Text],
    limit: usize,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<(), Flaw> {
    if let Some(extra) = list.get(limit - to.len()) {
        return Err((extra.span(), format!("more than {limit} entries")));
    }
    to.extend(each(list, limit, parse)?);
    Ok(())
}

/// An empty list could be meant as nothing or as everything.
fn some<T>(list: &List, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, Flaw> {
    match &list.get_ref()[..] {
        [] => Err((list.span(), "this list of a request rule is empty".into())),
        entries => each(entries, MAX_RULES, parse),
    }
}

fn request(entry: &RequestEntry, policy: &Policy) -> Result<RequestRule, Flaw> {
    let fail = |reason: &str| Err((entry.hosts.span(), reason.into()));
    if policy.requests.len() == MAX_RULES {
        return fail("more than 4096 request rules");
    }
    let is_http = entry.methods.is_some() || entry.websocket.is_some();
    let grant = match (is_http, &entry.git, &entry.mcp_tools) {
        (false, Some(access), None) => Grant::Git(one(access, Access::parse)?),
        (false, None, Some(tools)) => {
            Grant::McpTools(each(tools.get_ref(), MAX_RULES, request::tool)?)
        }
        (false, None, None) if entry.paths.is_none() => {
            return fail("a request rule needs `methods`, `paths`, `git` or `mcp_tools`");
        }
        (_, None, None) => Grant::Http {
            methods: (entry.methods.as_ref().map(|it| some(it, request::method))).transpose()?,
            websocket: entry.websocket.unwrap_or_default(),
        },
        _ => {
            return fail(
                "`git`, `mcp_tools`, and `methods` or `websocket` each need a rule of their own",
            );
        }
    };
    let built_in = |paths: &[&str]| paths.iter().flat_map(|it| PathPattern::parse(it)).collect();
    let paths = match (&entry.paths, &grant) {
        // A repository is the same with a final slash.
        (Some(paths), Grant::Git(_)) => some(paths, |it| {
            PathPattern::parse(it.strip_suffix('/').unwrap_or(it))
        })?,
        (Some(paths), _) => some(paths, PathPattern::parse)?,
        (None, Grant::McpTools(_)) => built_in(&USUAL_PATHS),
        (None, _) => built_in(&["/**"]),
    };
    Ok(RequestRule {
        hosts: some(&entry.hosts, |it| allowed(it, policy))?,
        paths,
        grant,
    })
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
            [] if entry.query.is_empty() => Err((list.span(), "a secret needs a header".into())),
            names => each(names, MAX_OTHERS, header),
        });
    Ok(Secret {
        headers: headers.transpose()?,
        query: each(&entry.query, MAX_OTHERS, parameter)?,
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
    match text {
        "*" => Err("a secret for every host is no secret".into()),
        _ => allowed(text, policy),
    }
}

/// A pattern for names, of which `allow` has some. One that it lacks is likely to be misspelt.
fn allowed(text: &str, policy: &Policy) -> Result<Pattern, String> {
    let pattern = Pattern::parse(text)?;
    let reaches = |rule: &Rule| matches!(&rule.target, Target::Names(it) if it.overlaps(&pattern));
    if policy.rules.iter().any(reaches) {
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
