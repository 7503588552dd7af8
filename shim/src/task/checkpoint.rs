//! Saving a task. A `Create` that names the image restores it.

use anyhow::{Context, Result};
use containerd_shim_protos::api::{CheckpointTaskRequest, Status};
use containerd_shim_protos::events::task::TaskCheckpointed;
use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::shim::oci::CheckpointOptions;
use containerd_shim_protos::topics::TASK_CHECKPOINTED_EVENT_TOPIC;
use runtier_container::criu;

use super::Task;
use crate::helper::Job;

impl Task {
    pub fn checkpoint(&self, request: CheckpointTaskRequest) -> Result<()> {
        let options = CheckpointOptions::parse_from_bytes(&request.options.value)
            .context("read the checkpoint's options")?;
        let job = Job::Checkpoint(Box::new(runtier_runtime::CheckpointOptions {
            image: request.path.clone().into(),
            leave_running: !options.exit,
            criu: criu::Options {
                work_path: (!options.work_path.is_empty()).then(|| options.work_path.into()),
                tcp_established: options.open_tcp,
                ext_unix_sk: options.external_unix_sockets,
                shell_job: options.terminal,
                file_locks: options.file_locks,
                ..criu::Options::default()
            },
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
