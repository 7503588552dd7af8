//! One file for each way in which the program is called.

mod delete;
mod info;
mod serve;
mod start;

use anyhow::Result;
use runtier_runtime::lifecycle;

use crate::flags::{Action, Flags};
use crate::floor::{self, PROGRAM};
use crate::{helper, wire};
use info::VERSION;

const USAGE: &str = "\
containerd and CRI-O start this program for the runtimes io.containerd.runtier.v2 and
io.containerd.runtier-TIER.v2, where TIER is hardened, gvisor or vm.

  -namespace NAME -id ID [-address SOCKET] [-debug] start
        Serve the bundle in the working directory, and print the address
  -namespace NAME -id ID [-bundle DIR] delete
        Clean up after a shim that has died
  -info       Print the runtime's features, as protobuf
  features    Print them as JSON
  -version    Print the version
";

pub fn run(flags: Flags) -> Result<()> {
    match flags.action {
        Action::Help => wire::write_output(USAGE.as_bytes()),
        Action::Version => wire::write_output(format!("{PROGRAM} version {VERSION}\n").as_bytes()),
        Action::Info => info::run(),
        Action::Features => {
            let features = lifecycle::features(floor::of_program()?);
            wire::write_output(format!("{features:#}\n").as_bytes())
        }
        Action::Start => start::run(&flags),
        Action::Delete => delete::run(&flags),
        Action::Serve => serve::run(flags),
        Action::Assist => helper::assist(&flags),
    }
}
