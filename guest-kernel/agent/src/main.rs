//! PID 1 of a guest in the vm tier.

fn main() -> std::process::ExitCode {
    runtier_agent::linux::main()
}
