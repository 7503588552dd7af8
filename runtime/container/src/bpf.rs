//! Assembling and loading eBPF programs. The few that runtier needs are short, and depend on
//! values known only at run time, so there is no compiler behind them.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

/// Register 0 is the result, 1 to 5 are arguments and lost in a call, and 6 to 9 survive one.
pub type Register = u8;
/// Points just past the stack.
pub const FRAME: Register = 10;

// The kernel's helpers for maps.
pub const LOOK_UP: i32 = 1;
pub const UPDATE: i32 = 2;

#[derive(Clone, Copy)]
pub enum Width {
    Word = 0x00,
    Half = 0x08,
    Byte = 0x10,
    Double = 0x18,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Add = 0x00,
    Subtract = 0x10,
    And = 0x50,
    ShiftLeft = 0x60,
    ShiftRight = 0x70,
    Set = 0xb0,
}

#[derive(Clone, Copy)]
pub enum Test {
    Equal = 0x10,
    AnyBitOf = 0x40,
    Unequal = 0x50,
    /// These two are without a sign.
    Below = 0xa0,
    AtMost = 0xb0,
}

#[derive(Clone, Copy)]
pub enum Operand {
    Value(i32),
    From(Register),
}

#[derive(Clone, Copy)]
pub struct Label(usize);

#[derive(Default)]
pub struct Program {
    instructions: Vec<u64>,
    /// Where each label is, once it has been placed.
    labels: Vec<Option<usize>>,
    jumps: Vec<(usize, Label)>,
}

impl Program {
    fn emit(&mut self, code: u8, target: Register, source: Register, offset: i16, value: i32) {
        self.instructions.push(
            u64::from(code)
                | u64::from(source << 4 | target) << 8
                | u64::from(offset.cast_unsigned()) << 16
                | u64::from(value.cast_unsigned()) << 32,
        );
    }

    fn emit_with(&mut self, code: u8, target: Register, operand: Operand) {
        match operand {
            Operand::Value(value) => self.emit(code, target, 0, 0, value),
            Operand::From(source) => self.emit(code | 0x08, target, source, 0, 0),
        }
    }

    pub fn apply(&mut self, target: Register, operation: Operation, operand: Operand) {
        self.emit_with(0x07 | operation as u8, target, operand);
    }

    pub fn set(&mut self, target: Register, operand: Operand) {
        self.apply(target, Operation::Set, operand);
    }

    pub fn set_wide(&mut self, target: Register, value: u64) {
        self.emit(0x18, target, 0, 0, 0);
        *self.instructions.last_mut().expect("it was just added") |= value << 32;
        self.instructions.push(value >> 32 << 32);
    }

    pub fn set_map(&mut self, target: Register, map: BorrowedFd<'_>) {
        self.emit(0x18, target, 1, 0, map.as_raw_fd());
        self.instructions.push(0);
    }

    pub fn point_to_stack(&mut self, target: Register, offset: i16) {
        self.set(target, Operand::From(FRAME));
        self.apply(target, Operation::Add, Operand::Value(offset.into()));
    }

    pub fn load(&mut self, target: Register, width: Width, base: Register, offset: i16) {
        self.emit(0x61 | width as u8, target, base, offset, 0);
    }

    pub fn store(&mut self, width: Width, stack_offset: i16, source: Register) {
        self.store_at(width, FRAME, stack_offset, source);
    }

    pub fn store_at(&mut self, width: Width, base: Register, offset: i16, source: Register) {
        self.emit(0x63 | width as u8, base, source, offset, 0);
    }

    pub fn add_atomically(&mut self, address: Register, source: Register) {
        self.emit(0xc3 | Width::Double as u8, address, source, 0, 0);
    }

    pub fn call(&mut self, helper: i32) {
        self.emit(0x85, 0, 0, 0, helper);
    }

    /// Points register 0 at the map's value for the key on the stack.
    pub fn look_up(&mut self, map: BorrowedFd<'_>, key_at: i16, absent: Label) {
        self.set_map(1, map);
        self.point_to_stack(2, key_at);
        self.call(LOOK_UP);
        self.jump_if(0, Test::Equal, Operand::Value(0), absent);
    }

    /// Returns what is in register 0.
    pub fn exit(&mut self) {
        self.emit(0x95, 0, 0, 0, 0);
    }

    pub fn exit_with(&mut self, result: i32) {
        self.set(0, Operand::Value(result));
        self.exit();
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| {
            self.labels.push(None);
            Label(self.labels.len() - 1)
        })
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = Some(self.instructions.len());
    }

    pub fn jump(&mut self, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.emit(0x05, 0, 0, 0, 0);
    }

    pub fn jump_if(&mut self, register: Register, test: Test, operand: Operand, to: Label) {
        self.jumps.push((self.instructions.len(), to));
        self.emit_with(0x05 | test as u8, register, operand);
    }

    /// Every label must have been placed, a little after the jumps to it.
    pub fn assemble(mut self) -> Vec<u64> {
        for (from, label) in self.jumps {
            let to = self.labels[label.0].expect("every label is placed");
            let distance = u16::try_from(to - from - 1).expect("jumps are short");
            self.instructions[from] |= u64::from(distance) << 16;
        }
        self.instructions
    }
}

