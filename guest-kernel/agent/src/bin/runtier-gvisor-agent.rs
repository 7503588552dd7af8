//! The program that runsc starts in each sandbox of the gvisor tier.

use runtier_container::gvisor::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    runtier_agent::gvisor::main()
}
