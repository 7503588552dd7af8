//! The command line, which engines write in the style of Go's flags.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use runtier_runtime::Tier;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Action {
    #[default]
    Help,
    Version,
    Info,
    /// CRI-O asks every handler for them in the way that it asks runc.
    Features,
    Start,
    Delete,
    /// What `start` leaves running.
    Serve,
    /// One job for the server.
    Assist,
}

#[derive(Debug, Default)]
pub struct Flags {
    pub action: Action,
    pub namespace: String,
    pub id: String,
    /// containerd's socket. CRI-O leaves it empty.
    pub address: String,
    pub bundle: Option<PathBuf>,
    pub debug: bool,
    /// For `serve`: the address that it listens on, and the floor that `start` found.
    pub socket: String,
    pub min_tier: Option<Tier>,
}

impl Flags {
    pub fn parse(arguments: impl Iterator<Item = OsString>) -> Result<Self> {
        let text = |word: OsString| {
            word.into_string()
                .map_err(|word| anyhow!("the argument {word:?} is not UTF-8"))
        };
        let mut words = arguments.map(text).collect::<Result<Vec<_>>>()?.into_iter();
        let mut flags = Self::default();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
                flags.action = action(&word)?;
                continue;
            };
            let (name, attached) = match flag.split_once('=') {
                Some((name, value)) => (name, Some(value)),
                None => (flag, None),
            };
            let mut value = || {
                let given = attached.map(str::to_owned).or_else(|| words.next());
                given.with_context(|| format!("-{name} needs a value"))
            };
            match name {
                "namespace" => flags.namespace = value()?,
                "id" => flags.id = value()?,
                "address" => flags.address = value()?,
                "bundle" => flags.bundle = Some(value()?.into()),
                "socket" => flags.socket = value()?,
                "min-tier" => {
                    let tier = value()?.parse().map_err(anyhow::Error::msg)?;
                    flags.min_tier = flags.min_tier.max(Some(tier));
                }
                "publish-binary" => drop(value()?),
                "debug" => flags.debug = attached != Some("false"),
                "info" => flags.action = Action::Info,
                "v" | "version" => flags.action = Action::Version,
                "h" | "help" => flags.action = Action::Help,
                _ => bail!("unknown flag {word:?} (see -help)"),
            }
        }
        if matches!(flags.action, Action::Start | Action::Delete | Action::Serve) {
            check_name("namespace", &flags.namespace)?;
            check_name("id", &flags.id)?;
        }
        Ok(flags)
    }
}

fn action(word: &str) -> Result<Action> {
    Ok(match word {
        "features" => Action::Features,
        "start" => Action::Start,
        "delete" => Action::Delete,
        "serve" => Action::Serve,
        "assist" => Action::Assist,
        _ => bail!("unknown command {word:?} (see -help)"),
    })
}

/// Each becomes the name of a folder.
fn check_name(flag: &str, name: &str) -> Result<()> {
    ensure!(
        !matches!(name, "" | "." | "..") && !name.contains('/'),
        "-{flag} needs a name without slashes, not {name:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags> {
        Flags::parse(line.split(' ').map(OsString::from))
    }

    #[test]
    fn crio_passes_an_empty_address() {
        let flags = parse("-namespace default -address  -publish-binary /x -id=a -debug start");
        let flags = flags.unwrap();
        assert_eq!((flags.action, flags.debug), (Action::Start, true));
        assert_eq!((flags.address.as_str(), flags.id.as_str()), ("", "a"));
    }

    #[test]
    fn mistakes_are_named() {
        for (line, expected) in [
            ("-namespace .. -id a start", "-namespace needs a name"),
            ("-namespace n delete", "-id needs a name"),
            ("-id", "-id needs a value"),
            ("-nope", "unknown flag"),
            ("stop", "unknown command"),
        ] {
            let error = parse(line).unwrap_err().to_string();
            assert!(error.contains(expected), "{line}: {error}");
        }
    }
}
