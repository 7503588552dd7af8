//! The Task API, call by call.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use containerd_shim_protos::api::{
    CheckpointTaskRequest, CloseIORequest, ConnectRequest, ConnectResponse, CreateTaskRequest,
    CreateTaskResponse, DeleteRequest, DeleteResponse, Empty, ExecProcessRequest, KillRequest,
    PauseRequest, PidsRequest, PidsResponse, ProcessInfo, ResizePtyRequest, ResumeRequest,
    ShutdownRequest, StartRequest, StartResponse, StateRequest, StateResponse, StatsRequest,
    StatsResponse, Status, UpdateTaskRequest, WaitRequest, WaitResponse,
};
use containerd_shim_protos::shim::oci::ProcessDetails;
use containerd_shim_protos::ttrpc::{Code, Result as Answer, TtrpcContext as Call};
use runtier_runtime::lifecycle;
use rustix::termios::Winsize;

use crate::error::{answer, coded};
use crate::record::Ending;
use crate::task::{Shim, Task};
use crate::{metrics, wire};

pub struct Service {
    shim: Arc<Shim>,
    /// An entry without a task is one that is being created.
    tasks: Mutex<HashMap<String, Option<Arc<Task>>>>,
}

impl Service {
    pub fn new(shim: Shim) -> Self {
        let (shim, tasks) = (Arc::new(shim), Mutex::default());
        Self { shim, tasks }
    }

    fn task(&self, id: &str) -> Result<Arc<Task>> {
        let found = self.tasks.lock().unwrap().get(id).cloned().flatten();
        found.ok_or_else(|| coded(Code::NOT_FOUND, "container not created"))
    }

    fn add(&self, request: CreateTaskRequest) -> Result<Arc<Task>> {
        let (id, mut tasks) = (request.id.clone(), self.tasks.lock().unwrap());
        if tasks.contains_key(&id) {
            return Err(coded(Code::ALREADY_EXISTS, format_args!("task {id}")));
        }
        tasks.insert(id.clone(), None);
        drop(tasks);
        let created = Task::create(&self.shim, request);
        let mut tasks = self.tasks.lock().unwrap();
        match &created {
            Ok(task) => tasks.insert(id, Some(task.clone())),
            Err(_) => tasks.remove(&id),
        };
        created
    }

    fn act(&self, id: &str, action: impl FnOnce(&Task) -> Result<()>) -> Answer<Empty> {
        answer(|| action(&*self.task(id)?).map(|()| Empty::new()))
    }
}

impl containerd_shim_protos::Task for Service {
    fn create(&self, _: &Call, request: CreateTaskRequest) -> Answer<CreateTaskResponse> {
        let pid = answer(|| self.add(request))?.pid();
        Ok(CreateTaskResponse {
            pid,
            ..Default::default()
        })
    }

    fn start(&self, _: &Call, request: StartRequest) -> Answer<StartResponse> {
        let pid = answer(|| match request.exec_id.as_str() {
            "" => self.task(&request.id)?.start(),
            exec_id => self.task(&request.id)?.start_exec(exec_id),
        })?;
        Ok(StartResponse {
            pid,
            ..Default::default()
        })
    }

    fn delete(&self, _: &Call, request: DeleteRequest) -> Answer<DeleteResponse> {
        answer(|| match request.exec_id.as_str() {
            "" => self.task(&request.id)?.delete().inspect(|_| {
                self.tasks.lock().unwrap().remove(&request.id);
            }),
            exec_id => self.task(&request.id)?.delete_exec(exec_id),
        })
    }

    fn exec(&self, _: &Call, request: ExecProcessRequest) -> Answer<Empty> {
        self.act(&request.id.clone(), |task| task.add_exec(request))
    }

    fn state(&self, _: &Call, request: StateRequest) -> Answer<StateResponse> {
        let task = answer(|| self.task(&request.id))?;
        let process = answer(|| task.process(&request.exec_id))?;
        let paused = task.init.life().status == Status::PAUSED;
        let (life, names) = (process.life(), process.names.clone());
        let status = match life.status {
            Status::RUNNING if paused => Status::PAUSED,
            status => status,
        };
        Ok(StateResponse {
            id: if request.exec_id.is_empty() {
                request.id
            } else {
                request.exec_id.clone()
            },
            exec_id: request.exec_id,
            bundle: task.subject.bundle.display().to_string(),
            pid: life.pid,
            status: status.into(),
            stdin: names.stdin,
            stdout: names.stdout,
            stderr: names.stderr,
            terminal: names.terminal,
            exit_status: life.ending.map_or(0, |ending| ending.status),
            exited_at: life.ending.map(Ending::timestamp).unwrap_or_default(),
            ..Default::default()
        })
    }

