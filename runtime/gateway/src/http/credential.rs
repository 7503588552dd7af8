//! A secret, and the placeholder that stands for it in the sandbox.

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::ext::ReasonPhrase;
use hyper::header::{AUTHORIZATION, HOST, HeaderValue};
use hyper::{HeaderMap, Response};
use memchr::memmem;

const MAX_VALUE: usize = 16 << 10;
const BASIC: &[u8] = b"basic ";

/// It has no `Debug`, so that no message can show it.
pub struct Credential {
    pub env: String,
    placeholder: String,
    value: Vec<u8>,
}

impl Credential {
    /// `file` may be as an editor saves it.
    pub fn new(env: &str, placeholder: String, file: &[u8]) -> Result<Self, &'static str> {
        let value = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
        let value = value.trim_ascii();
        if value.is_empty() || placeholder.is_empty() {
            return Err("the secret is empty");
        }
        if value.len() > MAX_VALUE || HeaderValue::from_bytes(value).is_err() {
            return Err("a secret must be one line of text, of at most 16 KiB");
        }
        Ok(Self {
            env: env.to_owned(),
            placeholder,
            value: value.into(),
        })
    }

    /// Whether there was a place for it. Only a header's first placeholder counts, so that a
    /// request cannot grow without bound.
    pub fn put_into(&self, headers: &mut HeaderMap, swaps: &mut Swaps) -> bool {
        swaps
            .0
            .push([self.value.clone(), self.placeholder.clone().into()]);
        let put = |text: &[u8]| replaced(text, self.placeholder.as_bytes(), &self.value);
        let mut is_used = false;
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != HOST) {
            let text = value.as_bytes();
            let basic = || {
                let (scheme, encoded) = text.split_at_checked(BASIC.len())?;
                (name == AUTHORIZATION && scheme.eq_ignore_ascii_case(BASIC)).then_some(())?;
                let login = put(&BASE64_STANDARD.decode(encoded.trim_ascii()).ok()?)?;
                let login = BASE64_STANDARD.encode(login).into_bytes();
                swaps.0.push([login.clone(), encoded.into()]);
                Some([scheme, &login].concat())
            };
            if let Some(text) = put(text).or_else(basic) {
                *value = HeaderValue::from_bytes(&text).expect("each piece is valid");
                is_used = true;
            }
        }
        is_used
    }
}

/// What went to the server, each with what the sandbox knows it as.
#[derive(Default)]
pub struct Swaps(Vec<[Vec<u8>; 2]>);

impl Swaps {
    /// For a server that repeats a secret, as in a redirect or a cookie.
    pub fn undo_in<B>(&self, reply: &mut Response<B>) {
        for [sent, known] in self.0.iter().rev() {
            reply.extensions_mut().remove::<ReasonPhrase>();
            for value in reply.headers_mut().values_mut() {
                let (mut clean, mut rest) = (Vec::new(), value.as_bytes());
                while let Some(at) = memmem::find(rest, sent) {
                    clean.extend([&rest[..at], known].concat());
                    rest = &rest[at + sent.len()..];
                }
                if !clean.is_empty() {
                    let text = HeaderValue::from_bytes(&[&clean, rest].concat());
                    *value = text.unwrap_or(HeaderValue::from_static(""));
                }
            }
        }
    }
}

fn replaced(text: &[u8], old: &[u8], new: &[u8]) -> Option<Vec<u8>> {
    let at = memmem::find(text, old)?;
    Some([&text[..at], new, &text[at + old.len()..]].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_an_editor_saved_it() {
        let read =
            |file: &str| Credential::new("A", "p".into(), file.as_bytes()).map(|it| it.value);
        assert_eq!(read("\u{feff}token\r\n"), Ok(b"token".into()));
        assert_eq!(read("\n"), Err("the secret is empty"));
        assert!(read("one\r\nX-Injected: two").is_err());
    }
}
