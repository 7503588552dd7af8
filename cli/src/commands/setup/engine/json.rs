//! Merging into Docker's daemon.json by splicing, so that every other byte stays as it is.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Map, Value};

const INDENT: &str = "  ";

pub fn merge(text: &str, template: &str) -> Result<String> {
    let mut text = if text.trim().is_empty() { "{}\n" } else { text }.to_owned();
    let existing: Value = serde_json::from_str(&text).context("not valid JSON")?;
    ensure!(existing.is_object(), "not a JSON object");
    let mut wanted: Map<String, Value> = serde_json::from_str(template)?;
    if let Some(Value::Object(runtimes)) = wanted.get_mut("runtimes") {
        // The operator has chosen the shim for these, and Docker refuses a path beside that.
        runtimes.retain(|name, _| existing["runtimes"][name]["runtimeType"].is_null());
    }
    let start = skip_space(&text, 0);
    merge_object(&mut text, start, &wanted)?;
    Ok(text)
}

/// `start` is where the object's opening brace is.
fn merge_object(text: &mut String, start: usize, wanted: &Map<String, Value>) -> Result<()> {
    for (key, value) in wanted {
        let members = members(text, start)?;
        // Of a repeated key, the last counts.
        let Some(found) = members.iter().rfind(|member| member.key == *key) else {
            append(text, start, members.last(), key, value);
            continue;
        };
        match (value, &found.value) {
            (Value::Object(inner), Value::Object(_)) => {
                merge_object(text, found.span.start, inner)?;
            }
            (Value::Object(_), old) if !old.is_null() => bail!("{key:?} is not an object"),
            (new, old) if new == old => {}
            _ => {
                let laid_out = lay_out(value, indentation(text, found.span.start));
                text.replace_range(found.span.clone(), &laid_out);
            }
        }
    }
    Ok(())
}

fn append(text: &mut String, start: usize, last: Option<&Member>, key: &str, value: &Value) {
    let outer = indentation(text, start).to_owned();
    let inner = match last.map(|last| indentation(text, last.span.start)) {
        Some(sibling) if sibling.len() > outer.len() => sibling.to_owned(),
        _ => format!("{outer}{INDENT}"),
    };
    let member = format!("\n{inner}{}: {}", Value::from(key), lay_out(value, &inner));
    match last {
        Some(last) => text.insert_str(last.span.end, &format!(",{member}")),
        None => {
            let inside = start + 1..skip_space(text, start + 1);
            text.replace_range(inside, &format!("{member}\n{outer}"));
        }
    }
}

struct Member {
    key: String,
    value: Value,
    /// Where the value is.
    span: Range<usize>,
}

/// The text is valid JSON, so one byte of punctuation follows each key and value.
fn members(text: &str, start: usize) -> Result<Vec<Member>> {
    let mut members = Vec::new();
    let mut at = skip_space(text, start + 1);
    while !text[at..].starts_with('}') {
        let (key, span) = read(text, at + usize::from(!members.is_empty()))?;
        let (value, span) = read(text, skip_space(text, span.end) + 1)?;
        at = skip_space(text, span.end);
        members.push(Member { key, value, span });
    }
    Ok(members)
}

fn read<T: DeserializeOwned>(text: &str, at: usize) -> Result<(T, Range<usize>)> {
    let at = skip_space(text, at);
    let mut stream = Deserializer::from_str(&text[at..]).into_iter();
    let value = stream.next().context("the JSON ends early")??;
    Ok((value, at..at + stream.byte_offset()))
}

fn skip_space(text: &str, at: usize) -> usize {
    text.len() - text[at..].trim_start().len()
}

/// That of the line which `at` is in.
fn indentation(text: &str, at: usize) -> &str {
    let line = text[..at].rsplit('\n').next().unwrap_or_default();
    &line[..skip_space(line, 0)]
}

fn lay_out(value: &Value, indentation: &str) -> String {
    format!("{value:#}").replace('\n', &format!("\n{indentation}"))
}
