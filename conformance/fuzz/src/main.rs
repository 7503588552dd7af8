//! Runs the target that `FUZZ_TARGET` names under libFuzzer. `./run` builds and starts it.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs, panic};

use runtier_fuzz::{TARGETS, Target};

const FIRST_INPUTS: usize = 100;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    let found = TARGETS.iter().find(|target| target.name == name);
    found.expect("FUZZ_TARGET names a target")
});

fn prepare() {
    // libFuzzer's hook aborts at once, and a thread in a scratch root could not save the input.
    drop(panic::take_hook());
    let corpus = env::var("FUZZ_CORPUS").expect("FUZZ_CORPUS is set");
    for (index, input) in TARGET.seeded_inputs().take(FIRST_INPUTS).enumerate() {
        fs::write(format!("{corpus}/seed-{index}"), input).expect("write to the corpus");
    }
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| {
    TARGET.run(bytes);
});
