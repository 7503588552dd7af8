//! Fuzz targets. libFuzzer drives them through `main.rs`, and `cargo test` with seeded inputs.

mod allocations;
mod input;
mod scratch;
mod targets;

use input::Input;

pub use targets::TARGETS;

/// More than any message, record or buffer may take.
const MAX_ALLOCATION: usize = 4 << 20;

pub struct Target {
    pub name: &'static str,
    /// Panics if the product misbehaves. Returns whether the input got past the first checks.
    body: fn(&mut Input<'_>) -> bool,
    /// Well-formed inputs. A target that reads its input as a list of choices needs none.
    samples: fn() -> Vec<Vec<u8>>,
}

impl Target {
    pub fn run(&self, bytes: &[u8]) -> bool {
        let (got_far, largest) = allocations::largest_in(|| (self.body)(&mut Input::new(bytes)));
        assert!(largest <= MAX_ALLOCATION, "{largest} bytes were allocated");
        got_far
    }

    /// An endless series that is the same each time: the samples with damage, or else noise.
    pub fn seeded_inputs(&self) -> impl Iterator<Item = Vec<u8>> {
        let (samples, mut random) = ((self.samples)(), fastrand::Rng::with_seed(1));
        samples
            .clone()
            .into_iter()
            .chain(std::iter::repeat_with(move || {
                let mut noise = vec![0; random.usize(..600)];
                random.fill(&mut noise);
                let Some(mut sample) = random.choice(&samples).cloned() else {
                    return noise;
                };
                let noise = &mut Input::new(&noise);
                (0..random.u8(..4).max(1)).for_each(|_| noise.damage(&mut sample));
                sample
            }))
    }
}
