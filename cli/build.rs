//! Gives the linker the order of the released program's code.

fn main() {
    println!("cargo::rerun-if-changed=code-order.ld");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/code-order.ld");
        println!("cargo::rustc-link-arg-bin=runtier=-T{script}");
    }
}
