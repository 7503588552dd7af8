//! JSON text as a tree. Unlike `serde_json::Value` it keeps repeated keys and their order.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::{Error, Result};

/// In one list or object. Kubernetes gives a pod seven variables for each service in its namespace.
const MAX_ENTRIES: usize = 100_000;

pub enum Document {
    Object(Vec<(String, Document)>),
    List(Vec<Document>),
    Scalar(Value),
}

impl Document {
    /// Where Go would silently change or drop some of the text, this does the same with a warning.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(Error::Spec("the text is UTF-16: save it as UTF-8".into()));
        }
        let text = match String::from_utf8_lossy(bytes) {
            Cow::Borrowed(text) => without_lone_surrogates(text),
            Cow::Owned(text) => without_lone_surrogates(&text).into_owned().into(),
        };
        if let Cow::Owned(_) = text {
            log::warn!("the JSON has characters that are not valid UTF-8, and are read as U+FFFD");
        }
        let text = text.trim_start_matches('\u{feff}');
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        let invalid = |reason: &dyn fmt::Display| Error::Spec(format!("invalid JSON: {reason}"));
        let first = values.next().ok_or_else(|| invalid(&"it is empty"))?;
        let document = first.map_err(|error| invalid(&error))?;

        let (read, rest) = text.split_at(values.byte_offset());
        let line = read.lines().count();
        // One brace too many must not lower a container's tier.
        if rest.contains("io.runtier.") {
            let reason = format!("it ends on line {line}, before an io.runtier annotation");
            return Err(invalid(&reason));
        } else if !rest.trim().is_empty() {
            log::warn!("the JSON ends on line {line}, and the text after that is ignored");
        }
        Ok(document)
    }
}

/// Python writes half a surrogate pair for each byte of a variable or a name that is not UTF-8.
fn without_lone_surrogates(text: &str) -> Cow<'_, str> {
    let unit_at = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut mended, mut next) = (Cow::Borrowed(text), 0);
    for (at, _) in text.match_indices('\\') {
        if at < next {
            continue;
        }
        next = match (unit_at(at), unit_at(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at + 12,
            (Some(0xd800..=0xdfff), _) => {
                mended.to_mut().replace_range(at..at + 6, "\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    mended
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Builder)
    }
}

struct Builder;

macro_rules! scalars {
    ($($visit:ident($kind:ty)),+) => {$(
        fn $visit<E>(self, value: $kind) -> Result<Document, E> {
            Ok(Document::Scalar(value.into()))
        }
    )+};
}

impl<'de> Visitor<'de> for Builder {
    type Value = Document;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_str(&str)
    );

    /// serde_json reads `-0` as a float and Go as an integer. jq writes it for a negated zero.
    fn visit_f64<E>(self, value: f64) -> Result<Document, E> {
        if value == 0.0 && value.is_sign_negative() {
            return Ok(Document::Scalar(0.into()));
        }
        Ok(Document::Scalar(value.into()))
    }

    fn visit_unit<E>(self) -> Result<Document, E> {
        Ok(Document::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Document, A::Error> {
        collect(|| list.next_element()).map(Document::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Document, A::Error> {
        collect(|| object.next_entry()).map(Document::Object)
    }
}

fn collect<T, E: serde::de::Error>(
    mut next: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Vec<T>, E> {
    let mut entries = Vec::new();
    while let Some(entry) = next()? {
        if entries.len() == MAX_ENTRIES {
            let reason = format!("more than the limit of {MAX_ENTRIES} entries");
            return Err(E::custom(reason));
        }
        entries.push(entry);
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use crate::spec::parse;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        let json = br#"["\udce9\ud83d\ude00", "\\udce9", "\ud800\u0041", "\ud800"]"#;
        let expected = ["\u{fffd}\u{1f600}", "\\udce9", "\u{fffd}A", "\u{fffd}"];
        assert_eq!(parse::<Vec<String>>(json).unwrap(), expected);
    }

    #[test]
    fn negative_zero_is_an_integer_and_a_fraction_is_not() {
        assert_eq!(parse::<Vec<i32>>(b"[-0, -1]").unwrap(), [0, -1]);
        let error = parse::<Vec<i32>>(b"[-0.5]").unwrap_err().to_string();
        assert!(error.contains("floating point `-0.5`"), "{error}");
    }
}
