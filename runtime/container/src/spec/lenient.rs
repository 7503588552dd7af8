//! Reads JSON as Go does, since runc's users write what Go accepts.
//!
//! Keys match in any case, and `null` is the same as absent. Strict matching would be worse than
//! an error: it would silently drop a limit that is spelled `"CPU"`.

use oci_spec::runtime::Capability;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{IntoDeserializer, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Map, Value, json};

pub struct Lenient(pub Value);

impl<'de> IntoDeserializer<'de, Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor)
            }
            Value::Object(map) => {
                let entries = map.into_iter().map(|(key, value)| (key, Self(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let Value::Object(given) = self.0 else {
            return Err(serde::de::Error::custom("expected an object"));
        };
        let mut map = Map::new();
        for (key, value) in given {
            let Some(field) = fields.iter().find(|field| field.eq_ignore_ascii_case(&key)) else {
                continue;
            };
            match (map.get_mut(*field), value) {
                // Go has one value for an empty string and an absent one.
                (_, Value::Null) => {}
                (_, Value::String(text)) if text.is_empty() => {}
                (Some(Value::Object(earlier)), Value::Object(more)) => earlier.extend(more),
                (_, value) => drop(map.insert((*field).to_owned(), value)),
            }
        }
        fill_in(name, &mut map);
        Self(Value::Object(map)).deserialize_any(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        // oci-spec misspells two of the scheduler's flags.
        let respelled = match self.0.as_str() {
            Some(given) if variants.contains(&given) => self.0,
            Some("SCHED_FLAG_RESET_ON_FORK") => json!("SCHED_RESET_ON_FORK"),
            Some("SCHED_FLAG_DL_OVERRUN") => json!("SCHED_FLAG_D_L_OVERRUN"),
            _ => self.0,
        };
        respelled.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct newtype_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// Mends what oci-spec requires and runc does not.
fn fill_in(name: &str, map: &mut Map<String, Value>) {
    match name {
        "Process" => drop(map.entry("user").or_insert_with(|| json!({}))),
        "LinuxSyscall" => drop(map.entry("names").or_insert_with(|| json!([]))),
        // Leaving out an unknown capability grants less, and the spec asks for a warning.
        "LinuxCapabilities" => {
            for set in map.values_mut().filter_map(Value::as_array_mut) {
                set.retain(|name| {
                    let known = Capability::deserialize(name).is_ok();
                    if !known {
                        log::warn!("ignoring unknown or unavailable capability {name}");
                    }
                    known
                });
            }
        }
        "Linux" if map.get("seccomp") == Some(&json!({})) => drop(map.remove("seccomp")),
        _ => {}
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
