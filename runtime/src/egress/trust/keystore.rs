//! Java's `cacerts`. We write JKS, which every Java reads, whatever type it expects.

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use super::certificate::Certificate;

const MAGIC_AND_VERSION: &[u8] = b"\xfe\xed\xfe\xed\0\0\0\x02";
const TRUSTED_CERTIFICATE: [u8; 4] = [0, 0, 0, 2];
/// The format's digest begins with the password in UTF-16, here the usual one, and a fixed phrase.
const DIGEST_PREFIX: &[u8] = b"\0c\0h\0a\0n\0g\0e\0i\0tMighty Aphrodite";

struct Entry {
    alias: Vec<u8>,
    certificate: Certificate,
}

/// `None` if `store` is not one that we can read.
pub fn with(store: &[u8], ours: &[Certificate]) -> Option<Vec<u8>> {
    let mut entries = entries_of_jks(store).or_else(|| entries_in_the_clear(store))?;
    for certificate in ours {
        if entries.iter().all(|it| it.certificate != *certificate) {
            entries.push(Entry::of(certificate.clone()));
        }
    }
    Some(jks(&entries))
}

pub fn without(store: &[u8], ours: &[Certificate]) -> Option<Vec<u8>> {
    let mut entries = entries_of_jks(store)?;
    entries.retain(|entry| !ours.contains(&entry.certificate));
    Some(jks(&entries))
}

impl Entry {
    fn of(certificate: Certificate) -> Self {
        let alias = runtier_audit::sha256(&certificate.0)[..16].into();
        Self { alias, certificate }
    }
}

fn entries_of_jks(store: &[u8]) -> Option<Vec<Entry>> {
    let mut rest = store.strip_prefix(MAGIC_AND_VERSION)?;
    let count = number(&mut rest, 4)?;
    let entry = |_| {
        rest = rest.strip_prefix(&TRUSTED_CERTIFICATE)?;
        let alias = counted(&mut rest, 2)?;
        let (_time, _kind) = (number(&mut rest, 8)?, counted(&mut rest, 2)?);
        let certificate = Certificate(counted(&mut rest, 4)?);
        Some(Entry { alias, certificate })
    };
    (0..count).map(entry).collect()
}

/// Since Java 18 the file is PKCS #12 without a password, where each certificate stands as it is.
fn entries_in_the_clear(store: &[u8]) -> Option<Vec<Entry>> {
    // The object identifier of an X.509 certificate in a bag, then two headers with long lengths.
    let marker = b"\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01\xa0\x82";
    let entry = |at: usize| {
        let mut rest = store
            .get(at + marker.len() + 2..)?
            .strip_prefix(b"\x04\x82")?;
        Some(Entry::of(Certificate(counted(&mut rest, 2)?)))
    };
    let entries: Vec<_> = (memchr::memmem::find_iter(store, marker).take(4096))
        .filter_map(entry)
        .collect();
    let is_sane = entries
        .iter()
        .map(|it| it.certificate.0.len())
        .sum::<usize>()
        <= store.len();
    (is_sane && !entries.is_empty()).then_some(entries)
}

fn jks(entries: &[Entry]) -> Vec<u8> {
    let length = |value: usize, width: usize| value.to_be_bytes()[8 - width..].to_vec();
    let mut store = [MAGIC_AND_VERSION, &length(entries.len(), 4)].concat();
    for Entry { alias, certificate } in entries {
        store.extend(TRUSTED_CERTIFICATE);
        store.extend([&length(alias.len(), 2), alias, &[0; 8][..], b"\0\x05X.509"].concat());
        store.extend([&length(certificate.0.len(), 4)[..], &certificate.0].concat());
    }
    let sum = digest(&SHA1_FOR_LEGACY_USE_ONLY, &[DIGEST_PREFIX, &store].concat());
    [&store, sum.as_ref()].concat()
}

fn number(bytes: &mut &[u8], width: usize) -> Option<usize> {
    let digits = bytes.split_off(..width)?.iter();
    Some(digits.fold(0, |sum, byte| sum << 8 | usize::from(*byte)))
}

fn counted(bytes: &mut &[u8], width: usize) -> Option<Vec<u8>> {
    let length = number(bytes, width)?;
    bytes.split_off(..length).map(Vec::from)
}
