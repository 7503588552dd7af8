//! Certificates, as the stores of PEM files want them.

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::{TAG_BMPSTRING, TAG_NUMERICSTRING};
use yasna::{ASN1Result, BERReader, Tag};

/// DER.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate(pub Vec<u8>);

type Name = Vec<Vec<(ObjectIdentifier, TaggedDerValue)>>;

impl Certificate {
    /// Nothing else of a PEM file, which may also hold a key.
    pub fn all_in(text: &[u8]) -> Vec<Self> {
        let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(text);
        let found = CertificateDer::pem_slice_iter(text.as_bytes()).flatten();
        found.map(|der| Self(der.to_vec())).collect()
    }

    pub fn pem(&self) -> Vec<u8> {
        let body = BASE64_STANDARD.encode(&self.0);
        let lines: Vec<_> = body.as_bytes().chunks(64).collect();
        let [begin, end] = ["BEGIN", "END"].map(|it| format!("-----{it} CERTIFICATE-----\n"));
        [begin.as_bytes(), &lines.join(&b'\n'), b"\n", end.as_bytes()].concat()
    }

    /// The name under which OpenSSL looks for it in a folder. `None` if it is no certificate.
    pub fn subject_hash(&self) -> Option<String> {
        let subject = self.subject().ok()?;
        let mut canonical = Vec::new();
        for attributes in subject {
            canonical.extend(yasna::construct_der(|writer| {
                writer.write_set_of(|set| {
                    for (kind, value) in &attributes {
                        set.next().write_sequence(|pair| {
                            pair.next().write_oid(kind);
                            match folded(value) {
                                Some(text) => pair.next().write_utf8_string(&text),
                                None => pair.next().write_tagged_der(value),
                            }
                        });
                    }
                });
            }));
        }
        let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, &canonical);
        Some(format!(
            "{:08x}",
            u32::from_le_bytes(*hash.as_ref().first_chunk()?)
        ))
    }

    fn subject(&self) -> ASN1Result<Name> {
        let fields = |der: &[u8]| {
            yasna::parse_der(der, |reader| reader.collect_sequence_of(|it| it.read_der()))
        };
        let invalid = || yasna::ASN1Error::new(yasna::ASN1ErrorKind::Invalid);
        let signed = fields(fields(&self.0)?.first().ok_or_else(invalid)?)?;
        let is_version = |field: &&Vec<u8>| {
            yasna::parse_der(field, |it| {
                it.read_tagged(Tag::context(0), |it| it.read_u8())
            })
            .is_ok()
        };
        // After the serial number, the algorithm, the issuer and the validity.
        let subject = signed
            .iter()
            .skip_while(is_version)
            .nth(4)
            .ok_or_else(invalid)?;
        let attribute = |reader: BERReader<'_, '_>| {
            reader
                .read_sequence(|pair| Ok((pair.next().read_oid()?, pair.next().read_tagged_der()?)))
        };
        yasna::parse_ber(subject, |reader| {
            reader.collect_sequence_of(|set| set.collect_set_of(attribute))
        })
    }
}

/// In lower case, with single spaces, as OpenSSL compares names.
fn folded(value: &TaggedDerValue) -> Option<String> {
    let bytes = value.value();
    let text = match value.tag() {
        TAG_NUMERICSTRING => return None,
        TAG_BMPSTRING => {
            let units = bytes.as_chunks().0.iter().map(|it| u16::from_be_bytes(*it));
            String::from_utf16_lossy(&units.collect::<Vec<_>>())
        }
        yasna::tags::TAG_UTF8STRING => String::from_utf8_lossy(bytes).into(),
        _ => bytes.iter().copied().map(char::from).collect(),
    };
    let words: Vec<_> = text.split_ascii_whitespace().collect();
    Some(words.join(" ").to_ascii_lowercase())
}

/// `bundle`, and after it those that it lacks.
pub fn with(bundle: &[u8], certificates: &[Certificate]) -> Vec<u8> {
    [bundle, &missing_from(bundle, certificates)].concat()
}

/// What has to follow `bundle` for it to have them all.
pub fn missing_from(bundle: &[u8], certificates: &[Certificate]) -> Vec<u8> {
    let mut text = Vec::new();
    for pem in certificates.iter().map(Certificate::pem) {
        if memmem::find(bundle, &pem).is_none() && memmem::find(&text, &pem).is_none() {
            text.extend(pem);
        }
    }
    if !text.is_empty() && bundle.last().is_some_and(|last| *last != b'\n') {
        text.insert(0, b'\n');
    }
    text
}

pub fn without(bundle: &[u8], certificates: &[Certificate]) -> Vec<u8> {
    let mut text = bundle.to_vec();
    for pem in certificates.iter().map(Certificate::pem) {
        let places: Vec<_> = memmem::rfind_iter(&text, &pem).collect();
        for at in places {
            text.drain(at..at + pem.len());
        }
    }
    text
}
