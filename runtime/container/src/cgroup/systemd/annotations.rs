//! The `org.systemd.property.*` annotations, whose values are in GVariant's text form.

use std::collections::BTreeMap;

use oci_spec::runtime::Spec;
use zvariant::{Array, Signature, Value};

use super::manager::Property;
use crate::{Error, Result};

const PREFIX: &str = "org.systemd.property.";
/// They would move the container from the cgroup that we limit, or strangers into it.
const RESERVED: [&str; 4] = ["Slice", "PIDs", "PIDFDs", "Delegate"];
/// What Podman and CRI-O send. These only say how and when the container's own unit stops.
const HARMLESS: [&str; 8] = [
    "After",
    "CollectMode",
    "DefaultDependencies",
    "KillSignal",
    "RuntimeMaxSec",
    "RuntimeMaxUSec",
    "TimeoutStopSec",
    "TimeoutStopUSec",
];
const TYPE_NAMES: [(&str, Signature); 10] = [
    ("boolean", Signature::Bool),
    ("byte", Signature::U8),
    ("int16", Signature::I16),
    ("uint16", Signature::U16),
    ("int32", Signature::I32),
    ("uint32", Signature::U32),
    ("int64", Signature::I64),
    ("uint64", Signature::U64),
    ("double", Signature::F64),
    ("string", Signature::Str),
];

/// The properties' names and unparsed values.
pub fn of(spec: &Spec) -> BTreeMap<String, String> {
    let all = spec.annotations().iter().flatten();
    all.filter_map(|(key, text)| Some((key.strip_prefix(PREFIX)?.to_owned(), text.clone())))
        .collect()
}

/// For a spec whose annotations a tenant wrote: other properties start units or reboot the host.
pub fn check_harmless_properties(spec: &Spec) -> Result<()> {
    match of(spec)
        .keys()
        .find(|name| !HARMLESS.contains(&name.as_str()))
    {
        Some(name) => Err(Error::Refused(format!(
            "annotation {PREFIX}{name} is allowed only in the plain tier"
        ))),
        None => Ok(()),
    }
}

pub fn parse(name: &str, text: &str) -> Result<Property> {
    let misnamed = |why| {
        Err(Error::Spec(format!(
            "annotation {PREFIX}{name} name incorrect: {why}"
        )))
    };
    if name.len() < 3 {
        return misnamed("too short");
    } else if !name.bytes().all(|letter| letter.is_ascii_alphabetic()) {
        return misnamed("contains non-alphabetic character");
    } else if RESERVED.contains(&name) {
        return misnamed("the runtime sets this property");
    }
    let invalid = |why| {
        Error::Spec(format!(
            "annotation {PREFIX}{name}={text} value parse error: {why}"
        ))
    };
    let mut rest = text;
    let value = take_value(&mut rest, None)
        .filter(|_| rest.trim().is_empty())
        .ok_or_else(|| invalid("not a boolean, number, quoted string or list"))?;
    // The manual's TimeoutStopSec is TimeoutStopUSec on the bus.
    match name.strip_suffix("Sec") {
        Some(stem) if stem.ends_with(|last: char| last.is_ascii_lowercase()) => {
            let time = microseconds(&value).ok_or_else(|| invalid("not a number of seconds"))?;
            Ok((format!("{stem}USec"), time.into()))
        }
        _ => Ok((name.to_owned(), value)),
    }
}

fn microseconds(seconds: &Value<'_>) -> Option<u64> {
    let whole: u64 = match *seconds {
        Value::U8(number) => number.into(),
        Value::U16(number) => number.into(),
        Value::U32(number) => number.into(),
        Value::U64(number) => number,
        Value::I16(number) => number.try_into().ok()?,
        Value::I32(number) => number.try_into().ok()?,
        Value::I64(number) => number.try_into().ok()?,
        Value::F64(number) => {
            let time = std::time::Duration::try_from_secs_f64(number).ok()?;
            return time.as_micros().try_into().ok();
        }
        _ => return None,
    };
    whole.checked_mul(1_000_000)
}

/// Takes one value from the start of `rest`. Its type is `wanted`, or else what it looks like.
fn take_value(rest: &mut &str, mut wanted: Option<Signature>) -> Option<Value<'static>> {
    loop {
        *rest = rest.trim_start();
        if rest.starts_with(['\'', '"']) {
            let is_string = wanted.is_none_or(|wanted| wanted == Signature::Str);
            return take_string(rest).filter(|_| is_string).map(Value::from);
        } else if let Some(items) = rest.strip_prefix('[') {
            *rest = items;
            return take_list(rest, wanted);
        }
        let word;
        (word, *rest) = rest.split_at(rest.find([' ', ',', ']']).unwrap_or(rest.len()));
        wanted = match TYPE_NAMES.iter().find(|(name, _)| *name == word) {
            Some((_, signature)) => Some(signature.clone()),
            None if word.starts_with('@') => Some(word[1..].parse().ok()?),
            None => return scalar(word, wanted),
        };
    }
}

