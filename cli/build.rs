//! Gives the linker the order of the released program's code, and has it pack the relocations.

use std::process::Command;

/// Since this release a static program can apply packed relocations.
const FIRST_GLIBC_MINOR: u32 = 36;

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        // Cargo reuses this answer for another checkout, when the first may have gone.
        let script = std::env::var("OUT_DIR").expect("cargo sets it") + "/code-order.ld";
        std::fs::copy("code-order.ld", &script).expect("copy the linker script");
        println!("cargo::rustc-link-arg-bin=runtier=-T{script}");
        // Unpacked they are a hundred pages, which a start reads twice.
        if glibc_minor().is_some_and(|minor| minor >= FIRST_GLIBC_MINOR) {
            println!("cargo::rustc-link-arg-bin=runtier=-Wl,-z,pack-relative-relocs");
        }
    }
}

fn glibc_minor() -> Option<u32> {
    let said = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let said = String::from_utf8(said.ok()?.stdout).ok()?;
    said.trim().strip_prefix("glibc 2.")?.parse().ok()
}
