use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use oci_spec::runtime::LinuxResources;
use runtier_runtime::{lifecycle, read_json};

use crate::globals::Globals;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Update {
    /// Read the limits from this JSON file, or from stdin for "-", in place of the flags below
    #[arg(short, long, value_name = "FILE")]
    resources: Option<PathBuf>,
    /// The I/O weight, from 10 to 1000
    #[arg(long, value_name = "N")]
    blkio_weight: Option<u16>,
    /// The period of the CPU quota
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_period: Option<u64>,
    /// CPU time in each period; -1 for no limit
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_quota: Option<i64>,
    /// Unused CPU time that may be saved up
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_burst: Option<u64>,
    /// The CPU weight against other containers
    #[arg(long, value_name = "N")]
    cpu_share: Option<u64>,
    /// The period of real-time scheduling
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_period: Option<u64>,
    /// Real-time CPU time in each period
    #[arg(long, value_name = "MICROSECONDS")]
    cpu_rt_runtime: Option<i64>,
    /// 1 to run only when the CPU is otherwise idle, 0 to undo that
    #[arg(long, value_name = "N")]
    cpu_idle: Option<i64>,
    /// The CPUs to use
    #[arg(long, value_name = "LIST")]
    cpuset_cpus: Option<String>,
    /// The memory nodes to use
    #[arg(long, value_name = "LIST")]
    cpuset_mems: Option<String>,
    /// The memory limit, such as 512M; -1 for none
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory: Option<i64>,
    /// The memory to protect from reclaim
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_reservation: Option<i64>,
    /// The limit on memory and swap together; -1 for none
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_swap: Option<i64>,
    #[arg(long, hide = true, value_parser = size)]
    kernel_memory: Option<i64>,
    #[arg(long, hide = true, value_parser = size)]
    kernel_memory_tcp: Option<i64>,
    /// The most processes and threads; -1 for no limit
    #[arg(long, value_name = "N")]
    pids_limit: Option<i64>,
    /// The Intel RDT L3 cache allocation
    #[arg(long, value_name = "SCHEMA")]
    l3_cache_schema: Option<String>,
    /// The Intel RDT memory bandwidth allocation
    #[arg(long, value_name = "SCHEMA")]
    mem_bw_schema: Option<String>,
    id: String,
}

impl Update {
    pub fn run(self, globals: &Globals) -> Result<()> {
        let mut container = globals.container(&self.id)?;
        let change = match &self.resources {
            Some(path) => read_json(path)?,
            None => self.flags_as_resources(),
        };
        lifecycle::update(&mut container, &change)?;
        for schema in [&self.l3_cache_schema, &self.mem_bw_schema]
            .into_iter()
            .flatten()
        {
            lifecycle::update_rdt(&container, schema)?;
        }
        Ok(())
    }

    fn flags_as_resources(&self) -> LinuxResources {
        let mut all = LinuxResources::default();
        (all.cpu_mut().get_or_insert_default())
            .set_period(self.cpu_period)
            .set_quota(self.cpu_quota)
            .set_burst(self.cpu_burst)
            .set_shares(self.cpu_share)
            .set_realtime_period(self.cpu_rt_period)
            .set_realtime_runtime(self.cpu_rt_runtime)
            .set_idle(self.cpu_idle)
            .set_cpus(self.cpuset_cpus.clone().filter(|it| !it.is_empty()))
            .set_mems(self.cpuset_mems.clone().filter(|it| !it.is_empty()));
        (all.memory_mut().get_or_insert_default())
            .set_limit(self.memory)
            .set_reservation(self.memory_reservation)
            .set_swap(self.memory_swap)
            .set_kernel(self.kernel_memory)
            .set_kernel_tcp(self.kernel_memory_tcp);
        (all.block_io_mut().get_or_insert_default()).set_weight(self.blkio_weight);
        if let Some(limit) = self.pids_limit {
            all.pids_mut().get_or_insert_default().set_limit(limit);
        }
        all
    }
}

/// Bytes, from a size such as `1.5g`, `512MB` or `64KiB`. Every unit is a power of 1024.
fn size(text: &str) -> Result<i64, String> {
    if text == "-1" {
        return Ok(-1);
    }
    let lower = text.to_ascii_lowercase();
    let unit_start = lower
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(lower.len());
    let (number, unit) = lower.split_at(unit_start);
    let unit = unit.trim_start();
    let prefix = unit
        .strip_suffix("ib")
        .or(unit.strip_suffix('b'))
        .unwrap_or(unit);
    let bytes = || {
        let power = ["", "k", "m", "g", "t", "p"]
            .iter()
            .position(|known| *known == prefix)?;
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let scaled = format!("{whole}{fraction}")
            .parse::<i128>()
            .ok()?
            .checked_mul(1 << (10 * power))?;
        i64::try_from(scaled / 10_i128.checked_pow(fraction.len().try_into().ok()?)?).ok()
    };
    bytes().ok_or_else(|| "expected a size such as 512M, or -1".into())
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_are_read_as_docker_reads_them() {
        for (text, bytes) in [
            ("1024", 1024),
            ("50M", 50 << 20),
            ("1.5g", 3 << 29),
            ("64 KiB", 64 << 10),
            ("2mb", 2 << 20),
            ("-1", -1),
        ] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        for text in ["", "M", "-2", "1.2.3", "5x", "99999999999p"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
