//! The eBPF program that enforces device rules on cgroup v2.

use super::devices::{ALL_ACCESS, Rule};

/// A program in which the last rule that matches decides, for each kind of access.
pub(super) fn compile(rules: &[Rule]) -> Vec<u64> {
    const LOAD_WORD: u8 = 0x61;
    const MOVE: u8 = 0xb7;
    const AND: u8 = 0x57;
    const OR: u8 = 0x47;
    const SHIFT_RIGHT: u8 = 0x77;
    const AND_REGISTER: u8 = 0x5f;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const EXIT: u8 = 0x95;
    // Registers: the verdict, the request, its four fields, and the kinds of access denied so far.
    let (verdict, request, kind, access, major, minor, denied) = (0, 1, 2, 3, 4, 5, 6);
    let op = |code: u8, target: u8, source: u8, offset: usize, operand: u32| {
        u64::from(code)
            | u64::from(source << 4 | target) << 8
            | (offset as u64) << 16
            | u64::from(operand) << 32
    };
    let mut program = vec![
        op(LOAD_WORD, kind, request, 0, 0),
        op(AND, kind, 0, 0, 0xffff),
        op(LOAD_WORD, access, request, 0, 0),
        op(SHIFT_RIGHT, access, 0, 0, 16),
        op(LOAD_WORD, major, request, 4, 0),
        op(LOAD_WORD, minor, request, 8, 0),
        op(MOVE, denied, 0, 0, ALL_ACCESS.into()),
    ];
    for rule in rules {
        let tests = [
            (kind, rule.kind.map(u32::from)),
            (major, rule.major),
            (minor, rule.minor),
        ];
        let tests: Vec<(u8, u32)> = tests
            .into_iter()
            .filter_map(|(register, value)| Some((register, value?)))
            .collect();
        for (index, (register, value)) in tests.iter().enumerate() {
            program.push(op(
                SKIP_UNLESS_EQUAL,
                *register,
                0,
                tests.len() - index,
                *value,
            ));
        }
        program.push(match rule.allow {
            true => op(AND, denied, 0, 0, (ALL_ACCESS & !rule.access).into()),
            false => op(OR, denied, 0, 0, rule.access.into()),
        });
    }
    program.extend([
        op(MOVE, verdict, 0, 0, 0),
        op(AND_REGISTER, denied, access, 0, 0),
        op(SKIP_UNLESS_EQUAL, denied, 0, 1, 0),
        op(MOVE, verdict, 0, 0, 1),
        op(EXIT, 0, 0, 0, 0),
    ]);
    program
}
