//! The operator's policy files.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use runtier_audit::sha256;
use runtier_container::describe;
use runtier_gateway_protocol::{MAX_FILE, ProxySettings, roots_in};
use runtier_policy::{MAX_BYTES, MAX_VALUE, Policy, Secret, check_name};

use crate::host::input::open_regular;
use crate::model::{Config, Error, LOCAL_TENANT, Result};

const OFFLINE: &str = "offline";
const MAX_INCLUDED: usize = 64;

macro_rules! shipped {
    ($($name:literal),+) => {
        &[$(($name, include_str!(concat!("../../../deploy/policies/", $name, ".toml")))),+]
    };
}

/// A file of the operator's with the same name takes the place of one of these.
const SHIPPED: &[(&str, &str)] = shipped![
    "anthropic",
    "apt",
    "cargo",
    "gemini",
    "git-read",
    "models",
    "npm",
    "openai",
    "pip"
];

/// A policy that has been read and found valid.
#[derive(Debug)]
pub struct PolicyFile {
    pub(crate) name: String,
    pub(crate) text: Vec<u8>,
    /// The texts that it includes, each after those that it includes itself.
    pub(crate) included: Vec<Vec<u8>>,
    pub(crate) rules: Policy,
    /// The configuration's, for a policy that is to be enforced.
    pub(crate) proxy: Option<ProxySettings>,
}

impl PolicyFile {
    /// A tenant chooses the name.
    pub fn named(name: &str, config: &Config) -> Result<Self> {
        check_name(name).map_err(Error::Policy)?;
        let (path, text) = find(&config.policy.dir, name)?;
        let mut policy = Self::of(&path, text)?;
        policy.name = name.to_owned();
        // A lockdown must not depend on the proxy's credentials.
        policy.proxy = config.policy.proxy().filter(|_| name != OFFLINE);
        Ok(policy)
    }

    /// What it includes is looked for beside it.
    pub fn read(path: &Path) -> Result<Self> {
        Self::of(path, read_at_most(path, MAX_BYTES)?)
    }

    fn of(path: &Path, text: Vec<u8>) -> Result<Self> {
        let name: String = path
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into();
        let mut reader = Reader::default();
        let rules = reader.add(Policy::default(), &name, path, &text)?;
        Ok(Self {
            name,
            text,
            included: reader.texts,
            rules,
            proxy: None,
        })
    }

    /// With the same includes, as they were read.
    pub(super) fn with_text(&self, text: Vec<u8>) -> Result<Self> {
        let rules = (self.included.iter().chain([&text]))
            .try_fold(Policy::default(), |policy, text| policy.and(text));
        Ok(Self {
            rules: rules.map_err(|mistake| Error::file(Path::new(&self.name), mistake))?,
            name: self.name.clone(),
            text,
            included: self.included.clone(),
            proxy: self.proxy.clone(),
        })
    }

