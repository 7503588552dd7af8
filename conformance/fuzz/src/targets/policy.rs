//! A policy's file. A mistake names a line that is there, and what is accepted opens no more than it says.

use std::net::SocketAddr;

use runtier_policy::{Name, Policy};

use crate::Input;

const SAMPLE: &str = include_str!("../../../../runtime/policy/fixtures/policy-1.toml");
const NAMES: [&str; 3] = [
    "api.example.com",
    "a.packages.example.org",
    "unlisted.invalid",
];
const INTERNAL: [&str; 3] = ["127.0.0.1:443", "10.1.2.3:443", "[::1]:443"];

pub fn run(input: &mut Input<'_>) -> bool {
    let bytes = input.rest();
    let policy = match Policy::parse(bytes) {
        Ok(policy) => policy,
        Err(mistake) => {
            let lines = bytes.split(|&byte| byte == b'\n').count();
            assert!((1..=lines).contains(&mistake.line), "{mistake}");
            assert!(!mistake.reason.is_empty());
            return false;
        }
    };
    for (first, last, ports) in policy.ranges() {
        assert!(first <= last && first.is_ipv4() == last.is_ipv4());
        assert!((1..=ports.last).contains(&ports.first));
        assert!(
            policy.lists((first, ports.first).into()) && policy.lists((last, ports.last).into())
        );
    }
    for name in NAMES.map(|name| Name::parse(name).unwrap()) {
        for to in INTERNAL.map(|text| text.parse::<SocketAddr>().unwrap()) {
            let mut ranges = policy.ranges();
            let is_listed = ranges.any(|(first, last, ports)| {
                (first..=last).contains(&to.ip()) && ports.contains(to.port())
            });
            assert_eq!(policy.lists(to), is_listed);
            assert!(is_listed || !policy.allows_by_name(&name, to));
        }
    }
    for secret in &policy.secrets {
        assert!(secret.file.is_absolute());
        assert!(!secret.env.is_empty() && !secret.env.contains(['=', '\0']));
    }
    true
}

pub fn samples() -> Vec<Vec<u8>> {
    let from_windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let short = "version = 1\negress.allow = ['*:*', '0.0.0.0/0:1-2', '[::/0]:443']\n";
    vec![SAMPLE.into(), from_windows.into(), short.into()]
}
