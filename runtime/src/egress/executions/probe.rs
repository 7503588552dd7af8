// SPDX-License-Identifier: GPL-2.0-only OR Apache-2.0
//! The eBPF program that reports each `execve` in one pid namespace or below it.
//!
//! It runs when the new program is loaded and has one thread, so no race changes what it reads.
//! It cannot wait. When the ring is half full, a path that it has lately reported is only counted.
//! When the ring is full, any other program is killed before its first instruction.

use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use runtier_audit::execution::{
    ARGS_AT, ARGS_BYTES, ARGS_LENGTH_AT, PARENT_AT, PATH_AT, PATH_BYTES, PID_AT, REPORT_BYTES,
    UID_AT,
};
use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Operation::{Add, ShiftRight, Subtract};
use runtier_container::bpf::Test::{AtMost, Below, Equal, Unequal};
use runtier_container::bpf::{
    self, FRAME, Kind, LOOK_UP, Label, Program, RecentMap, Register, UPDATE, Width,
};
use runtier_container::{Context, Result};
use runtier_gateway_protocol::{Counter, RING_BYTES, Watch};
use rustix::process::Pid;

use super::btf;

const MAX_LEVEL: i32 = 32;
const INITIAL_NAMESPACE: u64 = 0xefff_fffc;
/// With the `/dev/fd/N/` that `execveat` puts before it.
const LONGEST_PATH: u16 = 4096 + 32;
const RECENT_PATHS: u32 = 256;

// The kernel's helpers.
const PID_AND_TGID: i32 = 14;
const UID_AND_GID: i32 = 15;
const CURRENT_TASK: i32 = 35;
const SEND_SIGNAL: i32 = 109;
const READ_USER: i32 = 112;
const READ_KERNEL: i32 = 113;
const READ_KERNEL_STRING: i32 = 115;
const RING_OUTPUT: i32 = 130;
const RING_QUERY: i32 = 134;

/// The tracepoint's third argument, a `linux_binprm`.
const PROGRAM_AT: i16 = 16;
const ARGUMENTS: Register = 6;
const TASK: Register = 7;
const REPORT: Register = 8;
const KEPT: Register = 9;
const FIELD: i16 = -8;
const ARGS_START: i16 = -16;

struct Maps {
    /// For each processor, a report and then room for a whole path, since the stack is too small.
    scratch: OwnedFd,
    recent: RecentMap,
    ring: OwnedFd,
    counts: OwnedFd,
}

pub fn attach(pid: Pid, namespace: OwnedFd, process: OwnedFd) -> Result<Watch> {
    let levels = levels_of(pid).action("read the container's pids")?;
    let inode = rustix::fs::fstat(&namespace)
        .action("identify a namespace")?
        .st_ino;
    let create = || -> io::Result<_> {
        Ok(Maps {
            scratch: bpf::per_processor_map(REPORT_BYTES + usize::from(LONGEST_PATH))?,
            recent: RecentMap::new(PATH_BYTES.into(), 8, RECENT_PATHS)?,
            ring: bpf::ring_buffer(RING_BYTES)?,
            counts: bpf::shared_counters(Counter::IsUnread as usize + 1)?,
        })
    };
    let maps = create().action("create an eBPF map")?;
    let mut program = Program::default();
    let [done] = program.labels();
    program.set(ARGUMENTS, From(1));
    program.call(CURRENT_TASK);
    program.set(TASK, From(0));
    let offsets = Offsets::find()?;
    require_namespace(&mut program, &offsets, levels, inode, done);
    look_up(
        &mut program,
        maps.counts.as_fd(),
        Counter::IsUnread as i32,
        done,
    );
    program.load(0, Width::Double, 0, 0);
    program.jump_if(0, Unequal, Value(0), done);
    describe(&mut program, &offsets, &maps, done);
    deliver(&mut program, &maps, done);
    program.place(done);
    program.exit_with(0);
    let link = bpf::load(Kind::RawTracepoint, &program.assemble())
        .and_then(|it| bpf::attach_to_tracepoint(it.as_fd(), c"sched_process_exec"))
        .action("attach an eBPF program to a tracepoint")?;
    Ok(Watch {
        link,
        ring: maps.ring,
        counts: maps.counts,
        namespace,
        process,
    })
}

