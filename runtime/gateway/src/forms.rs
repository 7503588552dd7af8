//! The ways in which servers commonly write out a value that they were sent.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD, Engine};

/// A shorter piece of Base64 would turn up by chance.
const SHORTEST_ENCODED: usize = 8;

type Escape = fn(char) -> Option<String>;

const ESCAPES: [Escape; 9] = [
    json,
    |c| (c == '/').then(|| r"\/".into()).or_else(|| json(c)),
    |c| "<>&".contains(c).then(|| unicode(c)).or_else(|| json(c)),
    |c| (!c.is_ascii()).then(|| unicode(c)).or_else(|| json(c)),
    |c| {
        "<>&+'\"`"
            .contains(c)
            .then(|| format!(r"\u{:04X}", u32::from(c)))
    },
    percent,
    |c| percent(c).filter(|_| c != '/'),
    |c| percent(c).map(|it| it.to_ascii_lowercase()),
    html,
];

pub fn of(value: &str) -> BTreeSet<Vec<u8>> {
    let escaped = ESCAPES.iter().map(|escape| {
        let each = value.chars().map(|c| escape(c).unwrap_or(c.into()));
        each.collect::<String>().into_bytes()
    });
    // Inside longer data it may begin at any of three offsets, and shares a character at each end.
    let encoded = [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD]
        .into_iter()
        .flat_map(|engine| {
            (0..3_usize).filter_map(move |offset| {
                let text = engine.encode([&[0; 2][..offset], value.as_bytes()].concat());
                let own = text.get((offset * 4).div_ceil(3)..(offset + value.len()) * 4 / 3)?;
                (own.len() >= SHORTEST_ENCODED).then(|| own.into())
            })
        });
    escaped.chain(encoded).chain([value.into()]).collect()
}

fn json(c: char) -> Option<String> {
    match c {
        '"' | '\\' => Some(format!(r"\{c}")),
        '\t' => Some(r"\t".into()),
        _ => None,
    }
}

fn unicode(c: char) -> String {
    let units = c.encode_utf16(&mut [0; 2]).to_vec();
    let escapes: Vec<_> = units.iter().map(|unit| format!(r"\u{unit:04x}")).collect();
    escapes.concat()
}

fn percent(c: char) -> Option<String> {
    let bytes: Vec<_> = c
        .to_string()
        .bytes()
        .map(|it| format!("%{it:02X}"))
        .collect();
    (!c.is_ascii_alphanumeric() && !"-._~".contains(c)).then(|| bytes.concat())
}

fn html(c: char) -> Option<String> {
    let entities = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
    ];
    let (_, entity) = entities.into_iter().find(|(plain, _)| *plain == c)?;
    Some(entity.into())
}
