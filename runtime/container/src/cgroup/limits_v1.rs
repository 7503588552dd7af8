//! Limits on cgroup v1, where each controller has its own folder.

use std::path::Path;

use oci_spec::runtime::{LinuxBlockIo, LinuxCpu, LinuxMemory, LinuxResources};
use rustix::io::Errno;

use super::Cgroup;
use super::files::{read, write};
use super::limits::throttles;
use crate::{Error, Result};

impl Cgroup {
    pub(super) fn set_v1(&self, resources: &LinuxResources) -> Result<()> {
        resources
            .memory()
            .iter()
            .try_for_each(|memory| self.set_memory(memory))?;
        resources
            .cpu()
            .iter()
            .try_for_each(|cpu| self.set_cpu(cpu))?;
        resources
            .block_io()
            .iter()
            .try_for_each(|io| self.set_block_io(io))?;
        let pids = resources.pids().map(|pids| {
            if pids.limit() < 0 {
                "max".into()
            } else {
                pids.limit().to_string()
            }
        });
        self.set("pids.max", pids)?;
        if let Some(network) = resources.network() {
            self.set("net_cls.classid", network.class_id())?;
            for entry in network.priorities().iter().flatten() {
                self.set(
                    "net_prio.ifpriomap",
                    Some(format!("{} {}", entry.name(), entry.priority())),
                )?;
            }
        }
        Ok(())
    }

    /// Writes a value, if there is one, to a file that is named after its controller.
    fn set(&self, file: &str, value: Option<impl ToString>) -> Result<()> {
        let controller = file.split('.').next().unwrap_or(file);
        value.map_or(Ok(()), |value| {
            write(self.required_dir(controller)?, file, value)
        })
    }

    /// Sets two values that the kernel checks against each other, in whichever order it takes them.
    fn set_pair(
        &self,
        first: (&str, Option<String>),
        second: (&str, Option<String>),
    ) -> Result<()> {
        let refused = match self.set(first.0, first.1.as_ref()) {
            Err(error) if error.is(Errno::INVAL) && second.1.is_some() => true,
            other => other.map(|()| false)?,
        };
        self.set(second.0, second.1)?;
        self.set(first.0, first.1.filter(|_| refused))
    }

    fn set_memory(&self, memory: &LinuxMemory) -> Result<()> {
        const SWAP: &str = "memory.memsw.limit_in_bytes";
        let has_swap = self
            .dir("memory")
            .is_some_and(|dir| dir.join(SWAP).exists());
        // Lifting the limit lifts the one on memory and swap together, which may not be lower.
        let swap = memory
            .swap()
            .or(memory.limit().filter(|limit| *limit == -1))
            .filter(|swap| has_swap || *swap != -1);
        self.set_pair(
            ("memory.limit_in_bytes", text(memory.limit())),
            (SWAP, text(swap)),
        )
        .map_err(
            |error| match self.dir("memory").filter(|_| error.is(Errno::BUSY)) {
                Some(dir) => too_low(dir, memory.limit().unwrap_or_default()),
                None => error,
            },
        )?;
        self.set("memory.kmem.tcp.limit_in_bytes", memory.kernel_tcp())?;
        self.set("memory.soft_limit_in_bytes", memory.reservation())?;
        self.set(
            "memory.swappiness",
            memory.swappiness().filter(|value| *value != u64::MAX),
        )?;
        self.set(
            "memory.oom_control",
            memory.disable_oom_killer().map(u8::from),
        )
    }

    fn set_cpu(&self, cpu: &LinuxCpu) -> Result<()> {
        self.set("cpuset.cpus", cpu.cpus().as_ref())?;
        self.set("cpuset.mems", cpu.mems().as_ref())?;
        // An idle cgroup takes no shares.
        self.set("cpu.idle", cpu.idle().filter(|idle| *idle == 0))?;
        self.set("cpu.shares", cpu.shares())?;
        self.set("cpu.idle", cpu.idle().filter(|idle| *idle != 0))?;
        // The burst may not exceed the quota, so it goes before a lower one or after a higher one.
        let burst_is_set = self.set("cpu.cfs_burst_us", cpu.burst()).is_ok();
        self.set_pair(
            ("cpu.cfs_period_us", text(cpu.period())),
            ("cpu.cfs_quota_us", text(cpu.quota())),
        )?;
        self.set("cpu.cfs_burst_us", cpu.burst().filter(|_| !burst_is_set))?;
        self.set_pair(
            ("cpu.rt_period_us", text(cpu.realtime_period())),
            ("cpu.rt_runtime_us", text(cpu.realtime_runtime())),
        )
    }

    fn set_block_io(&self, io: &LinuxBlockIo) -> Result<()> {
        let has_cfq = self.required_dir("blkio")?.join("blkio.weight").exists();
        let prefix = if has_cfq { "blkio" } else { "blkio.bfq" };
        self.set(&format!("{prefix}.weight"), io.weight())?;
        self.set("blkio.leaf_weight", io.leaf_weight())?;
        for device in io.weight_device().iter().flatten() {
            let line = |weight: Option<u16>| {
                weight
                    .filter(|weight| *weight != 0)
                    .map(|weight| format!("{}:{} {weight}", device.major(), device.minor()))
            };
            self.set(&format!("{prefix}.weight_device"), line(device.weight()))?;
            self.set("blkio.leaf_weight_device", line(device.leaf_weight()))?;
        }
        throttles(io).try_for_each(|(_, file, device)| {
            self.set(
                file,
                Some(format!(
                    "{}:{} {}",
                    device.major(),
                    device.minor(),
                    device.rate()
                )),
            )
        })
    }
}

fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn too_low(dir: &Path, limit: i64) -> Error {
    let usage = read(dir, "memory.usage_in_bytes").unwrap_or_default();
    Error::Refused(format!(
        "unable to set memory limit to {limit} (current usage: {usage})"
    ))
}
