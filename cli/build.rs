//! Gives the linker the order of the released program's code.

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        // Cargo reuses this answer for another checkout, when the first may have gone.
        let script = std::env::var("OUT_DIR").expect("cargo sets it") + "/code-order.ld";
        std::fs::copy("code-order.ld", &script).expect("copy the linker script");
        println!("cargo::rustc-link-arg-bin=runtier=-T{script}");
    }
}