    /// Those that it includes, and then its own.
    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.included.iter().chain([&self.text]).map(Vec::as_slice)
    }

    /// The SHA-256 of what it includes and then of the file, as the audit log gives it.
    pub fn digest(&self) -> String {
        sha256(&[&self.included.concat()[..], &self.text].concat())
    }

    /// Refuses a tenant that may not have it.
    pub(crate) fn admit(&self, tenant: Option<&str>, replaces_default: bool) -> Result<()> {
        let why = match self.rules.tenants {
            Some(_) if self.rules.lists_tenant(tenant) => return Ok(()),
            Some(_) => "",
            None if tenant == Some(LOCAL_TENANT) || self.name == OFFLINE => return Ok(()),
            None if !self.rules.secrets.is_empty() => ": it has a secret, so it needs `tenants`",
            None if replaces_default => ": it would replace a default, so it needs `tenants`",
            None => return Ok(()),
        };
        let who = tenant.map_or("an unknown tenant".into(), |it| format!("the tenant {it}"));
        let name = &self.name;
        Err(Error::Policy(format!(
            "the policy {name} is not for {who}{why}"
        )))
    }

    /// All that `create` would refuse in the secrets and the roots that it names.
    pub fn unusable_files(&self) -> Vec<Error> {
        let mut problems = Vec::new();
        for path in self.secret_files() {
            let value = read_at_most(path, MAX_VALUE).and_then(|text| {
                (Secret::value_in(&text).map(drop)).map_err(|reason| Error::file(path, reason))
            });
            problems.extend(value.err());
            problems.extend(
                open_regular(path)
                    .ok()
                    .and_then(|it| check_private(&it, path).err()),
            );
        }
        problems.extend(
            self.rules
                .roots
                .iter()
                .filter_map(|path| read_roots(path).err()),
        );
        problems
    }

    /// The proxy's, and those of every policy in the folder. One that is invalid must not stop every container.
    pub(crate) fn all_secret_files(config: &Config) -> Result<Vec<PathBuf>> {
        let (dir, mut files) = (&config.policy.dir, Vec::new());
        files.extend(config.policy.proxy().and_then(|it| it.credentials));
        let entries = match dir.read_dir() {
            // A rootless runtime's containers can read no more than it can.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::PermissionDenied
                ) =>
            {
                return Ok(files);
            }
            other => other.and_then(Iterator::collect::<std::io::Result<Vec<_>>>),
        };
        for entry in entries.map_err(|error| Error::file(dir, describe(&error)))? {
            if entry.path().extension().is_some_and(|it| it == "toml")
                && let Ok(policy) = Self::read(&entry.path())
            {
                files.extend(policy.secret_files().cloned());
            }
        }
        Ok(files)
    }

    pub(crate) fn secret_files(&self) -> impl Iterator<Item = &PathBuf> {
        self.rules.secrets.iter().map(|secret| &secret.file)
    }
}

/// Follows `include`.
#[derive(Default)]
struct Reader {
    /// The files that are being read, the outermost first.
    open: Vec<String>,
    seen: Vec<String>,
    texts: Vec<Vec<u8>>,
}

impl Reader {
    fn add(&mut self, mut policy: Policy, own: &str, path: &Path, text: &[u8]) -> Result<Policy> {
        self.open.push(own.to_owned());
        for (line, name) in Policy::includes(text).map_err(|it| Error::file(path, it))? {
            let at_line = |reason: String| Error::file(path, format!("line {line}: {reason}"));
            if self.open.contains(&name) {
                return Err(at_line(format!("the policy {name} would include itself")));
            }
            if self.seen.contains(&name) {
                continue;
            }
            if self.seen.len() == MAX_INCLUDED {
                return Err(at_line(format!(
                    "more than {MAX_INCLUDED} policies are included"
                )));
            }
            self.seen.push(name.clone());
            let found = find(path.parent().unwrap_or(path), &name);
            let (place, more) = found.map_err(|error| at_line(error.to_string()))?;
            policy = self.add(policy, &name, &place, &more)?;
            self.texts.push(more);
        }
        self.open.pop();
        policy.and(text).map_err(|it| Error::file(path, it))
    }
}

/// The text of the policy with this name, and the path that it has or would have.
fn find(dir: &Path, name: &str) -> Result<(PathBuf, Vec<u8>)> {
    let path = dir.join(format!("{name}.toml"));
    let is_absent = || (path.symlink_metadata()).is_err_and(|it| it.kind() == ErrorKind::NotFound);
    let text = match SHIPPED.iter().find(|(own, _)| *own == name) {
        _ if name == OFFLINE => b"version = 1\n".into(),
        Some((_, text)) if is_absent() => text.as_bytes().into(),
        _ => read_at_most(&path, MAX_BYTES)?,
    };
    Ok((path, text))
}

pub fn open_secret(path: &Path) -> Result<File> {
    let file = open_regular(path)?;
    check_private(&file, path).map(|()| file)
}

