//! Gives the linker the layout of the program that gVisor loads.

fn main() {
    println!("cargo::rerun-if-changed=gvisor.ld");
    // Cargo reuses this answer for another checkout, when the first may have gone.
    let script = std::env::var("OUT_DIR").expect("cargo sets it") + "/gvisor.ld";
    std::fs::copy("gvisor.ld", &script).expect("copy the linker script");
    println!("cargo::rustc-link-arg-bin=runtier-gvisor-agent=-T{script}");
}
