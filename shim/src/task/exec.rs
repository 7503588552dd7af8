//! Further processes in a task.

use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use containerd_shim_protos::api::{DeleteResponse, ExecProcessRequest, Status};
use containerd_shim_protos::events::task::{TaskExecAdded, TaskExecStarted};
use containerd_shim_protos::topics::{TASK_EXEC_ADDED_EVENT_TOPIC, TASK_EXEC_STARTED_EVENT_TOPIC};
use containerd_shim_protos::ttrpc::Code;
use oci_spec::runtime::Process as ProcessSpec;

use super::process::Exec;
use super::{Process, Task};
use crate::error::{coded, wrong_state};
use crate::helper::Job;
use crate::record::Ending;
use crate::stdio::Names;
use crate::thread::spawn_thread;
use crate::wire;

/// How long the exit of a container waits for those of its execs. In the vm tier, an exec stays
/// until its output has been read.
const EXIT_LIMIT: Duration = Duration::from_secs(2);

impl Task {
    pub fn add_exec(&self, request: ExecProcessRequest) -> Result<()> {
        let exec_id = request.exec_id;
        if exec_id.is_empty() {
            return Err(coded(Code::INVALID_ARGUMENT, "an exec needs an ID"));
        }
        let mut spec: ProcessSpec = wire::unpack_json("process", &request.spec)?;
        spec.set_terminal(Some(request.terminal));
        let names = Names {
            stdin: request.stdin,
            stdout: request.stdout,
            stderr: request.stderr,
            terminal: request.terminal,
        };
        let _turn = self.turn.read().unwrap();
        self.require(&[Status::CREATED, Status::RUNNING], "exec in")?;
        let exec = Arc::new(Exec {
            process: Arc::new(Process::new(names, &self.shim.namespace, &exec_id)?),
            pending: Mutex::new(Some(Job::Exec(spec.into()))),
        });
        let mut execs = self.execs.lock().unwrap();
        let Entry::Vacant(slot) = execs.entry(exec_id.clone()) else {
            return Err(coded(Code::ALREADY_EXISTS, format_args!("id {exec_id}")));
        };
        slot.insert(exec);
        let event = TaskExecAdded {
            container_id: request.id,
            exec_id,
            ..Default::default()
        };
        self.shim
            .events
            .publish(TASK_EXEC_ADDED_EVENT_TOPIC, &event);
        Ok(())
    }

    fn exec(&self, exec_id: &str) -> Result<Arc<Exec>> {
        let found = self.execs.lock().unwrap().get(exec_id).cloned();
        found.ok_or_else(|| {
            coded(
                Code::NOT_FOUND,
                format_args!("process does not exist {exec_id}"),
            )
        })
    }

    /// An empty ID names the first process.
    pub fn process(&self, exec_id: &str) -> Result<Arc<Process>> {
        match exec_id {
            "" => Ok(self.init.clone()),
            _ => Ok(self.exec(exec_id)?.process.clone()),
        }
    }

    pub fn start_exec(self: &Arc<Self>, exec_id: &str) -> Result<u32> {
        let (_turn, exec) = (self.turn.read().unwrap(), self.exec(exec_id)?);
        let mut pending = exec.pending.lock().unwrap();
        let job = pending
            .take()
            .ok_or_else(|| wrong_state("cannot start a process twice"))?;
        let started = self.launch_exec(exec_id, &exec, &job);
        if started.is_err() {
            let _ = exec.process.signal(libc::SIGKILL);
            exec.process.end(Ending::now(Ending::UNKNOWN));
            exec.process.close_streams();
        }
        started.context("OCI runtime exec failed")
    }

    fn launch_exec(self: &Arc<Self>, exec_id: &str, exec: &Exec, job: &Job) -> Result<u32> {
        let child = exec
            .process
            .launch(|stdio| self.subject.launch(job, stdio))?;
        exec.process.life().status = Status::RUNNING;
        let event = TaskExecStarted {
            container_id: self.subject.id.clone(),
            exec_id: exec_id.to_owned(),
            pid: child.pid(),
            ..Default::default()
        };
        self.shim
            .events
            .publish(TASK_EXEC_STARTED_EVENT_TOPIC, &event);
        let (task, process) = (self.clone(), exec.process.clone());
        spawn_thread(move || task.announce_exit(&event.exec_id, &process, child.wait()))?;
        Ok(event.pid)
    }

    pub fn delete_exec(&self, exec_id: &str) -> Result<DeleteResponse> {
        let exec = self.exec(exec_id)?;
        exec.pending.lock().unwrap().take();
        if exec.process.life().status == Status::RUNNING {
            return Err(wrong_state("cannot delete a running process"));
        }
        self.execs.lock().unwrap().remove(exec_id);
        let ending = exec.process.end(Ending::now(Ending::UNKNOWN));
        exec.process.close_streams();
        Ok(ending.of_deleted(exec.process.life().pid))
    }

    /// The IDs of the running execs, with their processes.
    pub fn running_execs(&self) -> Vec<(String, Arc<Process>)> {
        let execs = self.execs.lock().unwrap();
        execs
            .iter()
            .filter(|(_, exec)| exec.process.life().status == Status::RUNNING)
            .map(|(id, exec)| (id.clone(), exec.process.clone()))
            .collect()
    }

    pub(super) fn await_execs(&self) {
        let deadline = Instant::now() + EXIT_LIMIT;
        for (_, process) in self.running_execs() {
            process.wait(&crossbeam_channel::at(deadline));
        }
    }

    /// For those that the engine did not delete before the container.
    pub(super) fn discard_execs(&self) {
        self.await_execs();
        let execs = std::mem::take(&mut *self.execs.lock().unwrap());
        for exec in execs.into_values() {
            exec.process.end(Ending::now(Ending::UNKNOWN));
            exec.process.close_streams();
        }
    }
}
