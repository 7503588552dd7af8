//! The program that runtier starts for each network namespace that has a policy.

fn main() -> anyhow::Result<()> {
    Ok(runtier_gateway::run()?)
}