struct Offsets {
    /// From a task, pointer by pointer.
    pid: i32,
    to_parent: [i32; 2],
    to_args_start: [i32; 2],
    to_args_end: [i32; 2],
    /// In a `pid`, which has an entry for each namespace from the initial one down to its own.
    level: i32,
    entries: i32,
    /// In an entry, which ends with this pointer.
    namespace: i32,
    /// In a pid namespace.
    inode: i32,
    /// In a `linux_binprm`.
    path: i32,
}

impl Offsets {
    fn find() -> Result<Self> {
        let [
            pid,
            parent,
            tgid,
            memory,
            start,
            end,
            level,
            entries,
            namespace,
            common,
            inode,
            path,
        ] = btf::offsets([
            ("task_struct", "thread_pid"),
            ("task_struct", "real_parent"),
            ("task_struct", "tgid"),
            ("task_struct", "mm"),
            ("mm_struct", "arg_start"),
            ("mm_struct", "arg_end"),
            ("pid", "level"),
            ("pid", "numbers"),
            ("upid", "ns"),
            ("pid_namespace", "ns"),
            ("ns_common", "inum"),
            ("linux_binprm", "filename"),
        ])?;
        Ok(Self {
            pid,
            to_parent: [parent, tgid],
            to_args_start: [memory, start],
            to_args_end: [memory, end],
            level,
            entries,
            namespace,
            inode: common + inode,
            path,
        })
    }
}

/// How far below the initial pid namespace that of this process may be. Each further level to try
/// costs the verifier a tenth of a millisecond.
fn levels_of(process: Pid) -> io::Result<RangeInclusive<i32>> {
    let status = fs::read(format!("/proc/{process}/status"))?;
    let mut lines = status.split(|byte| *byte == b'\n');
    let pids = lines
        .find_map(|it| it.strip_prefix(b"NSpid:\t"))
        .ok_or(io::ErrorKind::InvalidData)?;
    let below_ours = pids.iter().map(|byte| i32::from(*byte == b'\t')).sum();
    let is_initial =
        fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() == INITIAL_NAMESPACE);
    Ok(below_ours..=if is_initial { below_ours } else { MAX_LEVEL })
}

/// Follows pointers from `from`. What is at the last offset ends up in register 0, and in [`FIELD`].
fn follow(program: &mut Program, mut from: Register, offsets: &[i32]) {
    for offset in offsets {
        program.set(3, From(from));
        program.apply(3, Add, Value(*offset));
        program.point_to_stack(1, FIELD);
        program.set(2, Value(8));
        program.call(READ_KERNEL);
        program.load(0, Width::Double, FRAME, FIELD);
        from = 0;
    }
}

/// Not the network namespace, which a workload that may make user namespaces could leave.
fn require_namespace(
    program: &mut Program,
    offsets: &Offsets,
    levels: RangeInclusive<i32>,
    inode: u64,
    outside: Label,
) {
    let ([inside], own_level) = (program.labels(), REPORT);
    follow(program, TASK, &[offsets.pid]);
    program.set(KEPT, From(0));
    follow(program, KEPT, &[offsets.level]);
    program.load(own_level, Width::Word, FRAME, FIELD);
    for level in levels {
        program.jump_if(own_level, Below, Value(level), outside);
        let entry = offsets.entries + level * (offsets.namespace + 8);
        follow(program, KEPT, &[entry + offsets.namespace, offsets.inode]);
        program.load(0, Width::Word, FRAME, FIELD);
        program.set_wide(1, inode);
        program.jump_if(0, Equal, From(1), inside);
    }
    program.jump(outside);
    program.place(inside);
}

/// Points register 0 at the map's entry with this index.
fn look_up(program: &mut Program, map: BorrowedFd<'_>, index: i32, absent: Label) {
    program.set(0, Value(index));
    program.store(Width::Double, FIELD, 0);
    program.look_up(map, FIELD, absent);
}

fn point_to_report(program: &mut Program, target: Register, offset: u16) {
    program.set(target, From(REPORT));
    program.apply(target, Add, Value(offset.into()));
}

