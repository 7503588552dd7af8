//! Overwriting secrets in a stream of bytes. The length stays, so that offsets and sizes stay true.

use std::cell::RefCell;
use std::rc::Rc;

use memchr::memmem::Finder;

const FILLER: u8 = b'*';
/// Of keys and their encodings, whatever the secret.
const KEY_PUNCTUATION: &[u8] = b"-_.~+/=%\\";

/// What to look for. It has no `Debug`, so that no message can show it.
#[derive(Clone, Default)]
pub struct Mask(Rc<RefCell<Forms>>);

struct Forms {
    finders: Vec<Finder<'static>>,
    longest: usize,
    /// By byte.
    may_be_part: [bool; 256],
}

impl Default for Forms {
    fn default() -> Self {
        let is_usual = |byte: u8| byte.is_ascii_alphanumeric() || KEY_PUNCTUATION.contains(&byte);
        Self {
            finders: Vec::new(),
            longest: 0,
            may_be_part: std::array::from_fn(|index| index.try_into().is_ok_and(is_usual)),
        }
    }
}

impl Mask {
    /// Also for the streams that are under way.
    pub fn add(&self, form: &[u8]) {
        let mut forms = self.0.borrow_mut();
        if forms.finders.iter().all(|known| known.needle() != form) {
            forms.finders.push(Finder::new(form).into_owned());
            forms.longest = forms.longest.max(form.len());
            for byte in form {
                forms.may_be_part[usize::from(*byte)] = true;
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().finders.is_empty()
    }

    /// For a text that is whole.
    pub fn apply(&self, text: &[u8]) -> Vec<u8> {
        let mut masker = Masker::new(self.clone());
        masker.held.extend(text);
        masker.finish()
    }
}

/// Masks one stream. It holds back the end of what it has, which may be the start of a secret.
pub struct Masker {
    mask: Mask,
    held: Vec<u8>,
    /// How many of them end a secret that began before.
    covered: usize,
}

impl Masker {
    pub fn new(mask: Mask) -> Self {
        Self {
            mask,
            held: Vec::new(),
            covered: 0,
        }
    }

    pub fn held(&self) -> usize {
        self.held.len()
    }

    /// What may pass now. It holds back any unfinished word: if only a secret's start were held, a
    /// workload could test guesses byte by byte on a server that repeats them.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend(bytes);
        let forms = self.mask.0.borrow();
        let tail = self.held.iter().rev().take(forms.longest.saturating_sub(1));
        let word = tail
            .take_while(|it| forms.may_be_part[usize::from(**it)])
            .count();
        drop(forms);
        self.release_all_but(word)
    }

    /// For a server that has paused within a word: only what does start a secret stays.
    pub fn hurry(&mut self) -> Vec<u8> {
        let starts_secret = |at: &usize| {
            let (forms, tail) = (self.mask.0.borrow(), &self.held[*at..]);
            (forms.finders.iter().map(Finder::needle))
                .any(|form| form.len() > tail.len() && form.starts_with(tail))
        };
        let start = (0..self.held.len()).find(starts_secret);
        self.release_all_but(start.map_or(0, |at| self.held.len() - at))
    }

    pub fn finish(&mut self) -> Vec<u8> {
        self.release_all_but(0)
    }

    fn release_all_but(&mut self, kept: usize) -> Vec<u8> {
        let end = self.held.len() - kept;
        let mut found = Vec::new();
        for form in &self.mask.0.borrow().finders {
            let starts = form.find_iter(&self.held).filter(|at| *at < end);
            found.extend(starts.map(|at| (at, at + form.needle().len())));
        }
        let tail = self.held.split_off(end);
        let mut released = std::mem::replace(&mut self.held, tail);
        found.push((0, std::mem::take(&mut self.covered)));
        for (from, to) in found {
            released[from..to.min(end)].fill(FILLER);
            self.covered = self.covered.max(to.saturating_sub(end));
        }
        released
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, Engine};

    use super::*;
    use crate::forms;

    const SECRET: &str = "sk/0123+456789=";

    fn masker() -> Masker {
        let mask = Mask::default();
        forms::of(SECRET).iter().for_each(|form| mask.add(form));
        Masker::new(mask)
    }

    #[test]
    fn it_does_not_matter_where_a_stream_is_cut_or_pauses() {
        let text = format!("a{SECRET}{SECRET} sk/01 sk%2F0123%2B456789%3D sk\\/0123+456789=");
        let expected = format!(
            "a{} sk/01 {} {}",
            "*".repeat(30),
            "*".repeat(21),
            "*".repeat(16)
        );
        for (size, pauses) in (1..text.len()).flat_map(|size| [(size, true), (size, false)]) {
            let (mut masker, mut output) = (masker(), Vec::new());
            for piece in text.as_bytes().chunks(size) {
                output.extend(masker.push(piece));
                output.extend(if pauses { masker.hurry() } else { Vec::new() });
            }
            output.extend(masker.finish());
            assert_eq!(String::from_utf8(output).unwrap(), expected);
        }
    }

    #[test]
    fn a_line_passes_at_once_and_a_right_guess_is_held_like_a_wrong_one() {
        assert_eq!(masker().push(b"data: 1\n\n"), b"data: 1\n\n");
        assert_eq!(masker().push(b"is sk/01"), b"is ");
        assert_eq!(masker().push(b"is sk/99"), b"is ");
    }

    #[test]
    fn base64_is_masked_at_every_offset() {
        for user in ["", "a", "ab", "abc"] {
            let login = BASE64_STANDARD.encode(format!("{user}:{SECRET}!"));
            let masked = masker().mask.apply(login.as_bytes());
            assert!(masked.split(|it| *it == FILLER).count() > 19, "{user}");
        }
    }
}
