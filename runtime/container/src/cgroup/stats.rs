//! A cgroup's statistics, in the shape that `runc events` prints. Times are in nanoseconds.

use std::collections::BTreeMap;
use std::path::Path;

use libcgroups::stats::{parse_single_value, supported_page_sizes};
use serde_json::{Map, Value, json};

use super::{Cgroup, read};

/// /proc's clock ticks, in which v1 counts user and system time.
const NANOSECONDS_PER_TICK: u64 = 10_000_000;

impl Cgroup {
    /// A figure that this kernel does not keep is zero.
    pub fn stats(&self) -> Value {
        let dir = |controller: &str| self.dir(controller).unwrap_or(Path::new("/dev/null"));
        let sizes = supported_page_sizes()
            .unwrap_or_default()
            .into_iter()
            .filter(|_| self.dir("hugetlb").is_some());
        let hugetlb: Map<String, Value> = sizes
            .map(|size| {
                (
                    size.clone(),
                    self.usage(dir("hugetlb"), &format!("hugetlb.{size}")),
                )
            })
            .collect();
        let pids_limit = Some(number(dir("pids"), "pids.max")).filter(|limit| *limit != u64::MAX);
        json!({
            "cpu": if self.unified { cpu_v2(dir("cpu")) } else { cpu_v1(dir("cpu"), dir("cpuacct")) },
            "cpuset": { "cpus": list(dir("cpuset"), "cpuset.cpus"), "mems": list(dir("cpuset"), "cpuset.mems") },
            "memory": self.memory(dir("memory")),
            "pids": { "current": number(dir("pids"), "pids.current"), "limit": pids_limit.unwrap_or(0) },
            "blkio": if self.unified { io_v2(dir("io")) } else { io_v1(dir("blkio")) },
            "hugetlb": hugetlb,
        })
    }

    fn usage(&self, dir: &Path, prefix: &str) -> Value {
        let get = |suffix: &str| number(dir, &format!("{prefix}.{suffix}"));
        if self.unified {
            let failures = table(dir, &format!("{prefix}.events"))
                .get("max")
                .copied()
                .unwrap_or(0);
            json!({ "limit": get("max"), "usage": get("current"), "max": get("peak"), "failcnt": failures })
        } else {
            json!({ "limit": get("limit_in_bytes"), "usage": get("usage_in_bytes"), "max": get("max_usage_in_bytes"), "failcnt": get("failcnt") })
        }
    }

    fn memory(&self, dir: &Path) -> Value {
        let raw = table(dir, "memory.stat");
        let usage = self.usage(dir, "memory");
        let mut swap = self.usage(
            dir,
            if self.unified {
                "memory.swap"
            } else {
                "memory.memsw"
            },
        );
        if self.unified {
            // Readers expect v1's meaning: memory and swap together.
            for key in ["usage", "limit"] {
                swap[key] = json!(
                    swap[key]
                        .as_u64()
                        .unwrap_or(0)
                        .saturating_add(usage[key].as_u64().unwrap_or(0))
                );
            }
        }
        json!({
            "cache": raw.get(if self.unified { "file" } else { "cache" }).unwrap_or(&0),
            "usage": usage,
            "swap": swap,
            "kernel": self.usage(dir, "memory.kmem"),
            "kernelTCP": self.usage(dir, "memory.kmem.tcp"),
            "raw": raw,
            "events": table(dir, "memory.events"),
            "psi": pressure(dir, "memory.pressure"),
        })
    }
}

fn cpu_v2(dir: &Path) -> Value {
    let stat = table(dir, "cpu.stat");
    let count = |key: &str| stat.get(key).copied().unwrap_or(0);
    let time = |key: &str| count(key).saturating_mul(1000);
    json!({
        "usage": { "total": time("usage_usec"), "kernel": time("system_usec"), "user": time("user_usec") },
        "throttling": { "periods": count("nr_periods"), "throttledPeriods": count("nr_throttled"), "throttledTime": time("throttled_usec") },
        "psi": pressure(dir, "cpu.pressure"),
    })
}

fn cpu_v1(cpu: &Path, accounting: &Path) -> Value {
    let (stat, ticks) = (table(cpu, "cpu.stat"), table(accounting, "cpuacct.stat"));
    let count = |key: &str| stat.get(key).copied().unwrap_or(0);
    let time = |key: &str| {
        ticks
            .get(key)
            .map_or(0, |ticks| ticks.saturating_mul(NANOSECONDS_PER_TICK))
    };
    let per_cpu = read(accounting, "cpuacct.usage_percpu").unwrap_or_default();
    let per_cpu: Vec<u64> = per_cpu
        .split_whitespace()
        .filter_map(|time| time.parse().ok())
        .collect();
    json!({
        "usage": { "total": number(accounting, "cpuacct.usage"), "percpu": per_cpu, "kernel": time("system"), "user": time("user") },
        "throttling": { "periods": count("nr_periods"), "throttledPeriods": count("nr_throttled"), "throttledTime": count("throttled_time") },
    })
}

fn io_entry(device: &str, operation: &str, value: &str) -> Option<Value> {
    let (major, minor) = device.split_once(':')?;
    let [major, minor, value] = [major, minor, value].map(|text| text.parse::<u64>().ok());
    Some(json!({ "major": major?, "minor": minor?, "op": operation, "value": value? }))
}

fn io_v2(dir: &Path) -> Value {
    let stat = read(dir, "io.stat").unwrap_or_default();
    let entries = |read_key: &str, write_key: &str| -> Vec<Value> {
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
    json!({
        "ioServiceBytesRecursive": entries("rbytes", "wbytes"),
        "ioServicedRecursive": entries("rios", "wios"),
        "psi": pressure(dir, "io.pressure"),
    })
}

fn io_v1(dir: &Path) -> Value {
    let entries = |file: &str| -> Vec<Value> {
        let entry = |line: &str| {
            let mut fields = line.split(' ');
            io_entry(fields.next()?, fields.next()?, fields.next()?)
        };
        read(dir, file)
            .unwrap_or_default()
            .lines()
            .filter_map(entry)
            .collect()
    };
    json!({
        "ioServiceBytesRecursive": entries("blkio.throttle.io_service_bytes_recursive"),
        "ioServicedRecursive": entries("blkio.throttle.io_serviced_recursive"),
    })
}

/// Lines such as `some avg10=0.00 total=5`, or null without pressure accounting.
fn pressure(dir: &Path, file: &str) -> Value {
    let Ok(text) = read(dir, file) else {
        return Value::Null;
    };
    let figures = |fields: &str| -> Value {
        fields
            .split(' ')
            .filter_map(|field| field.split_once('='))
            .filter_map(|(key, value)| Some((key, value.parse::<serde_json::Number>().ok()?)))
            .collect()
    };
    text.lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(kind, fields)| (kind, figures(fields)))
        .collect()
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