    fn wait(&self, call: &Call, request: WaitRequest) -> Answer<WaitResponse> {
        answer(|| {
            let process = self.task(&request.id)?.process(&request.exec_id)?;
            let ending = process
                .wait(&call.cancel_rx)
                .context("the caller has gone")?;
            Ok(WaitResponse {
                exit_status: ending.status,
                exited_at: ending.timestamp(),
                ..Default::default()
            })
        })
    }

    fn kill(&self, _: &Call, request: KillRequest) -> Answer<Empty> {
        let signal = request.signal.cast_signed();
        self.act(&request.id, |task| match request.exec_id.as_str() {
            "" => task.kill(signal, request.all),
            exec_id => task.process(exec_id)?.signal(signal),
        })
    }

    fn pause(&self, _: &Call, request: PauseRequest) -> Answer<Empty> {
        self.act(&request.id, Task::pause)
    }

    fn resume(&self, _: &Call, request: ResumeRequest) -> Answer<Empty> {
        self.act(&request.id, Task::resume)
    }

    fn update(&self, _: &Call, request: UpdateTaskRequest) -> Answer<Empty> {
        self.act(&request.id, |task| {
            let change = wire::unpack_json("resources", &request.resources)?;
            let updated = lifecycle::update(&mut task.container()?, &change);
            updated.context("OCI runtime update failed")
        })
    }

    fn resize_pty(&self, _: &Call, request: ResizePtyRequest) -> Answer<Empty> {
        let size = Winsize {
            ws_row: request.height.try_into().unwrap_or(u16::MAX),
            ws_col: request.width.try_into().unwrap_or(u16::MAX),
            ws_xpixel: 0,
            ws_ypixel: 0,
        };
        self.act(&request.id, |task| {
            task.process(&request.exec_id)?.life().streams.resize(size)
        })
    }

    fn close_io(&self, _: &Call, request: CloseIORequest) -> Answer<Empty> {
        // The request's flag is not read: runc's shim ignores it, so engines may leave it out.
        self.act(&request.id, |task| {
            task.process(&request.exec_id)?.life().streams.close_input();
            Ok(())
        })
    }

    fn pids(&self, _: &Call, request: PidsRequest) -> Answer<PidsResponse> {
        answer(|| {
            let (task, mut response) = (self.task(&request.id)?, PidsResponse::new());
            let execs = task.running_execs();
            for pid in task
                .container()?
                .pids()?
                .into_iter()
                .map(i32::cast_unsigned)
            {
                let exec = execs.iter().find(|(_, exec)| exec.life().pid == pid);
                let details = exec.map(|(id, _)| {
                    let mut details = ProcessDetails::new();
                    details.exec_id.clone_from(id);
                    wire::pack("containerd.runc.v1", &details)
                });
                let info = details.transpose()?.into();
                response.processes.push(ProcessInfo {
                    pid,
                    info,
                    ..Default::default()
                });
            }
            Ok(response)
        })
    }

    fn stats(&self, _: &Call, request: StatsRequest) -> Answer<StatsResponse> {
        let stats = answer(|| metrics::of(&self.task(&request.id)?.container()?))?;
        let stats = Some(stats).into();
        Ok(StatsResponse {
            stats,
            ..Default::default()
        })
    }

    fn checkpoint(&self, _: &Call, request: CheckpointTaskRequest) -> Answer<Empty> {
        self.act(&request.id.clone(), |task| task.checkpoint(request))
    }

    fn connect(&self, _: &Call, request: ConnectRequest) -> Answer<ConnectResponse> {
        Ok(ConnectResponse {
            shim_pid: std::process::id(),
            task_pid: self.task(&request.id).map_or(0, |task| task.pid()),
            ..Default::default()
        })
    }

    /// Engines call it after deleting each task, and take a closed connection for success.
    fn shutdown(&self, _: &Call, _: ShutdownRequest) -> Answer<Empty> {
        self.shim.events.flush();
        let tasks = self.tasks.lock().unwrap();
        if tasks.is_empty() {
            self.shim.socket.remove();
            std::process::exit(0);
        }
        Ok(Empty::new())
    }
}
