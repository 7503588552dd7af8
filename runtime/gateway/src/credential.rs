//! A secret, and the placeholder that stands for it in the sandbox.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{HeaderMap, Uri};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use runtier_policy::Secret;

use super::forms;

const BASIC: &[u8] = b"basic ";
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// It has no `Debug`, so that no message can show it.
pub struct Credential {
    pub secret: Secret,
    /// The sandbox's own comes first.
    placeholders: Vec<String>,
    value: Vec<u8>,
    /// What the value may look like in a reply.
    pub forms: BTreeSet<Vec<u8>>,
}

impl Credential {
    pub fn new(secret: &Secret, placeholder: String, file: &[u8]) -> Result<Self, String> {
        let value = Secret::value_in(file)?;
        if placeholder.is_empty() {
            return Err("the secret has no placeholder".into());
        }
        let mut forms = forms::of(value);
        // A server may encode the URL that it got once more, as for a redirect.
        if !secret.query.is_empty() {
            forms.extend(forms::of(
                &percent_encode(value.as_bytes(), IN_QUERY).to_string(),
            ));
        }
        Ok(Self {
            secret: secret.clone(),
            placeholders: vec![placeholder],
            value: value.into(),
            forms,
        })
    }

    pub fn also_for(mut self, placeholders: Vec<String>) -> Self {
        (self.placeholders).extend(placeholders.into_iter().filter(|it| !it.is_empty()));
        self
    }

    /// Whether there was a place for it. Only a header's first placeholder counts, so that a
    /// request cannot grow without bound.
    pub fn put_into(&self, headers: &mut HeaderMap, swaps: &mut Swaps) -> bool {
        (swaps.0).push([self.value.clone(), self.placeholders[0].clone().into()]);
        let put = |text: &[u8]| {
            (self.placeholders.iter()).find_map(|it| replaced(text, it.as_bytes(), &self.value))
        };
        let mut is_used = false;
        let places = headers.iter_mut();
        for (name, value) in places.filter(|(name, _)| self.secret.goes_in(name.as_str())) {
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

    /// Whether one of its query parameters had the placeholder as its value. Only the first counts.
    pub fn put_into_query(&self, uri: &mut Uri, swaps: &mut Swaps) -> bool {
        let mut put = || {
            let mut parameters: Vec<_> = uri.query()?.split('&').collect();
            let (at, name, placeholder) = parameters.iter().enumerate().find_map(|(at, it)| {
                let (name, value) = it.split_once('=')?;
                let has = |list: &[String], text| list.iter().any(|it| it == text);
                (has(&self.secret.query, name) && has(&self.placeholders, value))
                    .then_some((at, name, value))
            })?;
            let value = percent_encode(&self.value, IN_QUERY).to_string();
            let filled = format!("{name}={value}");
            parameters[at] = &filled;
            let mut parts = uri.clone().into_parts();
            let target = format!("{}?{}", uri.path(), parameters.join("&"));
            parts.path_and_query = Some(target.try_into().ok()?);
            swaps.0.push([value.into(), placeholder.into()]);
            Uri::from_parts(parts).ok()
        };
        put().map(|filled| *uri = filled).is_some()
    }
}

/// What went to the server, each with what the sandbox knows it as.
#[derive(Default)]
pub struct Swaps(Vec<[Vec<u8>; 2]>);

impl Swaps {
    /// For a server that repeats a secret, as in a redirect or a cookie.
    pub fn undo_in(&self, headers: &mut HeaderMap) {
        for [sent, known] in self.0.iter().rev() {
            for value in headers.values_mut() {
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
    fn a_value_in_a_query_is_known_in_an_encoded_url() {
        let text = "version = 1\negress.allow = ['a.test:443']
            [[secret]]\nenv = 'KEY'\nfile = '/key'\nhosts = ['a.test']\nquery = ['key']";
        let policy = runtier_policy::Policy::parse(text.as_bytes()).unwrap();
        let credential =
            Credential::new(&policy.secrets[0], "placeholder".into(), b"abcdef+ghijkl=");
        assert!(
            credential
                .unwrap()
                .forms
                .contains(&b"abcdef%252Bghijkl%253D"[..])
        );
    }
}
