//! Pieces of classic BPF for seccomp, with no jump offsets to count by hand.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JA, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};

pub type Program = Vec<u64>;

#[derive(Clone, Copy)]
pub enum Test {
    Below(u32),
    Equals(u32),
    Exceeds(u32),
    HasBits(u32),
}

pub(super) fn encode(code: u32, if_true: u8, if_false: u8, operand: u32) -> u64 {
    let jumps = u64::from(if_true) << 16 | u64::from(if_false) << 24;
    u64::from(code) | jumps | u64::from(operand) << 32
}

fn instruction(code: u32, if_true: u8, if_false: u8, operand: u32) -> Program {
    vec![encode(code, if_true, if_false, operand)]
}

fn load(offset: u32) -> Program {
    instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0, offset)
}

pub fn load_number() -> Program {
    load(0)
}

pub fn load_architecture() -> Program {
    load(4)
}

/// Only the lower half. The kernel ignores the upper half of an `int`, so a filter that compared it
/// could be led astray by any garbage there (CVE-2019-10063).
pub fn load_argument(index: u32) -> Program {
    load(16 + 8 * index)
}

pub fn keep_bits(mask: u32) -> Program {
    instruction(BPF_ALU | BPF_AND, 0, 0, mask)
}

pub fn allow() -> Program {
    instruction(BPF_RET, 0, 0, libc::SECCOMP_RET_ALLOW)
}

pub fn fail(errno: i32) -> Program {
    let action = libc::SECCOMP_RET_ERRNO | errno.unsigned_abs();
    instruction(BPF_RET, 0, 0, action)
}

/// Runs `then` if the loaded value passes the test, and skips it otherwise.
pub fn when(test: Test, then: Program) -> Program {
    // A conditional jump reaches only 255 instructions, so it merely steps over an unconditional one.
    let check = match test {
        Test::Below(value) => instruction(BPF_JMP | libc::BPF_JGE, 0, 1, value),
        Test::Equals(value) => instruction(BPF_JMP | BPF_JEQ, 1, 0, value),
        Test::Exceeds(value) => instruction(BPF_JMP | libc::BPF_JGT, 1, 0, value),
        Test::HasBits(mask) => instruction(BPF_JMP | libc::BPF_JSET, 1, 0, mask),
    };
    let length = u32::try_from(then.len()).expect("a filter is short");
    [check, instruction(BPF_JMP | BPF_JA, 0, 0, length), then].concat()
}

/// Fails with `errno` unless the loaded value is one of `allowed`.
pub fn require_one_of(allowed: &[i32], errno: i32) -> Program {
    let mut program = fail(errno);
    for value in allowed {
        let rest = u8::try_from(program.len()).expect("the list is short");
        let test = instruction(BPF_JMP | BPF_JEQ, rest, 0, value.unsigned_abs());
        program = [test, program].concat();
    }
    program
}
