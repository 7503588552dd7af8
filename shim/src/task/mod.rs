//! A task is a container as containerd sees it.
//!
//! Each change publishes its event before it lets go of the task's turn, and an exit needs that
//! turn too. So an exit never overtakes the start, however soon it comes.

mod checkpoint;
mod exec;
mod monitor;
mod process;
mod shim_cgroup;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, RwLock};

use anyhow::{Context, Result};
use containerd_shim_protos::api::{CreateTaskRequest, DeleteResponse, Status};
use containerd_shim_protos::events::task::{
    TaskCreate, TaskDelete, TaskIO, TaskPaused, TaskResumed, TaskStart,
};
use containerd_shim_protos::protobuf::MessageField;
use containerd_shim_protos::topics;
use runtier_runtime::lifecycle;
use runtier_runtime::{Container, StateRoot, Tier};

pub use process::Process;

use crate::error::{already_finished, wrong_state};
use crate::events::Publisher;
use crate::helper::{Creation, Job, Subject};
use crate::options::Options;
use crate::record::{self, Record};
use crate::socket::Socket;
use crate::stdio::Names;

/// What the tasks of one server have in common.
pub struct Shim {
    pub namespace: String,
    pub floor: Tier,
    pub socket: Socket,
    pub events: Arc<Publisher>,
}

pub struct Task {
    shim: Arc<Shim>,
    pub subject: Subject,
    pub init: Arc<Process>,
    execs: Mutex<HashMap<String, Arc<process::Exec>>>,
    /// Execs share it, so that a slow one holds up no other. It guards whether the task is deleted.
    turn: RwLock<bool>,
}

impl Task {
    pub fn create(shim: &Arc<Shim>, request: CreateTaskRequest) -> Result<Arc<Self>> {
        let options = Options::unpack(&request.options)?;
        shim_cgroup::join(&options.shim_cgroup)?;
        let subject = Subject {
            id: request.id.clone(),
            bundle: request.bundle.clone().into(),
            state_root: options.state_root(&shim.namespace),
            rootfs: request.rootfs.iter().map(Into::into).collect(),
            options,
        };
        let names = Names {
            stdin: request.stdin.clone(),
            stdout: request.stdout.clone(),
            stderr: request.stderr.clone(),
            terminal: request.terminal,
        };
        let task = Arc::new(Self {
            init: Arc::new(Process::new(names, &shim.namespace, &subject.id)?),
            shim: shim.clone(),
            subject,
            execs: Mutex::default(),
            turn: RwLock::default(),
        });
        // From here on, the `delete` command finds everything.
        record::write_address(&task.subject.bundle, &shim.socket.address())?;
        task.save(None)?;

        let turn = task.turn.write().unwrap();
        if let Err(error) = task.build(&request.checkpoint) {
            task.init.close_streams();
            return Err(error.context("OCI runtime create failed"));
        }
        let event = TaskCreate {
            container_id: request.id,
            bundle: request.bundle,
            rootfs: request.rootfs,
            checkpoint: request.checkpoint,
            io: MessageField::some(TaskIO {
                stdin: request.stdin,
                stdout: request.stdout,
                stderr: request.stderr,
                terminal: request.terminal,
                ..Default::default()
            }),
            pid: task.pid(),
            ..Default::default()
        };
        shim.events.publish(topics::TASK_CREATE_EVENT_TOPIC, &event);
        drop(turn);
        Ok(task)
    }

    fn build(self: &Arc<Self>, checkpoint: &str) -> Result<()> {
        let job = Job::Create(Creation {
            floor: self.shim.floor,
            terminal: self.init.names.terminal,
            restore: (!checkpoint.is_empty()).then(|| checkpoint.into()),
        });
        let built = self
            .init
            .launch(|stdio| self.subject.launch(&job, stdio))
            .and_then(|child| self.save(None).and_then(|()| self.monitor(child)));
        if built.is_err() {
            let _ = self.subject.run(&Job::Delete);
        }
        built
    }

