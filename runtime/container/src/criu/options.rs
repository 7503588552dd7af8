//! What a caller may tell CRIU. The fields follow runc's flags.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    /// For the log. The default is the image's folder.
    pub work_path: Option<PathBuf>,
    /// An earlier pre-dump, relative to the image's folder.
    pub parent_path: Option<PathBuf>,
    pub pre_dump: bool,
    pub tcp_established: bool,
    pub tcp_skip_in_flight: bool,
    pub ext_unix_sk: bool,
    pub shell_job: bool,
    pub file_locks: bool,
    pub link_remap: bool,
    pub auto_dedup: bool,
    pub lazy_pages: bool,
    pub page_server: Option<(String, u16)>,
    /// An inherited descriptor, which gets a zero byte once the pages can be asked for.
    pub status_fd: Option<i32>,
    pub cgroups_mode: Option<CgroupsMode>,
    pub lsm_profile: Option<String>,
    pub lsm_mount_context: Option<String>,
    /// It overrides all the others, and can name programs for CRIU to run.
    pub config_file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CgroupsMode {
    Ignore,
    Soft,
    Full,
    Strict,
}

impl Options {
    /// The first flag that asks for a checkpoint in several steps.
    pub fn stepwise_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--pre-dump", self.pre_dump),
            ("--parent-path", self.parent_path.is_some()),
            ("--page-server", self.page_server.is_some()),
            ("--status-fd", self.status_fd.is_some()),
            ("--lazy-pages", self.lazy_pages),
        ];
        flags.into_iter().find(|it| it.1).map(|it| it.0)
    }
}
