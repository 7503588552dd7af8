//! A shortened program gives the answers of the original.

use std::collections::BTreeSet;

use libc::BPF_RET;
use oci_spec::runtime::{Linux, Spec};

use super::assembler::encode;
use super::compile::by_libseccomp;
use super::shorten::*;
use crate::arch::{COMPAT, NATIVE};
use crate::spec::SpecExt;

fn run(program: &[u64], data: &[u32; 16]) -> u32 {
    let (mut next, mut value) = (0, 0);
    loop {
        let (code, [yes, no], operand) = decode(program[next]);
        let skip = |holds: bool| if holds { yes } else { no };
        next += 1;
        match code {
            BPF_RET => return operand,
            LOAD => value = data[operand as usize / 4],
            KEEP_BITS => value &= operand,
            JUMP => next += operand as usize,
            IF_EQUAL => next += skip(value == operand),
            IF_AT_LEAST => next += skip(value >= operand),
            IF_ABOVE => next += skip(value > operand),
            IF_ANY_BIT => next += skip(value & operand != 0),
            _ => panic!("unknown code {code}"),
        }
    }
}

#[test]
fn dockers_profile_keeps_its_answers_in_half_the_length() {
    let json = include_bytes!("../../../../conformance/fixtures/docker-28.json");
    let spec: Spec = crate::spec::parse(json).unwrap();
    let old = by_libseccomp(spec.linux_field(Linux::seccomp).unwrap()).unwrap();
    let new = shorten(old.clone());
    assert!(new.len() < old.len() / 2, "{} of {}", new.len(), old.len());

    let numbers = (0..600).flat_map(|low| [low, COMPAT.end + low, u32::MAX - low]);
    let near = |value: u32| [value.wrapping_sub(1), value, value.wrapping_add(1)];
    let arguments = [0, 8, 40, 0x2_0000, 0x2_0008, 0x1000_0000, u32::MAX];
    let arguments = BTreeSet::from_iter(arguments.into_iter().flat_map(near));
    for number in numbers {
        for architecture in [NATIVE.audit, COMPAT.audit, 0] {
            for (&low, high) in arguments.iter().flat_map(|low| [(low, 0), (low, 1)]) {
                let mut data = std::array::from_fn(|word| [low, high][word % 2]);
                (data[0], data[1]) = (number, architecture);
                assert_eq!(run(&new, &data), run(&old, &data), "{data:x?}");
            }
        }
    }
}

#[test]
fn random_programs_keep_their_answers() {
    let mut state = 1_u64;
    let mut below = move |limit: u32| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        u32::try_from(state >> 33).unwrap() % limit
    };
    let mut shortened = 0;
    for _ in 0..300 {
        let (length, values) = (2 + below(1500), 2 + below(400));
        let mut old = vec![encode(LOAD, 0, 0, 0)];
        for left in (1..length).rev() {
            let [yes, no] = [below(left.min(256)), below(left.min(256))];
            let [yes, no] = [yes, no].map(|it| u8::try_from(it).unwrap());
            let value = below(values).wrapping_sub(1);
            old.push(match below(60) {
                0 => encode(LOAD, 0, 0, 4 * below(16)),
                1 => encode(KEEP_BITS, 0, 0, value),
                2 => encode(JUMP, 0, 0, below(left)),
                3 => encode(IF_AT_LEAST, yes, no, value),
                4 => encode(IF_ABOVE, yes, no, value),
                5 => encode(IF_ANY_BIT, yes, no, value),
                6 => encode(BPF_RET, 0, 0, below(3)),
                7 => encode(IF_EQUAL, yes, no, value),
                8 | 9 => encode(IF_EQUAL, yes, 0, value),
                // As in a profile, most lead to the same verdict.
                _ => encode(IF_EQUAL, u8::try_from((left - 1) % 100).unwrap(), 0, value),
            });
            if left % 100 == 0 {
                *old.last_mut().unwrap() = encode(JUMP, 0, 0, left - 1);
            }
        }
        old.push(encode(BPF_RET, 0, 0, 3));
        let new = shorten(old.clone());
        shortened += usize::from(new != old);
        for _ in 0..500 {
            let data = std::array::from_fn(|_| below(values + 2).wrapping_sub(2));
            assert_eq!(run(&new, &data), run(&old, &data));
        }
    }
    assert!(shortened > 150, "{shortened}");
}

#[test]
fn distant_targets_are_reached() {
    let mut old = vec![encode(LOAD, 0, 0, 0)];
    for number in 0..600 {
        let verdict = encode(BPF_RET, 0, 0, number / 2);
        old.extend([encode(IF_EQUAL, 0, 1, number), verdict]);
    }
    old.push(encode(BPF_RET, 0, 0, u32::MAX));
    let new = shorten(old.clone());
    assert!(new.len() < old.len());
    for number in 0..700 {
        assert_eq!(run(&new, &[number; 16]), run(&old, &[number; 16]));
    }
}

#[test]
fn what_is_not_understood_stays() {
    let (allow, skip) = (encode(BPF_RET, 0, 0, 1), encode(JUMP, 0, 0, 0));
    for odd in [encode(libc::BPF_MISC, 0, 0, 0), encode(IF_EQUAL, 9, 0, 0)] {
        let old = vec![skip, skip, odd, allow];
        assert_eq!(shorten(old.clone()), old);
    }
}