    fn save(&self, ending: Option<record::Ending>) -> Result<()> {
        let record = Record {
            state_root: self.subject.state_root.clone(),
            mounts_rootfs: !self.subject.rootfs.is_empty(),
            pid: self.pid(),
            ending,
        };
        record.write(&self.subject.bundle)
    }

    pub fn pid(&self) -> u32 {
        self.init.life().pid
    }

    /// Read anew each time, since the helper changes it and an idle shim should not hold a spec.
    pub fn container(&self) -> runtier_runtime::Result<Container> {
        StateRoot::new(&self.subject.state_root)?.load(&self.subject.id)
    }

    pub fn start(&self) -> Result<u32> {
        let _turn = self.turn.write().unwrap();
        self.subject
            .run(&Job::Start)
            .context("OCI runtime start failed")?;
        self.init.life().status = Status::RUNNING;
        let event = TaskStart {
            container_id: self.subject.id.clone(),
            pid: self.pid(),
            ..Default::default()
        };
        self.shim
            .events
            .publish(topics::TASK_START_EVENT_TOPIC, &event);
        Ok(event.pid)
    }

    pub fn pause(&self) -> Result<()> {
        let _turn = self.turn.write().unwrap();
        self.require(&[Status::RUNNING], "pause")?;
        lifecycle::pause(&mut self.container()?).context("OCI runtime pause failed")?;
        self.init.life().status = Status::PAUSED;
        let mut event = TaskPaused::new();
        event.container_id.clone_from(&self.subject.id);
        self.shim
            .events
            .publish(topics::TASK_PAUSED_EVENT_TOPIC, &event);
        Ok(())
    }

    pub fn resume(&self) -> Result<()> {
        let _turn = self.turn.write().unwrap();
        lifecycle::resume(&mut self.container()?).context("OCI runtime resume failed")?;
        self.init.life().status = Status::RUNNING;
        let mut event = TaskResumed::new();
        event.container_id.clone_from(&self.subject.id);
        self.shim
            .events
            .publish(topics::TASK_RESUMED_EVENT_TOPIC, &event);
        Ok(())
    }

    /// It takes no turn, so that it can end whatever holds one.
    pub fn kill(&self, signal: i32, all: bool) -> Result<()> {
        match self
            .container()
            .and_then(|container| lifecycle::signal(&container, signal, all))
        {
            Err(runtier_runtime::Error::NotRunning | runtier_runtime::Error::NotFound) => {
                already_finished(signal)
            }
            other => other.context("OCI runtime kill failed"),
        }
    }

    pub fn delete(&self) -> Result<DeleteResponse> {
        let mut deleted = self.turn.write().unwrap();
        if *deleted {
            return Err(runtier_runtime::Error::NotFound.into());
        }
        self.require(&[Status::CREATED, Status::STOPPED], "delete")?;
        self.subject
            .run(&Job::Delete)
            .context("OCI runtime delete failed")?;
        *deleted = true;
        drop(deleted);

        // One that was never started has only now been killed.
        let ending = self.init.wait(&crossbeam_channel::never::<()>());
        let response = ending.context("no exit status")?.of_deleted(self.pid());
        self.discard_execs();
        self.init.close_streams();
        let event = TaskDelete {
            container_id: self.subject.id.clone(),
            pid: response.pid,
            exit_status: response.exit_status,
            exited_at: response.exited_at.clone(),
            ..Default::default()
        };
        self.shim
            .events
            .publish(topics::TASK_DELETE_EVENT_TOPIC, &event);
        Ok(response)
    }

    fn require(&self, allowed: &[Status], verb: &str) -> Result<()> {
        let status = self.init.life().status;
        let name = format!("{status:?}").to_lowercase();
        if allowed.contains(&status) {
            Ok(())
        } else {
            Err(wrong_state(format_args!(
                "cannot {verb} a {name} container"
            )))
        }
    }
}
