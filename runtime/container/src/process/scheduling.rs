//! How the kernel runs the process: scheduler, I/O priority, CPUs, memory policy and personality.

use libcontainer::process::cpu_affinity::set_cpuset_affinity_from_string;
use libcontainer::process::memory_policy::setup_memory_policy;
use libcontainer::syscall::Syscall;
use libcontainer::syscall::linux::LinuxSyscall;
use nix::sys::personality::{self, Persona};
use oci_spec::runtime::{
    IOPriorityClass, Linux, LinuxPersonalityDomain, LinuxSchedulerFlag as Flag,
    LinuxSchedulerPolicy as Policy, Process, Scheduler, Spec,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::spec::SpecExt;
use crate::{Context, Error, Result, sys};

pub fn apply(spec: &Spec, process: &Process) -> Result<()> {
    if let Some(scheduler) = process.scheduler() {
        set_scheduler(spec, scheduler)?;
    }
    if let Some(priority) = process.io_priority() {
        let class = match priority.class() {
            IOPriorityClass::IoprioClassRt => 1,
            IOPriorityClass::IoprioClassBe => 2,
            IOPriorityClass::IoprioClassIdle => 3,
        };
        LinuxSyscall
            .set_io_priority(class, priority.priority())
            .map_err(|error| Error::library("set ioPriority", &error))?;
    }
    if let Some(wanted) = spec.linux_field(Linux::personality) {
        let domain = match wanted.domain() {
            LinuxPersonalityDomain::PerLinux => 0,
            LinuxPersonalityDomain::PerLinux32 => 8,
        };
        personality::set(Persona::from_bits_retain(domain)).action("set personality")?;
    }
    setup_memory_policy(
        &spec.linux_field(Linux::memory_policy).cloned(),
        &LinuxSyscall,
    )
    .map_err(|error| Error::library("set memoryPolicy", &error))
}

fn set_scheduler(spec: &Spec, scheduler: &Scheduler) -> Result<()> {
    let flag_bit = |flag: &Flag| match flag {
        Flag::SchedResetOnFork => 0x01,
        Flag::SchedFlagReclaim => 0x02,
        Flag::SchedFlagDLOverrun => 0x04,
        Flag::SchedFlagKeepPolicy => 0x08,
        Flag::SchedFlagKeepParams => 0x10,
        Flag::SchedFlagUtilClampMin => 0x20,
        Flag::SchedFlagUtilClampMax => 0x40,
    };
    let attributes = libc::sched_attr {
        // Zero stands for the first version of the structure, which this is.
        size: 0,
        sched_policy: match scheduler.policy() {
            Policy::SchedOther => 0,
            Policy::SchedFifo => 1,
            Policy::SchedRr => 2,
            Policy::SchedBatch => 3,
            Policy::SchedIso => 4,
            Policy::SchedIdle => 5,
            Policy::SchedDeadline => 6,
        },
        sched_flags: scheduler
            .flags()
            .iter()
            .flatten()
            .fold(0, |bits, flag| bits | flag_bit(flag)),
        sched_nice: scheduler.nice().unwrap_or(0),
        sched_priority: scheduler.priority().unwrap_or(0).cast_unsigned(),
        sched_runtime: scheduler.runtime().unwrap_or(0),
        sched_deadline: scheduler.deadline().unwrap_or(0),
        sched_period: scheduler.period().unwrap_or(0),
    };
    let pinned = spec
        .resources()
        .and_then(|resources| resources.cpu().as_ref()?.cpus().as_ref())
        .is_some();
    match sys::set_scheduler(&attributes) {
        Err(error) if pinned && error.raw_os_error() == Some(libc::EPERM) => Err(Error::Spec(
            "process scheduler can't be used together with AllowedCPUs".into(),
        )),
        other => other.action("error setting scheduler"),
    }
}

/// Sheds the caller's pinning. The kernel narrows the mask to the cgroup's cpuset.
pub fn reset_affinity() {
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
    // A deadline task may not change its affinity, and loses nothing by keeping it.
    let _ = sched_setaffinity(None, &all);
}

/// Pins the runtime itself, before it enters the container's cgroup.
pub fn set_initial_affinity(process: &Process) -> Result<()> {
    pin(process
        .exec_cpu_affinity()
        .as_ref()
        .and_then(|affinity| affinity.initial().as_deref()))
}

/// Pins an exec inside the cgroup. With only an initial list it keeps what the cgroup allows of that.
pub fn set_exec_affinity(process: &Process) -> Result<()> {
    match process
        .exec_cpu_affinity()
        .as_ref()
        .and_then(|affinity| affinity.cpu_affinity_final().as_deref())
    {
        Some(cpus) => pin(Some(cpus)),
        None => set_initial_affinity(process).or(Ok(())),
    }
}

fn pin(cpus: Option<&str>) -> Result<()> {
    let Some(cpus) = cpus else { return Ok(()) };
    set_cpuset_affinity_from_string(nix::unistd::Pid::from_raw(0), cpus)
        .map_err(|error| Error::library("set execCPUAffinity", &error))
}
