use std::arch::asm;
use std::io;

use libc::{c_int, c_long};

pub fn compat([number, a, b, c, d, e]: [c_long; 6]) -> io::Result<c_long> {
    let result: c_int;
    // SAFETY: the cases pass only integers and null pointers. The compiler reserves rbx, so it is swapped in and out again.
    unsafe {
        asm!(
            "xchg {first}, rbx", "int 0x80", "xchg {first}, rbx",
            first = inout(reg) a => _, in("rcx") b, in("rdx") c, in("rsi") d, in("rdi") e,
            inout("eax") c_int::try_from(number).expect("a call's number") => result,
            out("r8") _, out("r9") _, out("r10") _, out("r11") _,
        );
    }
    match result {
        0.. => Ok(result.into()),
        _ => Err(io::Error::from_raw_os_error(-result)),
    }
}
