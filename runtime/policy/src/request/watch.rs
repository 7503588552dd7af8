//! Watching a body as it streams, for a method override or a request hidden in it. It keeps no more
//! than a few bytes, and objects before the server has the last byte of what it objects to.

use super::head::{FieldName, Head};

const OVERRIDE: &str = "a field of the body overrides the method";
const SMUGGLED: &str = "the body is itself a request";
const PART_NAME: &[u8] = b";name=_method";
const VERSION: &[u8] = b"HTTP/";
/// `"_method"`, with every letter escaped.
const LONGEST_KEY: usize = 44;

/// Some servers look for these anywhere in the header, its parameters included.
fn names_several_kinds(content_type: &str) -> bool {
    let has = |text| content_type.contains(text);
    let kinds = [
        has("x-www-form-urlencoded"),
        has("multipart/"),
        has("/json") || has("+json"),
    ];
    kinds.into_iter().filter(|it| *it).count() > 1
}

#[derive(Debug)]
pub struct Watch {
    line: Option<Line>,
    fields: Option<Fields>,
}

impl Watch {
    /// An override is harmless where the rule allows every method.
    pub(crate) fn of(head: &Head<'_>, limits_methods: bool) -> Result<Self, &'static str> {
        let kind = head.content_type();
        let fields = if !limits_methods || head.method != "POST" {
            None
        } else if names_several_kinds(&kind) {
            return Err("servers could disagree about the type of its body");
        } else if kind.is_empty() || kind.contains("x-www-form-urlencoded") {
            Some(Fields::Form(Form::default()))
        } else if kind.contains("multipart/") {
            Some(Fields::Multipart { matched: 0 })
        } else {
            (kind.contains("json")).then(|| Fields::Json(Json::default()))
        };
        if matches!(fields, Some(Fields::Form(_))) && head.has("content-encoding") {
            return Err("a compressed form could override the method");
        }
        let line = Some(Line::default());
        Ok(Self { line, fields })
    }

    /// Before these bytes are sent on.
    pub fn check(&mut self, bytes: &[u8]) -> Result<(), &'static str> {
        if let Some(line) = &mut self.line {
            match bytes.iter().find_map(|byte| line.is_request_after(*byte)) {
                Some(true) => return Err(SMUGGLED),
                Some(false) => self.line = None,
                None => {}
            }
        }
        let mut bytes = bytes.iter().copied();
        let overrides = match &mut self.fields {
            None => false,
            Some(Fields::Form(form)) => bytes.any(|byte| form.overrides_after(byte)),
            Some(Fields::Json(json)) => bytes.any(|byte| json.overrides_after(byte)),
            Some(Fields::Multipart { matched }) => bytes.any(|byte| names_part(matched, byte)),
        };
        if overrides { Err(OVERRIDE) } else { Ok(()) }
    }
}

/// The first line. A server that answers without reading the body takes it for its next request.
#[derive(Debug, Default)]
struct Line {
    words: u8,
    /// Of the word under way.
    length: usize,
}

impl Line {
    /// `None` while it could be either.
    fn is_request_after(&mut self, byte: u8) -> Option<bool> {
        if byte.is_ascii_whitespace() {
            self.words += u8::from(std::mem::take(&mut self.length) > 0);
            return (self.words > 2 || byte == b'\n' && self.words > 0).then_some(false);
        }
        self.length += 1;
        match self.words {
            0 if !byte.is_ascii_alphanumeric() && !b"-_".contains(&byte) => Some(false),
            0 | 1 => None,
            _ if VERSION[self.length - 1] != byte.to_ascii_uppercase() => Some(false),
            _ => (self.length == VERSION.len()).then_some(true),
        }
    }
}

#[derive(Debug)]
enum Fields {
    Form(Form),
    Json(Json),
    Multipart { matched: usize },
}

#[derive(Debug, Default)]
struct Form {
    name: FieldName,
    is_in_value: bool,
    /// How many digits of a percent-escape have come, and their value.
    escape: Option<(u8, u32)>,
}

impl Form {
    fn overrides_after(&mut self, byte: u8) -> bool {
        match (byte, self.escape.take().zip(char::from(byte).to_digit(16))) {
            (b'&' | b';', _) => *self = Self::default(),
            _ if self.is_in_value => {}
            (b'=', _) => {
                self.is_in_value = true;
                return self.name.overrides_method();
            }
            (b'%', _) => self.escape = Some((0, 0)),
            (_, Some(((0, _), high))) => self.escape = Some((1, high)),
            (_, Some(((_, high), low))) => self.name.push((high << 4 | low).to_le_bytes()[0]),
            (_, None) => self.name.push(byte),
        }
        false
    }
}

/// Only the keys of the outermost object count.
#[derive(Debug, Default)]
struct Json {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The start of the latest string, as written.
    string: Vec<u8>,
}

impl Json {
    fn overrides_after(&mut self, byte: u8) -> bool {
        if self.is_in_string {
            if self.string.len() <= LONGEST_KEY {
                self.string.push(byte);
            }
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return false;
        }
        match byte {
            b'"' => {
                self.is_in_string = true;
                self.string.clear();
                self.string.push(byte);
            }
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            b':' if self.depth == 1 => {
                return serde_json::from_slice(&self.string)
                    .is_ok_and(|it: String| it == "_method");
            }
            _ => {}
        }
        false
    }
}

/// Quotes, escapes and spaces are left out of the comparison, since parsers take them in many ways.
fn names_part(matched: &mut usize, byte: u8) -> bool {
    if byte.is_ascii_whitespace() || b"\"'\\".contains(&byte) {
        return false;
    }
    *matched = match (PART_NAME.get(*matched), byte.to_ascii_lowercase()) {
        (_, b';' | b':') => 1,
        (Some(b'_'), b'.') => *matched + 1,
        (Some(next), byte) if *next == byte => *matched + 1,
        _ => 0,
    };
    *matched == PART_NAME.len()
}
