use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::FileExt;

use super::*;
use crate::Error;
use crate::rig::{file_with, reader_of};

pub fn refusal<T>(result: Result<T, Error>) -> ImageError {
    match result.err() {
        Some(Error::Image(cause)) => cause,
        other => panic!("not a refusal: {other:?}"),
    }
}

fn sample() -> File {
    file_with(|out| {
        out.put("first", &(7u32, "seven"))?;
        out.write_all(b"the rest")
    })
}

#[test]
fn records_and_then_plain_bytes_come_back() {
    let mut input = Reader::open(sample()).unwrap();
    let first: (u32, String) = input.get("first").unwrap();
    assert_eq!(first, (7, "seven".into()));
    let mut rest = String::new();
    input.read_to_string(&mut rest).unwrap();
    assert_eq!(rest, "the rest");
}

#[test]
fn a_file_cut_anywhere_is_truncated() {
    for length in 0..sample().metadata().unwrap().len() {
        let file = sample();
        file.set_len(length).unwrap();
        assert!(matches!(refusal(Reader::open(file)), ImageError::Truncated));
    }
}

#[test]
fn a_change_to_any_byte_is_refused_by_its_name() {
    for offset in 0..=sample().metadata().unwrap().len() {
        let (file, mut byte) = (sample(), [0]);
        file.read_at(&mut byte, offset).unwrap();
        file.write_at(&[byte[0] ^ 0x40], offset).unwrap();
        let cause = refusal(Reader::open(file));
        let is_right = match offset {
            0..8 => matches!(cause, ImageError::NotAnImage),
            8..12 => matches!(cause, ImageError::Newer(_)),
            16..24 => matches!(cause, ImageError::Truncated),
            _ => matches!(cause, ImageError::Damaged(_)),
        };
        assert!(is_right, "at {offset}: {cause}");
    }
}

#[test]
fn a_bad_record_with_a_good_checksum_is_refused() {
    let cases: [(&[u8], &str); 5] = [
        (b"lisp\x01\0\0\0\0", "is missing"),
        (b"list\xff\xff\xff\xff", "is too large"),
        (b"list\x09\0\0\0\0", "is short"),
        (b"list\x02\0\0\0\0\0", "is malformed"),
        (b"list\x06\0\0\0\xff\xff\xff\xff\xff\x7f", "is malformed"),
    ];
    for (bytes, how) in cases {
        let mut input = reader_of(|out| out.write_all(bytes));
        let cause = refusal(input.get::<Vec<u64>>("list")).to_string();
        assert!(cause.ends_with(how), "{cause}");
    }
}
