//! Which executed programs get a record of their own, and which are only counted.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use tokio::time::Instant;

use super::allowance::{Allowance, DAY, IN_A_DAY};
use super::quota::{Kind, Verdict};

/// A record counts once more for each of these, so that long arguments fill no disk.
const UNIT_BYTES: usize = 512;

/// An executed program, as the quota tells one from another.
pub struct Run {
    /// Of the path, and of that with the arguments and the user.
    subjects: [u64; 2],
    weight: u32,
}

pub struct Programs {
    /// Keyed, so that a workload cannot make a new subject look like an old one.
    hasher: RandomState,
    seen: HashSet<u64>,
    day: Instant,
    /// By [`Run::subjects`].
    firsts: [u32; 2],
    repeats: Allowance,
}

impl Programs {
    pub fn new(now: Instant) -> Self {
        Self {
            hasher: RandomState::new(),
            seen: HashSet::new(),
            day: now,
            firsts: [0; 2],
            repeats: Allowance::new(now),
        }
    }

    pub fn describe(&self, path: &str, args: &[String], uid: u32) -> Run {
        // As long as the log can make it.
        let escaped = |it: char| {
            if matches!(it, ' '..='~') {
                1
            } else {
                6 * it.len_utf16()
            }
        };
        let texts = args.iter().map(String::as_str).chain([path]);
        let bytes: usize = texts
            .map(|it| 3 + it.chars().map(escaped).sum::<usize>())
            .sum();
        let hasher = &self.hasher;
        Run {
            subjects: [hasher.hash_one(path), hasher.hash_one((path, args, uid))],
            weight: u32::try_from(1 + bytes / UNIT_BYTES).expect("a report is short"),
        }
    }

    pub fn is_new(&self, run: &Run) -> bool {
        !self.seen.contains(&run.subjects[0])
    }

    pub fn judge(&mut self, run: &Run, now: Instant) -> Verdict {
        if now >= self.day + DAY {
            (self.day, self.firsts) = (now, [0; 2]);
            self.seen.clear();
        }
        match self.first_of(run) {
            Some(family) if self.firsts[family] < IN_A_DAY => Verdict::Write,
            Some(0) => Verdict::Refuse,
            _ if (0..run.weight).all(|_| self.repeats.grants(now)) => Verdict::Write,
            _ => Verdict::Count(Kind::Process),
        }
    }

    /// Its record has been written.
    pub fn note(&mut self, run: &Run) {
        if let Some(family) = self.first_of(run).filter(|it| self.firsts[*it] < IN_A_DAY) {
            self.firsts[family] += run.weight;
            self.seen.extend(run.subjects);
        }
    }

    fn first_of(&self, run: &Run) -> Option<usize> {
        run.subjects.iter().position(|it| !self.seen.contains(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(
        programs: &mut Programs,
        path: impl ToString,
        arg: impl ToString,
        now: Instant,
    ) -> Verdict {
        let run = programs.describe(&path.to_string(), &[arg.to_string()], 0);
        let verdict = programs.judge(&run, now);
        if verdict == Verdict::Write {
            programs.note(&run);
        }
        verdict
    }

    #[test]
    fn a_flood_of_arguments_is_counted_and_hides_no_new_program() {
        let now = Instant::now();
        let programs = &mut Programs::new(now);
        let written = (0..200_000).filter(|it| run(programs, "sh", it, now) == Verdict::Write);
        assert_eq!(written.count(), 1 + 100_000 + 2000);
        assert_eq!(run(programs, "curl", 0, now), Verdict::Write);
    }

    #[test]
    fn a_new_program_is_written_or_waits_but_is_never_only_counted() {
        let now = Instant::now();
        let programs = &mut Programs::new(now);
        assert!((0..IN_A_DAY).all(|it| run(programs, it, "", now) == Verdict::Write));
        assert_eq!(run(programs, "new", "", now), Verdict::Refuse);
        assert_eq!(run(programs, "new", "", now + DAY), Verdict::Write);
    }

    #[test]
    fn long_arguments_use_up_the_day_sooner() {
        let now = Instant::now();
        let (programs, filler) = (&mut Programs::new(now), "\u{1}".repeat(1000));
        let mut write = |it| run(programs, "sh", format!("{it}{filler}"), now) == Verdict::Write;
        assert!((0..10_000).filter(|it| write(*it)).count() < 9000);
    }
}
