//! The eBPF program that enforces device rules on cgroup v2.

use super::device_rule::{ALL_ACCESS, Rule};
use crate::bpf::Operand::Value;
use crate::bpf::Operation::And;
use crate::bpf::{Program, Test, Width};

/// A program in which the last rule that matches decides, for each kind of access.
///
/// The verifier follows a rule once for each thing that it may know on the way there. So a decision
/// ends the program, and each test loads its field anew, which leaves nothing to know.
pub(super) fn compile(rules: &[Rule]) -> Vec<u64> {
    // Registers: the request, one of its fields, and the kinds of access that are yet to be allowed.
    let (request, field, wanted) = (1, 2, 3);
    let mut program = Program::default();
    program.load(wanted, Width::Half, request, 2);
    let is_repeated = |index: usize| rules[index + 1..].contains(&rules[index]);
    let kept = (0..rules.len()).filter(|&index| !is_repeated(index));
    // What nothing allows is denied anyway.
    let kept = kept
        .map(|index| rules[index])
        .skip_while(|rule| !rule.allow);
    for rule in Vec::from_iter(kept).into_iter().rev() {
        let [decided, next] = program.labels();
        let tests = [
            (Width::Word, 8, rule.minor),
            (Width::Word, 4, rule.major),
            (Width::Half, 0, rule.kind.map(u32::from)),
        ];
        for (width, offset, value) in tests {
            if let Some(value) = value {
                program.load(field, width, request, offset);
                program.jump_if(field, Test::Unequal, Value(value.cast_signed()), next);
            }
        }
        if rule.allow {
            program.apply(wanted, And, Value((ALL_ACCESS & !rule.access).into()));
            program.jump_if(wanted, Test::Unequal, Value(0), next);
        } else {
            program.jump_if(wanted, Test::AnyBitOf, Value(rule.access.into()), decided);
            program.jump(next);
        }
        program.place(decided);
        program.exit_with(rule.allow.into());
        program.place(next);
    }
    // A request may be for no access at all.
    let [refuse] = program.labels();
    program.jump_if(wanted, Test::Unequal, Value(0), refuse);
    program.exit_with(1);
    program.place(refuse);
    program.exit_with(0);
    program.assemble()
}
