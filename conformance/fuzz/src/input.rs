//! Reads a fuzzer's bytes as choices. Past their end, every choice is the first.

#![expect(clippy::cast_possible_truncation, reason = "any low bits will do")]

pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn one_in(&mut self, count: u8) -> bool {
        self.byte() % count == count - 1
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let width = usize::BITS - (bound - 1).leading_zeros();
        self.unsigned(width.div_ceil(8)) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let count = self.below(most + 1).min(self.0.len());
        self.0.split_off(..count).expect("there are so many")
    }

    /// Any number, but mostly a small one or one at an edge.
    pub fn number(&mut self) -> u64 {
        match self.byte() {
            small @ ..0x70 => (small % 8).into(),
            0x70..0xa0 => self.unsigned(1),
            0xa0..0xb8 => self.unsigned(2),
            near @ 0xb8..0xe8 => (1 << self.below(64)) + u64::from(near % 3) - 1,
            near @ 0xe8..0xf8 => u64::MAX - u64::from(near - 0xe8),
            0xf8.. => self.unsigned(8),
        }
    }

    pub fn word(&mut self) -> u32 {
        self.number() as u32
    }

    pub fn half_word(&mut self) -> u16 {
        self.number() as u16
    }

    fn unsigned(&mut self, bytes: u32) -> u64 {
        (0..bytes).fold(0, |value, _| value << 8 | u64::from(self.byte()))
    }

    /// Makes one change to something well-formed.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        let at = self.below(bytes.len() + 1);
        let rest = &bytes[at..];
        let (old, new) = match self.below(8) {
            2 if !bytes.is_empty() => (1, vec![self.pick(bytes)]),
            0..3 => (1, vec![self.byte()]),
            3..5 => {
                let continued = rest.iter().take_while(|&&byte| byte >= 0x80);
                (continued.count() + 1, varint(self.number()))
            }
            5 => (4, self.word().to_le_bytes().into()),
            6 => (self.below(16), self.bytes(15).into()),
            _ if self.one_in(4) => (rest.len(), Vec::new()),
            _ => (0, rest[..self.below(64).min(rest.len())].into()),
        };
        bytes.splice(at..bytes.len().min(at + old), new);
    }

    /// Makes one change to a list of records, or within one of them.
    pub fn damage_records<Label: Clone>(&mut self, records: &mut Vec<(Label, Vec<u8>)>) {
        let [one, other] = [(); 2].map(|()| self.below(records.len()));
        match self.below(16) {
            ..13 => self.damage(&mut records[one].1),
            13 => records.swap(one, other),
            14 if records.len() > 1 => drop(records.remove(one)),
            _ => records.insert(other, records[one].clone()),
        }
    }
}

/// As postcard writes a number.
fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
