//! The path of a request, and the patterns that a rule matches it with.
//!
//! Servers differ in how they read a path. One that they could take to different places is refused,
//! and where they differ only in how they cut it up, a pattern must match every reading.

use percent_encoding::percent_decode_str;
use wildmatch::WildMatch;

const MAX_PATH: usize = 8 << 10;
const ANY_DEPTH: &str = "**";
/// Some servers fold these into a dot, a slash or a backslash.
const LOOKALIKES: [char; 8] = [
    '\u{2024}', '\u{2025}', '\u{2044}', '\u{2215}', '\u{fe52}', '\u{ff0e}', '\u{ff0f}', '\u{ff3c}',
];

/// Decoded segments: as written, and with or without a cut at `%2F` and without `;parameters`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Path([Vec<String>; 5]);

impl Path {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_PATH {
            return Err("the path is longer than 8 KiB");
        }
        let text = (text.strip_prefix('/')).ok_or("the path does not begin with a slash")?;
        let written = text.split('/').map(decode).collect::<Result<Vec<_>, _>>()?;
        let cut = |segments: &[String]| -> Vec<String> {
            (segments.iter().flat_map(|it| it.split('/')).map(Into::into)).collect()
        };
        let bare = |segments: &[String]| -> Vec<String> {
            (segments.iter().flat_map(|it| it.split(';').next()))
                .map(Into::into)
                .collect()
        };
        let readings = [
            cut(&bare(&written)),
            bare(&cut(&written)),
            cut(&written),
            bare(&written),
            written,
        ];
        for segments in &readings {
            // Windows drops the dots and spaces at the end of a name.
            let is_dots = |it: &String| !it.is_empty() && it.trim_matches(['.', ' ']).is_empty();
            if segments.iter().any(is_dots) {
                return Err("the path has a dot segment");
            }
            if segments.iter().rev().skip(1).any(String::is_empty) {
                return Err("the path has a doubled slash");
            }
        }
        Ok(Self(readings))
    }

    /// What comes before these last segments.
    pub fn before(&self, end: &[&str]) -> Option<Self> {
        let mut rest = self.clone();
        for segments in &mut rest.0 {
            let at = segments.len().checked_sub(end.len())?;
            (segments.split_off(at) == end).then_some(())?;
        }
        Some(rest)
    }
}

fn decode(segment: &str) -> Result<String, &'static str> {
    let is_escape = |after: &str| {
        let digits = after.as_bytes().first_chunk::<2>();
        digits.is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
    };
    if !segment.split('%').skip(1).all(is_escape) {
        return Err("the path has a % without two hexadecimal digits");
    }
    let text = percent_decode_str(segment).decode_utf8();
    let text = text.map_err(|_| "the path is not UTF-8")?;
    if text.split('%').skip(1).any(is_escape) {
        return Err("the path is percent-encoded twice");
    }
    if text.contains(|c: char| c.is_control() || "\\?#".contains(c) || LOOKALIKES.contains(&c)) {
        return Err("the path has a character that servers read in different ways");
    }
    Ok(text.into())
}

/// `*` is any text within a segment, and `**` any number of segments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PathPattern(Path);

impl PathPattern {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err(format!("{text:?} is a URL: write only its path"));
        }
        if text.contains('?') {
            return Err(format!("{text:?} has a query: write only its path"));
        }
        if text.to_ascii_lowercase().contains("%2a") {
            return Err(format!(
                "{text:?} has an encoded *, which cannot be matched"
            ));
        }
        if (text.split('/')).any(|it| it.contains(ANY_DEPTH) && it != ANY_DEPTH) {
            return Err(format!("{text:?} has ** within a segment: write /**/ or *"));
        }
        (Path::parse(text).map(Self)).map_err(|reason| format!("{text:?}: {reason}"))
    }

    pub fn matches(&self, path: &Path) -> bool {
        let mut readings = self.0.0.iter().zip(&path.0);
        readings.all(|(pattern, segments)| fits(pattern, segments))
    }
}

/// Whether, as a pattern, it is valid and has no wildcard.
pub fn is_literal_path(text: &str) -> bool {
    !text.contains('*') && PathPattern::parse(text).is_ok()
}

/// Only the latest `**` ever has to take more, which keeps the time quadratic.
fn fits(pattern: &[String], segments: &[String]) -> bool {
    let (mut wanted, mut at, mut retry) = (0, 0, None);
    while let Some(segment) = segments.get(at) {
        match (pattern.get(wanted), retry) {
            (Some(part), _) if part == ANY_DEPTH => {
                wanted += 1;
                retry = Some((wanted, at + 1));
            }
            (Some(part), _) if fits_one(part, segment) => (wanted, at) = (wanted + 1, at + 1),
            (_, Some(next)) => {
                (wanted, at) = next;
                retry = Some((wanted, at + 1));
            }
            (_, None) => return false,
        }
    }
    pattern[wanted..].iter().all(|part| part == ANY_DEPTH)
}

fn fits_one(part: &str, segment: &str) -> bool {
    if part.contains('*') {
        !segment.is_empty() && WildMatch::new(part).matches(segment)
    } else {
        part == segment
    }
}
