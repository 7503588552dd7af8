//! The program that runsc starts in each sandbox of the gvisor tier.

fn main() -> std::process::ExitCode {
    runtier_agent::gvisor::main()
}