/// Fills in [`REPORT`], and leaves the length of the arguments in [`KEPT`].
fn describe(program: &mut Program, offsets: &Offsets, maps: &Maps, done: Label) {
    let [whole, fits, read] = program.labels();
    let put = |program: &mut Program, at: u16, source| {
        program.store_at(Width::Word, REPORT, at.cast_signed(), source);
    };
    look_up(program, maps.scratch.as_fd(), 0, done);
    program.set(REPORT, From(0));
    program.call(PID_AND_TGID);
    program.apply(0, ShiftRight, Value(32));
    put(program, PID_AT, 0);
    program.call(UID_AND_GID);
    put(program, UID_AT, 0);
    follow(program, TASK, &offsets.to_parent);
    put(program, PARENT_AT, 0);

    // The path is a key, so nothing of an earlier one may stay. A read that fails writes zeros.
    program.set(0, Value(0));
    read_path(program, READ_KERNEL);
    program.load(0, Width::Double, ARGUMENTS, PROGRAM_AT);
    follow(program, 0, &[offsets.path]);
    // Of a long one, the end has the name.
    program.set(KEPT, From(0));
    point_to_report(program, 1, ARGS_AT + ARGS_BYTES);
    program.set(2, Value(LONGEST_PATH.into()));
    program.set(3, From(KEPT));
    program.call(READ_KERNEL_STRING);
    program.jump_if(0, AtMost, Value(PATH_BYTES.into()), whole);
    program.apply(KEPT, Add, From(0));
    program.apply(KEPT, Subtract, Value(PATH_BYTES.into()));
    program.place(whole);
    program.set(0, From(KEPT));
    read_path(program, READ_KERNEL_STRING);

    follow(program, TASK, &offsets.to_args_end);
    program.set(KEPT, From(0));
    follow(program, TASK, &offsets.to_args_start);
    program.store(Width::Double, ARGS_START, 0);
    program.apply(KEPT, Subtract, From(0));
    program.jump_if(KEPT, AtMost, Value(ARGS_BYTES.into()), fits);
    program.set(KEPT, Value(ARGS_BYTES.into()));
    program.place(fits);
    point_to_report(program, 1, ARGS_AT);
    program.set(2, From(KEPT));
    program.load(3, Width::Double, FRAME, ARGS_START);
    program.call(READ_USER);
    program.jump_if(0, Equal, Value(0), read);
    program.set(KEPT, Value(0));
    program.place(read);
    put(program, ARGS_LENGTH_AT, KEPT);
}

/// From the address in register 0.
fn read_path(program: &mut Program, helper: i32) {
    program.set(3, From(0));
    point_to_report(program, 1, PATH_AT);
    program.set(2, Value(PATH_BYTES.into()));
    program.call(helper);
}

fn deliver(program: &mut Program, maps: &Maps, done: Label) {
    let [send, full] = program.labels();
    let name_path = |program: &mut Program| {
        program.set_map(1, maps.recent.as_fd());
        point_to_report(program, 2, PATH_AT);
    };
    let count = |program: &mut Program, counter: Counter| {
        look_up(program, maps.counts.as_fd(), counter as i32, done);
        program.set(1, Value(1));
        program.add_atomically(0, 1);
    };
    program.set_map(1, maps.ring.as_fd());
    program.set(2, Value(0));
    program.call(RING_QUERY);
    program.set_wide(1, RING_BYTES as u64 / 2);
    program.jump_if(0, AtMost, From(1), send);
    name_path(program);
    program.call(LOOK_UP);
    program.jump_if(0, Equal, Value(0), send);
    count(program, Counter::Repeated);
    program.jump(done);

    program.place(send);
    program.set_map(1, maps.ring.as_fd());
    program.set(2, From(REPORT));
    program.set(3, From(KEPT));
    program.apply(3, Add, Value(ARGS_AT.into()));
    program.set(4, Value(0));
    program.call(RING_OUTPUT);
    program.jump_if(0, Unequal, Value(0), full);
    name_path(program);
    program.point_to_stack(3, FIELD);
    program.set(4, Value(0));
    program.call(UPDATE);
    program.jump(done);

    program.place(full);
    program.set(1, Value(libc::SIGKILL));
    program.call(SEND_SIGNAL);
    count(program, Counter::Killed);
}
