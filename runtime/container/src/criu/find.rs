//! Finding a CRIU that will do.

use rust_criu::rust_criu_protobuf::rpc::{Criu_features, Criu_req, Criu_req_type, Criu_resp};
use rustix::fs::{Access, access};

use super::session::{Criu, Session, Start};
use crate::{Error, Result};

/// An engine's PATH may lack these, and CRIU itself calls tar and iptables.
const USUAL_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const OLDEST: (i32, i32) = (3, 19);

fn unusable(cause: impl std::fmt::Display) -> Error {
    let (major, minor) = OLDEST;
    Error::Refused(format!(
        "checkpoint and restore on the host's kernel need CRIU, and {cause}. \
         Install the package criu, version {major}.{minor} or later, or use the gvisor or the vm tier"
    ))
}

impl Criu {
    pub fn find() -> Result<Self> {
        let search_path = match std::env::var("PATH") {
            Ok(path) if !path.is_empty() => format!("{path}:{USUAL_PATH}"),
            _ => USUAL_PATH.into(),
        };
        let program = std::env::split_paths(&search_path)
            .map(|dir| dir.join("criu"))
            .find(|it| it.is_absolute() && it.is_file() && access(it, Access::EXEC_OK).is_ok())
            .ok_or_else(|| unusable("no criu is in PATH"))?;
        let criu = Self {
            program,
            search_path,
        };
        let name = criu.program.display();
        let version = (criu.ask(Criu_req_type::VERSION, Criu_req::new()))
            .map_err(|error| unusable(format_args!("{name} does not work: {error}")))?
            .version;
        match (version.major_number(), version.minor_number()) {
            (major, minor) if (major, minor) < OLDEST => {
                Err(unusable(format_args!("{name} is version {major}.{minor}")))
            }
            _ => Ok(criu),
        }
    }

    /// Without this, a lazy dump would stop the container for a restore that cannot happen.
    pub(super) fn require_lazy_pages(&self) -> Result<()> {
        let mut request = Criu_req::new();
        request.features = Some(Criu_features {
            lazy_pages: Some(true),
            ..Default::default()
        })
        .into();
        let answer = self.ask(Criu_req_type::FEATURE_CHECK, request)?;
        if answer.features.lazy_pages() {
            return Ok(());
        }
        let reason = "--lazy-pages needs userfaultfd, which CRIU cannot use on this kernel";
        Err(Error::Refused(reason.into()))
    }

    fn ask(&self, kind: Criu_req_type, mut request: Criu_req) -> Result<Criu_resp> {
        request.set_type(kind);
        let session = Session::start(self, Start::default())?;
        session.send(&request)?;
        session.receive().map(|(answer, _)| answer)
    }
}
