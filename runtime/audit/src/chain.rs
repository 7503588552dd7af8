//! How one line follows from the last.

use std::fmt::Write;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Event, sha256};

const VERSION: u32 = 1;
/// The last field. The hash covers every byte of the line before it.
const HASH_FIELD: &str = ",\"hash\":\"";

/// The end of a log.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Chain {
    #[serde(rename = "seq")]
    pub length: u64,
    pub hash: String,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Break {
    #[error("it is not a whole record")]
    Malformed,
    #[error("audit format {0} is not known to this runtier, which reads format {VERSION}")]
    Format(u32),
    #[error("it has been changed since it was written")]
    Changed,
    #[error("it does not follow the one before: records were removed, added or reordered")]
    OutOfPlace,
    #[error("it is about another container")]
    Foreign,
}

#[derive(Serialize)]
struct Record<'a> {
    version: u32,
    seq: u64,
    time: String,
    container: &'a str,
    #[serde(flatten)]
    event: &'a Event,
    previous: &'a str,
}

#[derive(Deserialize)]
struct Link {
    version: u32,
    container: String,
    previous: String,
    #[serde(flatten)]
    end: Chain,
}

impl Chain {
    /// The next line, with its line feed, and the chain that ends with it.
    pub(crate) fn extended(&self, container: &str, event: &Event) -> (String, Self) {
        let record = Record {
            version: VERSION,
            seq: self.length.saturating_add(1),
            time: humantime::format_rfc3339_micros(SystemTime::now()).to_string(),
            container,
            event,
            previous: &self.hash,
        };
        let mut line = ascii(&serde_json::to_string(&record).expect("every key is a string"));
        line.pop();
        let (length, hash) = (record.seq, sha256(line.as_bytes()));
        (
            format!("{line}{HASH_FIELD}{hash}\"}}\n"),
            Self { length, hash },
        )
    }

    /// Moves on by one line, if that is what was written next.
    pub fn follow(&mut self, container: &str, line: &[u8]) -> Result<(), Break> {
        let line = str::from_utf8(line).map_err(|_| Break::Malformed)?;
        let link: Link = serde_json::from_str(line).map_err(|_| Break::Malformed)?;
        if link.version != VERSION {
            return Err(Break::Format(link.version));
        }
        let covered = line.strip_suffix(&format!("{HASH_FIELD}{}\"}}\n", link.end.hash));
        if sha256(covered.ok_or(Break::Malformed)?.as_bytes()) != link.end.hash {
            return Err(Break::Changed);
        }
        if link.previous != self.hash || link.end.length != self.length + 1 {
            return Err(Break::OutOfPlace);
        }
        if link.container != container {
            return Err(Break::Foreign);
        }
        *self = link.end;
        Ok(())
    }
}

/// The same JSON in printable ASCII. Its own escapes leave characters that steer a terminal or
/// reverse the text, and a workload chooses some of what is logged.
pub fn ascii(json: &str) -> String {
    let mut text = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ b' '..=b'~') => text.push(byte.into()),
            _ => write!(text, "\\u{unit:04x}").expect("a string takes any text"),
        }
    }
    text
}
