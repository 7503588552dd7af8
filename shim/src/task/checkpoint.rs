//! Saving a task. A `Create` that names the image restores it.

use std::path::Path;

use anyhow::{Context, Result, bail};
use containerd_shim_protos::api::{CheckpointTaskRequest, Status};
use containerd_shim_protos::events::task::TaskCheckpointed;
use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::shim::oci::CheckpointOptions;
use containerd_shim_protos::topics::TASK_CHECKPOINTED_EVENT_TOPIC;
use runtier_container::criu::{self, CgroupsMode};

use super::Task;
use crate::helper::Job;

impl Task {
    pub fn checkpoint(&self, request: CheckpointTaskRequest) -> Result<()> {
        if request.path.is_empty() {
            bail!("the request names no folder for the image");
        }
        let options = CheckpointOptions::parse_from_bytes(&request.options.value)
            .context("read the checkpoint's options")?;
        let job = Job::Checkpoint(Box::new(runtier_runtime::CheckpointOptions {
            image: request.path.clone().into(),
            leave_running: !options.exit,
            criu: for_criu(&options, &self.subject.bundle)?,
        }));
        let _turn = self.turn.write().unwrap();
        self.require(&[Status::RUNNING, Status::PAUSED], "checkpoint")?;
        self.subject
            .run(&job)
            .context("OCI runtime checkpoint failed")?;
        let event = TaskCheckpointed {
            container_id: request.id,
            checkpoint: request.path,
            ..Default::default()
        };
        self.shim
            .events
            .publish(TASK_CHECKPOINTED_EVENT_TOPIC, &event);
        Ok(())
    }
}

/// The log goes in the bundle unless a place is named, which keeps it out of containerd's image.
fn for_criu(options: &CheckpointOptions, bundle: &Path) -> Result<criu::Options> {
    let cgroups_mode = match options.cgroups_mode.as_str() {
        "" => None,
        "ignore" => Some(CgroupsMode::Ignore),
        "soft" => Some(CgroupsMode::Soft),
        "full" => Some(CgroupsMode::Full),
        "strict" => Some(CgroupsMode::Strict),
        other => bail!("unknown cgroups mode {other:?}"),
    };
    if let Some(other) = options.empty_namespaces.iter().find(|it| *it != "network") {
        bail!("only the network namespace can be left empty, not {other:?}");
    }
    Ok(criu::Options {
        work_path: Some(match options.work_path.as_str() {
            "" => bundle.into(),
            path => path.into(),
        }),
        tcp_established: options.open_tcp,
        ext_unix_sk: options.external_unix_sockets,
        shell_job: options.terminal,
        file_locks: options.file_locks,
        cgroups_mode,
        ..criu::Options::default()
    })
}
