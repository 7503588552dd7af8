//! JSON text as a tree. Unlike `serde_json::Value` it keeps repeated keys and their order.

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
    /// Where Go would silently change a value or drop a setting, this is an error.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        if matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
            return Err(Error::Spec("the text is UTF-16: save it as UTF-8".into()));
        }
        let (text, is_mended) = encoding_rs::UTF_8.decode_with_bom_removal(bytes);
        if is_mended {
            return Err(Error::Spec(
                "the text is not UTF-8: save it as UTF-8".into(),
            ));
        }
        let mut values = serde_json::Deserializer::from_str(&text).into_iter();
        let invalid = |reason: &dyn fmt::Display| Error::Spec(format!("invalid JSON: {reason}"));
        let first = values.next().ok_or_else(|| invalid(&"it is empty"))?;
        let document = first.map_err(|error| invalid(&error))?;

        let (read, rest) = text.split_at(values.byte_offset());
        let line = read.lines().count();
        // One brace too many must not drop a tier, a filter or a limit. Every setting has a colon.
        if rest.contains(':') || rest.contains("io.runtier.") {
            let reason = format!(
                "it ends on line {line}, before an io.runtier annotation or another setting"
            );
            return Err(invalid(&reason));
        } else if !rest.trim().is_empty() {
            log::warn!("the JSON ends on line {line}, and the text after that is ignored");
        }
        Ok(document)
    }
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
        visit_f64(f64),
        visit_str(&str)
    );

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