fn take_string(rest: &mut &str) -> Option<String> {
    let mut letters = rest.chars();
    let (quote, mut text) = (letters.next()?, String::new());
    loop {
        text.push(match letters.next()? {
            '\\' => match letters.next()? {
                'n' => '\n',
                't' => '\t',
                letter @ ('\\' | '\'' | '"') => letter,
                _ => return None,
            },
            '\0' => return None,
            letter if letter == quote => break,
            letter => letter,
        });
    }
    *rest = letters.as_str();
    Some(text)
}

fn take_list(rest: &mut &str, wanted: Option<Signature>) -> Option<Value<'static>> {
    let mut element = match wanted {
        Some(Signature::Array(element)) => Some(element.signature().clone()),
        Some(_) => return None,
        None => None,
    };
    let mut items = Vec::new();
    while !rest.trim_start().starts_with(']') {
        if !items.is_empty() {
            *rest = rest.trim_start().strip_prefix(',')?;
        }
        // No property is a list of lists, and this bounds the recursion.
        if rest.split([',', '\'', '"']).next()?.contains('[') {
            return None;
        }
        let item = take_value(rest, element)?;
        element = Some(item.value_signature().clone());
        items.push(item);
    }
    *rest = &rest.trim_start()[1..];
    let mut list = Array::new(&element?);
    items
        .into_iter()
        .try_for_each(|item| list.append(item))
        .ok()?;
    Some(list.into())
}

fn scalar(word: &str, wanted: Option<Signature>) -> Option<Value<'static>> {
    let integer = match (word.strip_prefix("0x"), word.strip_prefix('0')) {
        (Some(digits), _) => i128::from_str_radix(digits, 16).ok(),
        (_, Some(digits)) if !digits.is_empty() => i128::from_str_radix(digits, 8).ok(),
        _ => word.parse().ok(),
    };
    let guessed = match word {
        "true" | "false" => Signature::Bool,
        _ if integer.is_some() => Signature::I32,
        _ => Signature::F64,
    };
    Some(match wanted.unwrap_or(guessed) {
        Signature::Bool => Value::Bool(word.parse().ok()?),
        Signature::F64 => Value::F64(word.parse().ok()?),
        Signature::U8 => Value::U8(integer?.try_into().ok()?),
        Signature::I16 => Value::I16(integer?.try_into().ok()?),
        Signature::U16 => Value::U16(integer?.try_into().ok()?),
        Signature::I32 => Value::I32(integer?.try_into().ok()?),
        Signature::U32 => Value::U32(integer?.try_into().ok()?),
        Signature::I64 => Value::I64(integer?.try_into().ok()?),
        Signature::U64 => Value::U64(integer?.try_into().ok()?),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::super::manager::property;
    use super::*;

    #[test]
    fn values_keep_their_types() {
        for (text, expected) in [
            ("15", Value::I32(15)),
            ("uint64 10000000", Value::U64(10_000_000)),
            ("@u 0x10", Value::U32(16)),
            ("true", Value::Bool(true)),
            (r"'it\'s'", "it's".into()),
            (r#"['a', "b"]"#, vec!["a", "b"].into()),
            ("[byte 1, 2]", vec![1_u8, 2].into()),
            ("@as []", Vec::<String>::new().into()),
        ] {
            assert_eq!(parse("Name", text).unwrap().1, expected, "{text}");
        }
    }

    #[test]
    fn seconds_become_microseconds() {
        let expected = property("TimeoutStopUSec", 1_500_000_u64);
        assert_eq!(parse("TimeoutStopSec", "1.5").unwrap(), expected);
        assert_eq!(
            parse("TimeoutStopUSec", "uint64 1500000").unwrap(),
            expected
        );
        assert!(parse("TimeoutStopSec", "-1").is_err());
        assert!(parse("TimeoutStopSec", "'1'").is_err());
    }

    #[test]
    fn malformed_annotations_are_refused() {
        for text in [
            "", "word", "'open", "1 2", "byte 256", "[]", "[1, 'a']", "[[1]]", "[1",
        ] {
            assert!(parse("Name", text).is_err(), "{text}");
        }
        for name in ["No", "Not-Letters", "PIDs"] {
            assert!(parse(name, "1").is_err(), "{name}");
        }
    }
}