fn check_private(file: &File, path: &Path) -> Result<()> {
    let found = file
        .metadata()
        .map_err(|error| Error::file(path, describe(&error)))?;
    let access = match found.mode() & 0o006 {
        0 => return Ok(()),
        0o002 => "writable",
        _ => "readable",
    };
    let reason = format!("the secret is {access} by all users: run `chmod 600` on it");
    Err(Error::file(path, reason))
}

/// A file of `tls.roots`.
pub fn read_roots(path: &Path) -> Result<Vec<u8>> {
    let text = read_at_most(path, MAX_FILE)?;
    roots_in(&text).map_err(|reason| Error::file(path, reason))?;
    Ok(text)
}

/// And one byte more, which shows that the file is too long.
fn read_at_most(path: &Path, limit: usize) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = open_regular(path)?
        .take(limit as u64 + 1)
        .read_to_end(&mut text);
    read.map_err(|error| Error::file(path, describe(&error)))?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use runtier_policy::{Head, Name, Verdict};

    use super::*;

    fn read(files: &[(&str, &str)]) -> Result<PolicyFile> {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(format!("{name}.toml"));
        for (name, text) in files {
            std::fs::write(path(name), format!("version = 1\n{text}")).unwrap();
        }
        PolicyFile::read(&path(files[0].0))
    }

    #[test]
    fn shipped_policies_combine_and_allow_fetching_but_not_publishing() {
        let names: Vec<_> = SHIPPED.iter().map(|(name, _)| name).collect();
        let file = read(&[("all", &format!("include = {names:?}"))]).unwrap();
        assert_eq!(file.included.len(), SHIPPED.len());
        for (request, expected) in [
            ("GET pypi.org /simple/requests/", true),
            ("POST pypi.org /legacy/", false),
            ("GET registry.npmjs.org /@types%2fnode", true),
            ("PUT registry.npmjs.org /left-pad", false),
            ("GET index.crates.io /se/rd/serde", true),
            ("PUT crates.io /api/v1/crates/new", false),
            (
                "GET deb.debian.org /debian/pool/main/g/gcc/g%2b%2b_1%3a12.deb",
                true,
            ),
            (
                "GET github.com /a/b.git/info/refs service=git-upload-pack",
                true,
            ),
            (
                "GET github.com /a/b.git/info/refs service=git-receive-pack",
                false,
            ),
            ("POST api.anthropic.com /v1/messages beta=true", true),
            ("POST api.openai.com /v1/responses", true),
            ("POST api.openai.com /v1/organization/admin_api_keys", false),
            (
                "POST generativelanguage.googleapis.com /v1beta/models/m:generateContent",
                true,
            ),
        ] {
            let words: Vec<_> = request.split(' ').collect();
            let head = Head {
                method: words[0],
                path: words[2],
                query: words.get(3).copied(),
                headers: &[],
                has_body: false,
            };
            let (verdict, _) = file
                .rules
                .judge(&Name::parse(words[1]).unwrap(), &head, None);
            assert_eq!(matches!(verdict, Verdict::Allow(_)), expected, "{request}");
        }
    }

    #[test]
    fn operators_file_wins_and_a_bad_include_is_named() {
        let own = |host| {
            read(&[
                ("a", "include = ['pip']"),
                ("pip", &format!("egress.allow = ['{host}:443']")),
            ])
        };
        let file = own("mirror.test").unwrap();
        let resolves = |name| file.rules.may_resolve(&Name::parse(name).unwrap());
        assert!(resolves("mirror.test") && !resolves("pypi.org"));
        assert_ne!(file.digest(), own("other.test").unwrap().digest());
        for (other, cause) in [
            (
                "include = ['a']",
                "b.toml: line 2: the policy a would include itself",
            ),
            ("include = ['missing']", "missing.toml"),
            ("include = ['../x']", "not a policy's name"),
            ("egress.allow = ['x']", "b.toml: line 2"),
        ] {
            let error = read(&[("a", "include = ['b']"), ("b", other)]).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
