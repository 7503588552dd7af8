use anyhow::Result;
use clap::Args;
use runtier_runtime::lifecycle;

use crate::globals::Globals;
use crate::signals;

#[derive(Args)]
pub struct Kill {
    /// Signal every process in the container
    #[arg(short, long)]
    all: bool,
    id: String,
    /// A name or a number
    #[arg(default_value = "SIGTERM")]
    signal: String,
}

impl Kill {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let (container, signal) = (globals.container(&self.id)?, signals::parse(&self.signal)?);
        Ok(lifecycle::signal(&container, signal, self.all)?)
    }
}
