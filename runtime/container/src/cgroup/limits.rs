//! `linux.resources`, other than the device rules.

use std::path::Path;

use libcgroups::common::{CgroupManager, ControllerOpt};
use oci_spec::runtime::{LinuxBlockIo, LinuxResources};

use super::Cgroup;
use super::files::{read, write};
use super::merge::merge;
use crate::{Error, Result};

impl Cgroup {
    /// Sets the limits that `resources` names, and leaves the others as they are.
    pub fn set_limits(&self, resources: &LinuxResources) -> Result<()> {
        let resources = merge(None, resources);
        if resources == LinuxResources::default() {
            return Ok(());
        }
        self.check_applicable(&resources)?;
        self.check_memory_usage(&resources)?;
        self.keep_limits(|| {
            self.end_idleness_for_weight(&resources)?;
            self.write_limits(&resources)
        })
    }

    fn write_limits(&self, resources: &LinuxResources) -> Result<()> {
        if self.unified {
            self.set_v2(resources.clone())?;
        } else if resources.unified().is_some() {
            return Err(Error::Spec(
                "invalid configuration: cannot use unified on cgroup v1".into(),
            ));
        } else {
            self.set_v1(resources)?;
        }
        for limit in resources.hugepage_limits().iter().flatten() {
            let (dir, size) = (self.required_dir("hugetlb")?, limit.page_size());
            let suffix = if self.unified {
                "max"
            } else {
                "limit_in_bytes"
            };
            write(
                dir,
                file_name(&format!("hugetlb.{size}.{suffix}"))?,
                limit.limit(),
            )?;
            let reserved = format!("hugetlb.{size}.rsvd.{suffix}");
            if dir.join(&reserved).exists() {
                write(dir, &reserved, limit.limit())?;
            }
        }
        for (device, limit) in resources.rdma().iter().flatten() {
            let counts = [
                ("hca_handle", limit.hca_handles()),
                ("hca_object", limit.hca_objects()),
            ];
            let counts: String = counts
                .iter()
                .filter_map(|(name, count)| Some(format!(" {name}={}", (*count)?)))
                .collect();
            write(
                self.required_dir("rdma")?,
                "rdma.max",
                format!("{device}{counts}"),
            )?;
        }
        // Last, so that they override. The kernel takes one line in each write.
        let mut files: Vec<_> = resources.unified().iter().flatten().collect();
        // An idle cgroup takes no weight.
        files.sort_by_key(|(file, _)| (*file == "cpu.idle", *file));
        for (file, value) in files {
            let dir = self.required_dir("unified")?;
            value
                .trim_end()
                .split('\n')
                .try_for_each(|line| write(dir, file_name(file)?, format!("{line}\n")))?;
        }
        Ok(())
    }

    fn set_v2(&self, mut resources: LinuxResources) -> Result<()> {
        let first_named = if resources.pids().is_some() {
            "pids"
        } else {
            "resource"
        };
        let dir = self.required_dir(first_named)?;
        if resources.network().is_some() {
            return Err(Error::Spec(
                "linux.resources.network needs cgroup v1".into(),
            ));
        }
        if let Some(io) = resources.block_io() {
            set_io_v2(dir, io)?;
        }
        // libcgroups lifts the limit on swap only together with a limit on memory.
        if let Some(memory) = resources.memory_mut()
            && (memory.swap(), memory.limit()) == (Some(-1), None)
        {
            if dir.join("memory.swap.max").exists() {
                write(dir, "memory.swap.max", "max")?;
            }
            memory.set_swap(None);
        }
        resources
            .set_block_io(None)
            .set_hugepage_limits(None)
            .set_unified(None);
        let options = ControllerOpt {
            resources: &resources,
            disable_oom_killer: false,
            oom_score_adj: None,
            freezer_state: None,
        };
        libcgroups::v2::manager::Manager::new(dir.to_owned(), "".into())
            .and_then(|manager| manager.apply(&options))
            .map_err(|error| Error::library("unable to set the cgroup's limits", &error))
    }

