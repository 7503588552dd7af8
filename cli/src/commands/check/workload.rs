//! The program in a trial's sandbox. It is this one, so that a trial needs no image.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use clap::Args;

use crate::output::print;

pub const PORT: u16 = 7070;
pub const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Args)]
pub struct Workload {
    /// Tell each client its number, in place of printing which kernel this is
    #[arg(long)]
    serve: bool,
}

impl Workload {
    pub fn run(self) -> Result<i32> {
        if !self.serve {
            return print(std::fs::read_to_string(BOOT_ID).context(BOOT_ID)?.trim());
        }
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).context("listen")?;
        for (client, number) in listener.incoming().zip(1..u32::MAX) {
            write!(client?, "{number}").context("answer")?;
        }
        Ok(0)
    }
}
