//! Reading a cgroup's statistics.

use std::collections::BTreeMap;
use std::path::Path;

use libcgroups::stats::{parse_single_value, supported_page_sizes};

use super::Cgroup;
use super::figures::{
    BlockIo, Cpu, CpuUsage, Cpuset, IoEntry, Memory, Pids, Pressure, Stall, Stats, Throttling,
    Usage,
};
use super::files::read;

/// /proc's clock ticks, in which v1 counts user and system time.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

impl Cgroup {
    /// A figure that this kernel does not keep is zero.
    pub fn stats(&self) -> Stats {
        let dir = |controller: &str| self.dir(controller).unwrap_or(Path::new("/dev/null"));
        let sizes = self
            .dir("hugetlb")
            .and_then(|_| supported_page_sizes().ok());
        let huge_pages = |size: String| {
            let usage = self.usage(dir("hugetlb"), &format!("hugetlb.{size}"));
            (size, usage)
        };
        let (cpu, blkio) = if self.unified {
            (cpu_v2(dir("cpu")), io_v2(dir("io")))
        } else {
            (cpu_v1(dir("cpu"), dir("cpuacct")), io_v1(dir("blkio")))
        };
        let pids_limit = Some(number(dir("pids"), "pids.max")).filter(|limit| *limit != u64::MAX);
        Stats {
            cpu,
            cpuset: Cpuset {
                cpus: list(dir("cpuset"), "cpuset.cpus"),
                mems: list(dir("cpuset"), "cpuset.mems"),
            },
            memory: self.memory(dir("memory")),
            pids: Pids {
                current: number(dir("pids"), "pids.current"),
                limit: pids_limit.unwrap_or(0),
            },
            blkio,
            hugetlb: sizes.into_iter().flatten().map(huge_pages).collect(),
        }
    }

    fn usage(&self, dir: &Path, prefix: &str) -> Usage {
        let get = |suffix: &str| number(dir, &format!("{prefix}.{suffix}"));
        if self.unified {
            Usage {
                limit: get("max"),
                usage: get("current"),
                max: get("peak"),
                failcnt: line(&table(dir, &format!("{prefix}.events")), "max"),
            }
        } else {
            Usage {
                limit: get("limit_in_bytes"),
                usage: get("usage_in_bytes"),
                max: get("max_usage_in_bytes"),
                failcnt: get("failcnt"),
            }
        }
    }

    fn memory(&self, dir: &Path) -> Memory {
        let (raw, usage) = (table(dir, "memory.stat"), self.usage(dir, "memory"));
        let (cache, swap) = if self.unified {
            let mut swap = self.usage(dir, "memory.swap");
            swap.usage = swap.usage.saturating_add(usage.usage);
            swap.limit = swap.limit.saturating_add(usage.limit);
            (line(&raw, "file"), swap)
        } else {
            (line(&raw, "cache"), self.usage(dir, "memory.memsw"))
        };
        Memory {
            cache,
            usage,
            swap,
            kernel: self.usage(dir, "memory.kmem"),
            kernel_tcp: self.usage(dir, "memory.kmem.tcp"),
            raw,
            events: table(dir, "memory.events"),
            psi: pressure(dir, "memory.pressure"),
        }
    }
}

fn cpu_v2(dir: &Path) -> Cpu {
    let stat = table(dir, "cpu.stat");
    let time = |key: &str| line(&stat, key).saturating_mul(1000);
    Cpu {
        usage: CpuUsage {
            total: time("usage_usec"),
            percpu: Vec::new(),
            kernel: time("system_usec"),
            user: time("user_usec"),
        },
        throttling: throttling(&stat, time("throttled_usec")),
        psi: pressure(dir, "cpu.pressure"),
    }
}