    /// A limit that the kernel would not enforce is an error, never passed over.
    fn check_applicable(&self, resources: &LinuxResources) -> Result<()> {
        let (memory, io) = (resources.memory().unwrap_or_default(), resources.block_io());
        let limits = |value: Option<i64>| value.is_some_and(|bytes| bytes > 0);
        let lacking = [
            ("memory.kernel", limits(memory.kernel())),
            (
                "memory.kernelTCP",
                self.unified && limits(memory.kernel_tcp()),
            ),
            (
                "blockIO.leafWeight",
                self.unified && io.as_ref().is_some_and(|io| io.leaf_weight().is_some()),
            ),
        ];
        match lacking.into_iter().find(|(_, asked)| *asked) {
            Some((field, _)) => Err(Error::Spec(format!(
                "linux.resources.{field} cannot be applied: this host's cgroups have no such limit"
            ))),
            None => Ok(()),
        }
    }

    /// With `checkBeforeUpdate`, a limit that would cause an OOM kill at once is refused.
    fn check_memory_usage(&self, resources: &LinuxResources) -> Result<()> {
        let Some(memory) = resources
            .memory()
            .filter(|memory| self.unified && memory.check_before_update() == Some(true))
        else {
            return Ok(());
        };
        let usage: i64 = read(self.required_dir("memory")?, "memory.current")?
            .parse()
            .unwrap_or(0);
        for (name, limit) in [("memory+swap", memory.swap()), ("memory", memory.limit())] {
            if let Some(limit) = limit.filter(|limit| (1..=usage).contains(limit)) {
                return Err(Error::Refused(format!(
                    "rejecting {name} limit {limit} <= usage {usage}"
                )));
            }
        }
        Ok(())
    }
}

fn set_io_v2(dir: &Path, io: &LinuxBlockIo) -> Result<()> {
    // BFQ has v1's range of 10 to 1000; io.weight runs from 1 to 10000.
    let has_bfq = dir.join("io.bfq.weight").exists();
    let set_weight = |device: &str, weight: u16| {
        if has_bfq {
            write(dir, "io.bfq.weight", format!("{device}{weight}"))
        } else {
            write(
                dir,
                "io.weight",
                format!(
                    "{device}{}",
                    1 + u32::from(weight.saturating_sub(10)) * 9999 / 990
                ),
            )
        }
    };
    io.weight()
        .map_or(Ok(()), |weight| set_weight("", weight))?;
    for device in io.weight_device().iter().flatten() {
        device.weight().map_or(Ok(()), |weight| {
            set_weight(&format!("{}:{} ", device.major(), device.minor()), weight)
        })?;
    }
    for (key, _, device) in throttles(io) {
        let rate = if device.rate() == 0 {
            "max".into()
        } else {
            device.rate().to_string()
        };
        write(
            dir,
            "io.max",
            format!("{}:{} {key}={rate}", device.major(), device.minor()),
        )?;
    }
    Ok(())
}

/// Each throttle with its v2 key and its v1 file.
pub(super) fn throttles(
    io: &LinuxBlockIo,
) -> impl Iterator<Item = (&str, &str, &oci_spec::runtime::LinuxThrottleDevice)> {
    [
        (
            "rbps",
            "blkio.throttle.read_bps_device",
            io.throttle_read_bps_device(),
        ),
        (
            "wbps",
            "blkio.throttle.write_bps_device",
            io.throttle_write_bps_device(),
        ),
        (
            "riops",
            "blkio.throttle.read_iops_device",
            io.throttle_read_iops_device(),
        ),
        (
            "wiops",
            "blkio.throttle.write_iops_device",
            io.throttle_write_iops_device(),
        ),
    ]
    .into_iter()
    .flat_map(|(key, file, devices)| {
        devices
            .iter()
            .flatten()
            .map(move |device| (key, file, device))
    })
}

/// A name from the spec must not lead to another cgroup's files.
fn file_name(name: &str) -> Result<&str> {
    if name.contains('/') {
        return Err(Error::Spec(format!(
            "cgroup resource {name:?} must be a file name (no slashes)"
        )));
    }
    Ok(name)
}
