//! Reads JSON as Go does, since runc's users write what Go accepts.
//!
//! Keys match in any case, repeated objects merge, and `null` is the same as absent. Strict matching
//! would be worse than an error: it would silently drop a limit that is spelled `"CPU"`.

use std::collections::BTreeMap;

use oci_spec::runtime::Capability;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};

use super::document::Document::{self, List, Object, Scalar};

type Fields = BTreeMap<&'static str, Document>;

impl IntoDeserializer<'_, Error> for Document {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Document {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            List(items) => SeqDeserializer::new(items.into_iter()).deserialize_any(visitor),
            Object(entries) => MapDeserializer::new(entries.into_iter()).deserialize_any(visitor),
            Scalar(scalar) => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Scalar(Value::Null) => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self {
            Scalar(Value::Null) => visitor.visit_str(""),
            _ => self.deserialize_any(visitor),
        }
    }

    /// The spec's only lists of numbers have this type.
    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if let Scalar(Value::Null) = self {
            log::warn!("a null in a list of numbers is read as 0");
            return visitor.visit_u32(0);
        }
        self.deserialize_any(visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let given = match self {
            Object(given) => given,
            Scalar(Value::Null) => Vec::new(),
            _ => return Err(serde::de::Error::custom("expected an object")),
        };
        let mut fields = Fields::new();
        for (key, value) in given {
            let Some(field) = known.iter().find(|field| field.eq_ignore_ascii_case(&key)) else {
                continue;
            };
            match (fields.get_mut(field), value) {
                // Go has one value for an empty string and an absent one.
                (_, Scalar(Value::Null)) => {}
                (_, Scalar(Value::String(text))) if text.is_empty() => {}
                (Some(Object(earlier)), Object(more)) => earlier.extend(more),
                (_, value) => drop(fields.insert(field, value)),
            }
        }
        fill_in(name, &mut fields);
        MapDeserializer::new(fields.into_iter()).deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Scalar(value) = self else {
            return self.deserialize_any(visitor);
        };
        // oci-spec misspells two of the scheduler's flags.
        let respelled = match value.as_str() {
            Some(given) if variants.contains(&given) => value,
            Some("SCHED_FLAG_RESET_ON_FORK") => "SCHED_RESET_ON_FORK".into(),
            Some("SCHED_FLAG_DL_OVERRUN") => "SCHED_FLAG_D_L_OVERRUN".into(),
            _ => value,
        };
        respelled.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u64 u128 f32 f64 char str bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// Mends what oci-spec requires and runc does not.
fn fill_in(name: &str, fields: &mut Fields) {
    let mut assume = |field, zero| _ = fields.entry(field).or_insert(zero);
    match name {
        "Process" => assume("user", Object(Vec::new())),
        "LinuxSyscall" => assume("names", List(Vec::new())),
        "LinuxSeccompArg" => {
            assume("index", Scalar(0.into()));
            assume("value", Scalar(0.into()));
        }
        // They are for other runtimes.
        "Spec" => fields.retain(|field, _| !["solaris", "vm", "windows", "zos"].contains(field)),
        "LinuxCapabilities" => {
            for set in fields.values_mut() {
                if let List(names) = set {
                    names.retain(is_known_capability);
                }
            }
        }
        "Linux" if matches!(fields.get("seccomp"), Some(Object(all)) if all.is_empty()) => {
            fields.remove("seccomp");
        }
        _ => {}
    }
}

/// Leaving out an unknown capability grants less, and the spec asks for a warning.
fn is_known_capability(name: &Document) -> bool {
    match name {
        Scalar(name) if Capability::deserialize(name).is_err() => {
            log::warn!("ignoring unknown or unavailable capability {name}");
            false
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use oci_spec::runtime::{LinuxNamespaceType, LinuxResources, Process, Spec};

    use crate::spec::{SpecExt, parse};

    #[test]
    fn keys_match_in_any_case_and_merge() {
        let resources: LinuxResources =
            parse(br#"{"cpu":{"shares":2},"CPU":{"Cpus":"1"}}"#).unwrap();
        let cpu = resources.cpu().as_ref().unwrap();
        assert_eq!((cpu.shares(), cpu.cpus().as_deref()), (Some(2), Some("1")));
    }

    #[test]
    fn a_byte_order_mark_nulls_and_empty_paths_are_accepted() {
        let json = "\u{feff}{\"mounts\":null,\r\n\"linux\":{\"namespaces\":[{\"type\":\"pid\",\"path\":\"\"}]}}";
        let spec: Spec = parse(json.as_bytes()).unwrap();
        assert!(spec.creates_namespace(LinuxNamespaceType::Pid));
    }

    #[test]
    fn the_schedulers_flags_have_the_specs_names() {
        let json = br#"{"cwd":"/","scheduler":{"policy":"SCHED_DEADLINE",
            "flags":["SCHED_FLAG_RESET_ON_FORK","SCHED_FLAG_DL_OVERRUN"]}}"#;
        let process: Process = parse(json).unwrap();
        assert_eq!(
            process
                .scheduler()
                .as_ref()
                .unwrap()
                .flags()
                .as_ref()
                .unwrap()
                .len(),
            2
        );
    }

    #[test]
    fn an_error_names_the_field() {
        let error = parse::<Spec>(br#"{"process":{"cwd":"/","user":{"uid":"root"}}}"#).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with("process.user.uid: invalid type"),
            "{error}"
        );
    }
}