fn cpu_v1(cpu: &Path, accounting: &Path) -> Cpu {
    let (stat, ticks) = (table(cpu, "cpu.stat"), table(accounting, "cpuacct.stat"));
    let time = |key: &str| line(&ticks, key).saturating_mul(NANOSECONDS_PER_TICK);
    let per_cpu = read(accounting, "cpuacct.usage_percpu").unwrap_or_default();
    Cpu {
        usage: CpuUsage {
            total: number(accounting, "cpuacct.usage"),
            percpu: per_cpu.split_whitespace().flat_map(str::parse).collect(),
            kernel: time("system"),
            user: time("user"),
        },
        throttling: throttling(&stat, line(&stat, "throttled_time")),
        psi: None,
    }
}

fn throttling(stat: &BTreeMap<String, u64>, throttled_time: u64) -> Throttling {
    Throttling {
        periods: line(stat, "nr_periods"),
        throttled_periods: line(stat, "nr_throttled"),
        throttled_time,
    }
}

fn io_entry(device: &str, operation: &str, value: &str) -> Option<IoEntry> {
    let (major, minor) = device.split_once(':')?;
    Some(IoEntry {
        major: major.parse().ok()?,
        minor: minor.parse().ok()?,
        op: operation.into(),
        value: value.parse().ok()?,
    })
}

fn io_v2(dir: &Path) -> BlockIo {
    let stat = read(dir, "io.stat").unwrap_or_default();
    let entries = |read_key: &str, write_key: &str| {
        let fields = stat
            .lines()
            .filter_map(|line| line.split_once(' '))
            .flat_map(|(device, fields)| fields.split(' ').map(move |field| (device, field)));
        let entry = |(device, field): (&str, &str)| match field.split_once('=')? {
            (key, value) if key == read_key => io_entry(device, "Read", value),
            (key, value) if key == write_key => io_entry(device, "Write", value),
            _ => None,
        };
        fields.filter_map(entry).collect()
    };
    BlockIo {
        io_service_bytes_recursive: entries("rbytes", "wbytes"),
        io_serviced_recursive: entries("rios", "wios"),
        psi: pressure(dir, "io.pressure"),
    }
}

fn io_v1(dir: &Path) -> BlockIo {
    let entries = |file: &str| {
        let entry = |line: &str| {
            let mut fields = line.split(' ');
            io_entry(fields.next()?, fields.next()?, fields.next()?)
        };
        let text = read(dir, file).unwrap_or_default();
        text.lines().filter_map(entry).collect()
    };
    BlockIo {
        io_service_bytes_recursive: entries("blkio.throttle.io_service_bytes_recursive"),
        io_serviced_recursive: entries("blkio.throttle.io_serviced_recursive"),
        psi: None,
    }
}

/// From lines such as `some avg10=0.00 total=5`, if the kernel accounts for pressure.
fn pressure(dir: &Path, file: &str) -> Option<Pressure> {
    let text = read(dir, file).ok()?;
    let stall = |kind: &str| {
        let fields = text.lines().find_map(|line| line.strip_prefix(kind))?;
        let get = |key| fields.split(' ').find_map(|field| field.strip_prefix(key));
        Some(Stall {
            avg10: get("avg10=")?.parse().ok()?,
            avg60: get("avg60=")?.parse().ok()?,
            avg300: get("avg300=")?.parse().ok()?,
            total: get("total=")?.parse().ok()?,
        })
    };
    Some(Pressure {
        some: stall("some").unwrap_or_default(),
        full: stall("full").unwrap_or_default(),
    })
}

fn line(table: &BTreeMap<String, u64>, key: &str) -> u64 {
    table.get(key).copied().unwrap_or(0)
}

fn number(dir: &Path, file: &str) -> u64 {
    parse_single_value(&dir.join(file)).unwrap_or(0)
}

/// A list such as `0-2,5`, written out.
fn list(dir: &Path, file: &str) -> Vec<u16> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    read(dir, file)
        .unwrap_or_default()
        .split(',')
        .filter_map(range)
        .flatten()
        .collect()
}

/// A file of `key value` lines.
pub(super) fn table(dir: &Path, file: &str) -> BTreeMap<String, u64> {
    let text = read(dir, file).unwrap_or_default();
    text.lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(key, value)| Some((key.to_owned(), value.parse().ok()?)))
        .collect()
}