#[derive(Clone, Copy)]
pub enum Kind {
    TrafficClassifier = 3,
    DeviceFilter = 15,
    RawTracepoint = 17,
}

pub fn load(kind: Kind, instructions: &[u64]) -> io::Result<OwnedFd> {
    const PROG_LOAD: i32 = 5;
    let licence = match kind {
        Kind::TrafficClassifier | Kind::DeviceFilter => c"Apache-2.0",
        // The kernel lets no other read its memory. That program's source is under both.
        Kind::RawTracepoint => c"GPL v2",
    };
    let attributes = [
        kind as u64 | (instructions.len() as u64) << 32,
        instructions.as_ptr() as u64,
        licence.as_ptr() as u64,
    ];
    // SAFETY: the pointers are to that many instructions and to a C string, and the result is a new descriptor.
    unsafe { command(PROG_LOAD, &attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// Attaches a device filter to a v2 cgroup, beside those of its ancestors.
pub(crate) fn attach_to_cgroup(program: BorrowedFd<'_>, cgroup: BorrowedFd<'_>) -> io::Result<()> {
    const PROG_ATTACH: i32 = 8;
    const CGROUP_DEVICE: i32 = 6;
    const ALLOW_MULTI: i32 = 2;
    let (cgroup, program) = (cgroup.as_raw_fd(), program.as_raw_fd());
    // SAFETY: no pointer is passed.
    unsafe { command(PROG_ATTACH, &[cgroup, program, CGROUP_DEVICE, ALLOW_MULTI]) }.map(drop)
}

/// The program runs for as long as the result is open.
pub fn attach_to_tracepoint(program: BorrowedFd<'_>, name: &CStr) -> io::Result<OwnedFd> {
    const RAW_TRACEPOINT_OPEN: i32 = 17;
    let attributes = [
        name.as_ptr() as u64,
        program.as_raw_fd().unsigned_abs().into(),
    ];
    // SAFETY: the pointer is to a C string, and the result is a new descriptor.
    unsafe { command(RAW_TRACEPOINT_OPEN, &attributes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// A map from numbers to network interfaces. The kernel removes an interface that goes away.
pub struct InterfaceMap(OwnedFd);

impl InterfaceMap {
    pub fn new(capacity: u32) -> io::Result<Self> {
        const DEVMAP_HASH: u32 = 25;
        create_map([DEVMAP_HASH, 4, 4, capacity]).map(Self)
    }

    /// The interface is the one with that index in the caller's network namespace.
    pub fn insert(&self, key: u32, index: u32) -> io::Result<()> {
        const MAP_UPDATE_ELEM: i32 = 2;
        self.change(MAP_UPDATE_ELEM, key, &raw const index as u64)
    }

    pub fn remove(&self, key: u32) -> io::Result<()> {
        const MAP_DELETE_ELEM: i32 = 3;
        self.change(MAP_DELETE_ELEM, key, 0)
    }

    fn change(&self, number: i32, key: u32, value_address: u64) -> io::Result<()> {
        let map = self.0.as_raw_fd().unsigned_abs().into();
        // SAFETY: the kernel only reads four bytes at each address, and checks that it may.
        unsafe { command(number, &[map, &raw const key as u64, value_address]) }.map(drop)
    }
}

impl std::os::fd::AsFd for InterfaceMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A map that only programs use. When it is full, it forgets what was used least recently.
pub struct RecentMap(OwnedFd);

impl RecentMap {
    pub fn new(key_bytes: u32, value_bytes: u32, capacity: u32) -> io::Result<Self> {
        const LRU_HASH: u32 = 9;
        create_map([LRU_HASH, key_bytes, value_bytes, capacity]).map(Self)
    }
}

impl std::os::fd::AsFd for RecentMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// One entry of this size, of which each processor has its own.
pub fn per_processor_map(bytes: usize) -> io::Result<OwnedFd> {
    const PERCPU_ARRAY: u32 = 6;
    create_map([PERCPU_ARRAY, 4, size(bytes)?, 1])
}

pub fn ring_buffer(bytes: usize) -> io::Result<OwnedFd> {
    const RINGBUF: u32 = 27;
    create_map([RINGBUF, 0, 0, size(bytes)?])
}

/// Numbers of 64 bits, which a process can map.
pub fn shared_counters(count: usize) -> io::Result<OwnedFd> {
    const ARRAY: u32 = 2;
    const MMAPABLE: u32 = 1 << 10;
    create_map([ARRAY, 4, 8, size(count)?, MMAPABLE])
}

fn size(value: usize) -> io::Result<u32> {
    value.try_into().map_err(io::Error::other)
}

fn create_map<const N: usize>(kind_and_sizes: [u32; N]) -> io::Result<OwnedFd> {
    const MAP_CREATE: i32 = 0;
    // SAFETY: no pointer is passed, and the result is a new descriptor.
    unsafe { command(MAP_CREATE, &kind_and_sizes).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// # Safety
/// `attributes` must be the start of `union bpf_attr` for a command that writes to no memory.
unsafe fn command<T>(number: i32, attributes: &[T]) -> io::Result<i32> {
    let (start, length) = (attributes.as_ptr(), size_of_val(attributes));
    // SAFETY: the kernel reads `length` bytes, and the caller vouches for their meaning.
    crate::sys::small(unsafe { libc::syscall(libc::SYS_bpf, number, start, length) })
}
