//! Rewrites a classic BPF program so that it gives the same answers with fewer instructions.
//!
//! libseccomp compares a call with each of a profile's numbers in turn, and the kernel's time to
//! load a filter goes by its length. Most allowed calls are neighbours, so a search among ranges
//! takes a third of the instructions.

use std::collections::{BTreeMap, HashMap};

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET};
use libc::{BPF_LD, BPF_RET};

use super::assembler::{Program, encode};

pub(super) const LOAD: u32 = BPF_LD | BPF_ABS;
pub(super) const KEEP_BITS: u32 = BPF_ALU | BPF_AND;
pub(super) const JUMP: u32 = BPF_JMP | BPF_JA;
pub(super) const IF_EQUAL: u32 = BPF_JMP | BPF_JEQ;
pub(super) const IF_AT_LEAST: u32 = BPF_JMP | BPF_JGE;
pub(super) const IF_ABOVE: u32 = BPF_JMP | BPF_JGT;
pub(super) const IF_ANY_BIT: u32 = BPF_JMP | BPF_JSET;
/// Of a conditional jump, less room for a stepping stone to its other target.
const REACH: usize = 254;

/// A program with an unknown instruction, or with a jump past its end, stays as it is.
pub fn shorten(program: Program) -> Program {
    let mut writer = Writer {
        old: &program,
        reversed: Vec::new(),
        written: HashMap::new(),
    };
    let entry = writer.resolve(0).and_then(|entry| writer.write(entry));
    // What is written last runs first.
    let entry = entry.and_then(|at| writer.bring_within(0, at));
    let mut new = writer.reversed;
    new.reverse();
    if entry.is_some() && new.len() < program.len() {
        new
    } else {
        program
    }
}

/// The code, both jumps and the operand.
pub(super) fn decode(instruction: u64) -> (u32, [usize; 2], u32) {
    let [low, high, yes, no, operand @ ..] = instruction.to_le_bytes();
    let code = u16::from_le_bytes([low, high]).into();
    (code, [yes.into(), no.into()], u32::from_le_bytes(operand))
}

/// Where the old program goes on. Equal verdicts are one place.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    Verdict(u32),
    Instruction(usize),
}

/// It writes from the end, so that each jump's target is known. A position counts from there too.
struct Writer<'a> {
    old: &'a [u64],
    reversed: Vec<u64>,
    written: HashMap<Target, usize>,
}

impl Writer<'_> {
    fn resolve(&self, mut index: usize) -> Option<Target> {
        loop {
            match decode(*self.old.get(index)?) {
                (JUMP, _, distance) => index += 1 + distance as usize,
                (BPF_RET, _, verdict) => return Some(Target::Verdict(verdict)),
                _ => return Some(Target::Instruction(index)),
            }
        }
    }

    fn write(&mut self, target: Target) -> Option<usize> {
        let known = self.written.get(&target).copied();
        let position = match (target, known) {
            // Another copy is as short as a jump to a distant one.
            (Target::Verdict(_), Some(at)) if self.distance(at) < REACH => at,
            (Target::Verdict(verdict), _) => self.push(BPF_RET, [0, 0], verdict)?,
            (Target::Instruction(_), Some(at)) => at,
            (Target::Instruction(index), None) => self.translate(index)?,
        };
        self.written.insert(target, position);
        Some(position)
    }

    fn translate(&mut self, index: usize) -> Option<usize> {
        match decode(self.old[index]) {
            (code @ (LOAD | KEEP_BITS), _, operand) => {
                let next = self.write(self.resolve(index + 1)?)?;
                self.bring_within(0, next)?;
                self.push(code, [0, 0], operand)
            }
            (IF_EQUAL, ..) => self.compare(index),
            (code @ (IF_AT_LEAST | IF_ABOVE | IF_ANY_BIT), [yes, no], operand) => {
                let no = self.write(self.resolve(index + 1 + no)?)?;
                let yes = self.write(self.resolve(index + 1 + yes)?)?;
                self.branch(code, operand, yes, no)
            }
            _ => None,
        }
    }

    /// For a run of tests for equality, of which each follows the failure of the last.
    fn compare(&mut self, first: usize) -> Option<usize> {
        let (mut cases, mut otherwise) = (BTreeMap::new(), Target::Instruction(first));
        while let Target::Instruction(index) = otherwise
            && let (IF_EQUAL, [yes, no], value) = decode(self.old[index])
        {
            cases.entry(value).or_insert(self.resolve(index + 1 + yes)?);
            otherwise = self.resolve(index + 1 + no)?;
        }
        let mut starts = BTreeMap::from([(0, otherwise)]);
        for (&value, &target) in &cases {
            starts.insert(value, target);
            starts.extend(value.checked_add(1).map(|next| (next, otherwise)));
        }
        let mut ranges = Vec::from_iter(starts);
        ranges.dedup_by_key(|range| range.1);
        if ranges.len() <= cases.len() {
            return self.search(&ranges);
        }
        let mut no = self.write(otherwise)?;
        for (value, target) in cases {
            let yes = self.write(target)?;
            no = self.branch(IF_EQUAL, value, yes, no)?;
        }
        Some(no)
    }

    /// Each range has its first value, and lasts until the next one's.
    fn search(&mut self, ranges: &[(u32, Target)]) -> Option<usize> {
        if let [(_, only)] = ranges {
            return self.write(*only);
        }
        let (lower, upper) = ranges.split_at(ranges.len() / 2);
        let (yes, no) = (self.search(upper)?, self.search(lower)?);
        self.branch(IF_AT_LEAST, upper[0].0, yes, no)
    }

    fn branch(&mut self, code: u32, operand: u32, yes: usize, no: usize) -> Option<usize> {
        let targets = [
            self.bring_within(REACH, yes)?,
            self.bring_within(REACH, no)?,
        ];
        self.push(code, targets.map(|at| self.distance(at)), operand)
    }

    /// A position that leads to `at`, and to which the next instruction has no further than `reach`.
    fn bring_within(&mut self, reach: usize, at: usize) -> Option<usize> {
        match self.distance(at) {
            near if near <= reach => Some(at),
            far => self.push(JUMP, [0, 0], far.try_into().ok()?),
        }
    }

    /// How many instructions the next one would skip.
    fn distance(&self, to: usize) -> usize {
        self.reversed.len() - 1 - to
    }

    fn push(&mut self, code: u32, [yes, no]: [usize; 2], operand: u32) -> Option<usize> {
        let (yes, no) = (yes.try_into().ok()?, no.try_into().ok()?);
        self.reversed.push(encode(code, yes, no, operand));
        // Runs that share their ends are written once for each, which could go on for long.
        (self.reversed.len() <= self.old.len()).then(|| self.reversed.len() - 1)
    }
}
