//! Where output goes: a path, or a `fifo:`, `file:` or `binary:` URI.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use percent_encoding::percent_decode_str;

#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    None,
    /// Something that exists, usually a FIFO.
    Path(PathBuf),
    /// Made if it is missing.
    File(PathBuf),
    Program(Program),
}

#[derive(Debug, PartialEq, Eq)]
pub struct Program {
    pub path: PathBuf,
    /// Each key of the query, then its value.
    pub arguments: Vec<OsString>,
    /// Whether it must say that it is ready. Otherwise closing the descriptor is enough.
    pub must_confirm: bool,
}

impl Destination {
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = match text.split_once(':') {
            _ if text.is_empty() => return Ok(Self::None),
            Some(parts) if !text.starts_with('/') => parts,
            _ => return Ok(Self::Path(text.into())),
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let path = PathBuf::from(decode(path.strip_prefix("//").unwrap_or(path)));
        ensure!(
            path.is_absolute(),
            "the log URI {text:?} needs an absolute path"
        );
        Ok(match scheme {
            "fifo" => Self::Path(path),
            "file" => Self::File(path),
            "binary" | "binary-v2" => Self::Program(Program {
                path,
                arguments: arguments(query),
                must_confirm: scheme == "binary-v2",
            }),
            _ => bail!("unknown STDIO scheme {scheme}"),
        })
    }
}

fn arguments(query: &str) -> Vec<OsString> {
    query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .flat_map(|pair| <[&str; 2]>::from(pair.split_once('=').unwrap_or((pair, ""))))
        .map(|word| decode(&word.replace('+', " ")))
        .collect()
}

fn decode(text: &str) -> OsString {
    OsString::from_vec(percent_decode_str(text).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_read() {
        let program = Program {
            path: "/bin/log".into(),
            arguments: ["--to", "/a b+", "flag", ""].map(OsString::from).into(),
            must_confirm: false,
        };
        for (text, expected) in [
            ("", Destination::None),
            ("/run/a:b%20", Destination::Path("/run/a:b%20".into())),
            (
                "file:///var/my%20log",
                Destination::File("/var/my log".into()),
            ),
            (
                "binary:///bin/log?--to=%2Fa+b%2B&flag",
                Destination::Program(program),
            ),
        ] {
            assert_eq!(Destination::parse(text).unwrap(), expected);
        }
        assert!(Destination::parse("tcp:///x").is_err() && Destination::parse("file://x").is_err());
    }
}
