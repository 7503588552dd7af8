//! Random choices that a seed repeats.

pub struct Dice(u64);

impl Dice {
    /// Each `stream` has a sequence of its own. `RUNTIER_SEED` changes them all.
    pub fn new(stream: u64) -> Self {
        Self(Self::seed() ^ (stream << 32))
    }

    pub fn seed() -> u64 {
        let given = std::env::var("RUNTIER_SEED");
        given.map_or(1, |seed| seed.parse().expect("RUNTIER_SEED is a number"))
    }

    /// SplitMix64.
    pub fn below(&mut self, bound: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        u32::try_from((mixed ^ (mixed >> 31)) % u64::from(bound)).unwrap()
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.below(count) == 0
    }

    pub fn index<T>(&mut self, items: &[T]) -> usize {
        self.below(items.len().try_into().unwrap()) as usize
    }
}
