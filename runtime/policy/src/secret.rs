//! A secret: where it may go, and what its file may hold.

use std::borrow::Cow;
use std::path::PathBuf;

use crate::{Name, Pattern};

pub const MAX_VALUE: usize = 16 << 10;

/// By whole name: a server may store and show a header that only looks like one of these.
const CREDENTIAL_HEADERS: [&str; 17] = [
    "authorization",
    "api-key",
    "apikey",
    "dd-api-key",
    "job-token",
    "ocp-apim-subscription-key",
    "private-token",
    "x-access-token",
    "x-api-key",
    "x-api-token",
    "x-auth-key",
    "x-auth-token",
    "x-goog-api-key",
    "x-nuget-apikey",
    "x-subscription-token",
    "x-vault-token",
    "xi-api-key",
];
/// They say where a request goes and where it ends.
const FRAMING_HEADERS: [&str; 3] = ["host", "content-length", "transfer-encoding"];

#[derive(Clone, Debug)]
pub struct Secret {
    pub env: String,
    pub file: PathBuf,
    pub(crate) hosts: Vec<Pattern>,
    /// In lower case.
    pub(crate) headers: Option<Vec<String>>,
    /// The query parameters that may carry it.
    pub query: Vec<String>,
}

impl Secret {
    pub fn is_for(&self, host: &Name) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }

    /// `header` is in lower case.
    pub fn goes_in(&self, header: &str) -> bool {
        match &self.headers {
            Some(listed) => listed.iter().any(|it| it == header),
            None => CREDENTIAL_HEADERS.contains(&header),
        }
    }

    /// The value in a file as an editor saves it, or why there is none. No reason quotes the value.
    pub fn value_in(file: &[u8]) -> Result<&str, String> {
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, _, 0, ..] | [0, _, 0, _, ..] = file {
            return Err("the secret is UTF-16: save it as UTF-8".into());
        }
        if file.len() > MAX_VALUE {
            return Err("the secret is longer than 16 KiB".into());
        }
        let (Cow::Borrowed(text), _) = encoding_rs::UTF_8.decode_with_bom_removal(file) else {
            return Err("the secret is not UTF-8 text".into());
        };
        let value = text.trim_ascii();
        if value.is_empty() {
            return Err("the secret is empty".into());
        }
        if value.contains(['\n', '\r']) {
            return Err("a secret must be one line, and this has more".into());
        }
        match value.chars().find_map(|c| Some((c, stray(c)?))) {
            Some((c, what)) => Err(format!("the secret has {what} (U+{:04X})", u32::from(c))),
            None => Ok(value),
        }
    }
}

/// What pasting from a page or a document brings along.
fn stray(character: char) -> Option<&'static str> {
    match character {
        ' ' | '\t' => None,
        '\u{a0}' | '\u{2007}' | '\u{202f}' => Some("a no-break space"),
        '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' => {
            Some("an invisible character")
        }
        '\u{2060}'..='\u{2069}' | '\u{feff}' => Some("an invisible character"),
        '\u{2018}'..='\u{201f}' => Some("a typographic quotation mark"),
        _ if character.is_control() => Some("a control character"),
        _ if character.is_whitespace() => Some("a space that is not ASCII"),
        _ => None,
    }
}

pub(crate) fn header(text: &str) -> Result<String, String> {
    let is_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'+-.^_`|~".contains(c);
    let name = text.to_ascii_lowercase();
    if name.is_empty() || !name.chars().all(is_token) {
        Err(format!("{text:?} is not the name of a header"))
    } else if FRAMING_HEADERS.contains(&name.as_str()) {
        Err(format!("{text} cannot carry a secret"))
    } else {
        Ok(name)
    }
}

pub(crate) fn parameter(text: &str) -> Result<String, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        Ok(text.to_owned())
    } else {
        Err(format!("{text:?} is not the name of a query parameter"))
    }
}
