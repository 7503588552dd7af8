//! Supervisors and saved guests outlive an upgrade, so both protocols keep their bytes.
//!
//! Each line of a fixture is a type, a frame in hexadecimal, and what the frame means. A new variant
//! gets a new line. No frame ever changes.

use std::fmt::Debug;

use runtier_protocol::{Answer, Call, Hello, Message, Notice, Request, receive, send};
use serde::de::DeserializeOwned;

use super::control::{self, Order, Report, Verdict};
use crate::backend::proxy::Prompt;

const AGENT: &str = include_str!("../../../fixtures/agent-protocol-2.txt");
const SUPERVISOR: &str = include_str!("../../../fixtures/supervisor-protocol-1.txt");

fn samples<'a>(fixture: &'a str, kind: &str) -> Vec<(Vec<u8>, &'a str)> {
    let sample = |line: &'a str| {
        let (hex, meaning) = line.strip_prefix(kind)?.trim_start().split_once(' ')?;
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        Some(((0..hex.len()).step_by(2).map(byte).collect(), meaning))
    };
    fixture.lines().filter_map(sample).collect()
}

/// `Variants` is the enum that the messages of this kind carry.
fn assert_pinned<M: Message + Debug, Variants: DeserializeOwned>(fixture: &str, kind: &str) {
    let samples = samples(fixture, kind);
    for (frame, meaning) in &samples {
        let (message, mut sent) = (receive::<M>(&frame[..]).unwrap(), Vec::new());
        assert_eq!(format!("{message:?}"), *meaning);
        send(&mut sent, &message).unwrap();
        assert_eq!(sent, *frame, "{meaning}");
    }
    // The error for an unknown variant lists the known ones.
    let error = serde_json::from_str::<Variants>(r#""?""#).err().unwrap();
    let error = error.to_string();
    let variants: Vec<_> = error.split('`').skip(3).step_by(2).collect();
    assert!(variants.len() > 1, "{error}");
    for variant in variants {
        let names_it = |meaning: &str| meaning.split([' ', '(', ')']).any(|word| word == variant);
        let is_pinned = samples.iter().any(|(_, meaning)| names_it(meaning));
        assert!(is_pinned, "add a {kind} with {variant} to the fixture");
    }
}

fn assert_greeting(fixture: &str, hello: Hello) {
    let ours = [&hello.magic[..], &hello.version.to_le_bytes()].concat();
    assert_eq!(ours, samples(fixture, "Hello")[0].0);
}

#[test]
fn the_agents_protocol_keeps_its_bytes() {
    assert_greeting(AGENT, runtier_protocol::HELLO);
    assert_pinned::<Call, Request>(AGENT, "Call");
    assert_pinned::<Notice, Notice>(AGENT, "Notice");
    assert_pinned::<Notice, Answer>(AGENT, "Notice");
}

#[test]
fn the_supervisors_protocol_keeps_its_bytes() {
    assert_greeting(SUPERVISOR, control::HELLO);
    assert_pinned::<Order, Order>(SUPERVISOR, "Order");
    assert_pinned::<Verdict, Verdict>(SUPERVISOR, "Verdict");
    assert_pinned::<Report, Report>(SUPERVISOR, "Report");
    assert_pinned::<Prompt, Prompt>(SUPERVISOR, "Prompt");
}
