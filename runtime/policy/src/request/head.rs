//! The head of a request, and the ways in which it could be taken for another request.

use percent_encoding::percent_decode_str;

/// Frameworks and front ends let these replace the method, the path or the host.
const OVERRIDES: [&str; 14] = [
    "x-http-method-override",
    "x-http-method",
    "x-method-override",
    "x-original-method",
    "x-original-url",
    "x-original-uri",
    "x-rewrite-url",
    "x-forwarded-method",
    "x-forwarded-uri",
    "x-forwarded-prefix",
    "x-forwarded-host",
    "x-original-host",
    "x-host",
    "forwarded",
];
/// A front end drops whatever `Connection` names, and that could be the length.
const CONNECTION_OPTIONS: [&str; 5] = ["close", "keep-alive", "upgrade", "te", "http2-settings"];

#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub query: Option<&'a str>,
    /// With their names in lower case.
    pub headers: &'a [(&'a str, &'a [u8])],
    pub has_body: bool,
}

impl Head<'_> {
    pub(crate) fn values(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        let named = self.headers.iter().filter(move |it| it.0 == name);
        named.map(|it| it.1)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    /// In lower case, and empty if there is none.
    pub(crate) fn content_type(&self) -> String {
        let value = self.values("content-type").next().unwrap_or_default();
        String::from_utf8_lossy(value.trim_ascii()).to_ascii_lowercase()
    }

    /// Refuses what a server could take for another request than the one that is judged.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let items = |name| {
            let lists = self.values(name);
            (lists.flat_map(|it| it.split(|byte| *byte == b','))).map(<[u8]>::trim_ascii)
        };
        let is_among = |item: &[u8], known: &[&str]| {
            (known.iter()).any(|it| it.as_bytes().eq_ignore_ascii_case(item))
        };
        // CGI makes no difference between a dash and other punctuation.
        let is_override = |name: &str| {
            let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            OVERRIDES.contains(&name.as_str())
        };
        if self.headers.iter().any(|(name, _)| is_override(name)) {
            return Err("a header overrides the method, the path or the host");
        }
        let mut parameters = self.query.unwrap_or_default().split(['&', ';']);
        if parameters.any(overrides_method) {
            return Err("a query parameter overrides the method");
        }
        if self.has_body && ["GET", "HEAD", "OPTIONS"].contains(&self.method) {
            return Err("a server might take the body of a GET for another request");
        }
        if !items("connection").all(|it| is_among(it, &CONNECTION_OPTIONS))
            || !items("transfer-encoding").all(|it| is_among(it, &["chunked"]))
            || items("transfer-encoding").count() > 1
            || self.values("content-type").count() > 1
        {
            return Err("servers could disagree about its body");
        }
        Ok(())
    }
}

fn overrides_method(parameter: &str) -> bool {
    let name = parameter.split('=').next().unwrap_or_default();
    let mut field = FieldName::default();
    percent_decode_str(name).for_each(|byte| field.push(byte));
    field.overrides_method()
}

/// The name of a parameter, less the punctuation that frameworks drop or rewrite.
#[derive(Debug, Default)]
pub(crate) struct FieldName {
    letters: Vec<u8>,
    has_prefix: bool,
}

impl FieldName {
    pub fn push(&mut self, byte: u8) {
        if !byte.is_ascii_alphanumeric() {
            self.has_prefix |= self.letters.is_empty();
        } else if self.letters.len() < 32 {
            self.letters.push(byte.to_ascii_lowercase());
        }
    }

    /// `_method` in Rails and PHP, and `$httpMethod` at Google.
    pub fn overrides_method(&self) -> bool {
        match &self.letters[..] {
            b"method" | b"httpmethod" => self.has_prefix,
            other => other == b"xhttpmethodoverride",
        }
    }
}
