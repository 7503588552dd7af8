//! Saving a task. A `Create` that names the image restores it.

use anyhow::{Context, Result};
use containerd_shim_protos::api::{CheckpointTaskRequest, Status};
use containerd_shim_protos::events::task::TaskCheckpointed;
use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::shim::oci::CheckpointOptions;
use containerd_shim_protos::topics::TASK_CHECKPOINTED_EVENT_TOPIC;

use super::Task;
use crate::helper::Job;

impl Task {
    /// Of the options only `exit` counts. The others are for CRIU.
    pub fn checkpoint(&self, request: CheckpointTaskRequest) -> Result<()> {
        let options = CheckpointOptions::parse_from_bytes(&request.options.value);
        let job = Job::Checkpoint {
            image: request.path.clone().into(),
            leave_running: !options.context("read the checkpoint's options")?.exit,
        };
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
