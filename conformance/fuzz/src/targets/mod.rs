//! The targets. To add one, write a file with `run` and `samples`, and name it here.

use crate::Target;

/// Lists the targets, and makes each a property test with so many seeded inputs.
macro_rules! targets {
    ($($name:ident: $rounds:literal),+ $(,)?) => {
        pub const TARGETS: &[Target] = &[$(Target {
            name: stringify!($name),
            body: $name::run,
            samples: $name::samples,
        }),+];

        $(#[test]
        fn $name() {
            holds_for_seeded_inputs(stringify!($name), $rounds);
        })+
    };
}

mod files;
mod gateway;
mod loopback;
mod messages;
mod policy;
mod requests;
mod snapshot;
mod virtqueue;
mod vsock;

targets! {
    files: 150,
    gateway: 5000,
    loopback: 20_000,
    messages: 5000,
    policy: 1000,
    requests: 20_000,
    snapshot: 150,
    virtqueue: 1000,
    vsock: 150,
}

#[cfg(test)]
fn holds_for_seeded_inputs(name: &str, rounds: usize) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let inputs = target.seeded_inputs().take(rounds);
    let got_far = inputs.filter(|input| target.run(input)).count();
    assert!(got_far >= rounds / 50, "only {got_far} inputs got anywhere");
}
