//! The eBPF program that enforces device rules on cgroup v2.

use super::device_rule::{ALL_ACCESS, Rule};
use crate::bpf::Operand::{From, Value};
use crate::bpf::Operation::{And, Or, ShiftRight};
use crate::bpf::{Program, Test, Width};

/// A program in which the last rule that matches decides, for each kind of access.
pub(super) fn compile(rules: &[Rule]) -> Vec<u64> {
    // Registers: the request, its four fields, and the kinds of access denied so far.
    let (request, kind, access, major, minor, denied) = (1, 2, 3, 4, 5, 6);
    let mut program = Program::default();
    program.load(kind, Width::Word, request, 0);
    program.apply(kind, And, Value(0xffff));
    program.load(access, Width::Word, request, 0);
    program.apply(access, ShiftRight, Value(16));
    program.load(major, Width::Word, request, 4);
    program.load(minor, Width::Word, request, 8);
    program.set(denied, Value(ALL_ACCESS.into()));
    for rule in rules {
        let [next] = program.labels();
        let tests = [
            (kind, rule.kind.map(u32::from)),
            (major, rule.major),
            (minor, rule.minor),
        ];
        for (register, wanted) in tests {
            if let Some(wanted) = wanted {
                program.jump_if(register, Test::Unequal, Value(wanted.cast_signed()), next);
            }
        }
        if rule.allow {
            program.apply(denied, And, Value((ALL_ACCESS & !rule.access).into()))
        } else {
            program.apply(denied, Or, Value(rule.access.into()))
        }
        program.place(next);
    }
    let [refuse] = program.labels();
    program.jump_if(denied, Test::AnyBitOf, From(access), refuse);
    program.exit_with(1);
    program.place(refuse);
    program.exit_with(0);
    program.assemble()
}
