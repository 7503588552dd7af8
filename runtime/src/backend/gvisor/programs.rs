//! What the tier needs from the host: runsc, the agent's program, and a tap.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use runtier_container::describe;

use crate::backend::guest::host_problems;
use crate::host::executable;
use crate::model::{Config, Problem};

const AGENT: &str = "runtier-gvisor-agent";
/// After those in `PATH`, which some engines do not pass on.
const USUAL_FOLDERS: [&str; 2] = ["/usr/local/bin", "/usr/bin"];
/// The oldest that has been tested.
pub const OLDEST_RUNSC: u32 = 20_240_729;

pub struct Programs {
    pub runsc: PathBuf,
    pub agent: PathBuf,
}

pub fn problems(config: &Config) -> Vec<Problem> {
    host_problems(Programs::find(config).err())
}

pub fn how_to_install() -> String {
    format!(
        "Install gVisor's runsc, release {OLDEST_RUNSC} or later, or set `runsc` under [gvisor]."
    )
}

impl Programs {
    pub fn find(config: &Config) -> Result<Self, Problem> {
        let missing = |cause: String| Problem::new("runsc-missing", cause, how_to_install());
        let runsc = match &config.gvisor.runsc {
            Some(path) => check(&path.0).map(|()| path.0.clone()).map_err(missing)?,
            None => {
                let path = std::env::var_os("PATH").unwrap_or_default();
                // A relative entry would lead into the bundle.
                let folders = std::env::split_paths(&path).filter(|it| it.is_absolute());
                let folders = folders.chain(USUAL_FOLDERS.map(PathBuf::from));
                let found = (folders.map(|it| it.join("runsc"))).find(|it| check(it).is_ok());
                found.ok_or_else(|| missing("runsc is not in PATH".into()))?
            }
        };
        let agent = (executable::path().map_err(|it| format!("cannot find this program: {it}")))
            .map(|own| own.with_file_name(AGENT))
            .and_then(|path| check(&path).map(|()| path))
            .map_err(|cause| Problem::new("agent-missing", cause, "Run `runtier setup guest`."))?;
        Ok(Self { runsc, agent })
    }
}

fn check(program: &Path) -> Result<(), String> {
    let reason = match program.metadata() {
        Ok(found) if found.is_file() && found.permissions().mode() & 0o111 != 0 => return Ok(()),
        Ok(_) => "it is not a program".into(),
        Err(error) => describe(&error),
    };
    Err(format!("cannot run {}: {reason}", program.display()))
}
