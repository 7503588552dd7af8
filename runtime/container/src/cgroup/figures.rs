//! A cgroup's statistics, in the shape that `runc events` prints. Times are in nanoseconds.
//!
//! A figure that is missing is zero, since they may come from the agent of another release.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

macro_rules! figures {
    ($($definition:item)+) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $definition
    )+};
}

figures! {
    pub struct Stats {
        pub cpu: Cpu,
        pub cpuset: Cpuset,
        pub memory: Memory,
        pub pids: Pids,
        pub blkio: BlockIo,
        /// By the size of a page.
        pub hugetlb: BTreeMap<String, Usage>,
    }

    pub struct Cpu {
        pub usage: CpuUsage,
        pub throttling: Throttling,
        pub psi: Option<Pressure>,
    }

    pub struct CpuUsage {
        pub total: u64,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        pub percpu: Vec<u64>,
        pub kernel: u64,
        pub user: u64,
    }

    pub struct Throttling {
        pub periods: u64,
        pub throttled_periods: u64,
        pub throttled_time: u64,
    }

    pub struct Cpuset {
        pub cpus: Vec<u16>,
        pub mems: Vec<u16>,
    }

    pub struct Memory {
        pub cache: u64,
        pub usage: Usage,
        /// Memory and swap together, as cgroup v1 counts.
        pub swap: Usage,
        pub kernel: Usage,
        #[serde(rename = "kernelTCP")]
        pub kernel_tcp: Usage,
        /// The lines of memory.stat, whose names depend on the kernel.
        pub raw: BTreeMap<String, u64>,
        pub events: BTreeMap<String, u64>,
        pub psi: Option<Pressure>,
    }

    pub struct Usage {
        pub limit: u64,
        pub usage: u64,
        pub max: u64,
        pub failcnt: u64,
    }

    pub struct Pids {
        pub current: u64,
        /// Zero if there is none.
        pub limit: u64,
    }

    pub struct BlockIo {
        pub io_service_bytes_recursive: Vec<IoEntry>,
        pub io_serviced_recursive: Vec<IoEntry>,
        pub psi: Option<Pressure>,
    }

    pub struct IoEntry {
        pub major: u64,
        pub minor: u64,
        pub op: String,
        pub value: u64,
    }

    pub struct Pressure {
        pub some: Stall,
        pub full: Stall,
    }

    pub struct Stall {
        pub avg10: f64,
        pub avg60: f64,
        pub avg300: f64,
        pub total: u64,
    }
}

impl Stats {
    /// Passes all of its text through `change`.
    #[must_use]
    pub fn with_names(mut self, change: impl Fn(&str) -> String) -> Self {
        fn rename<T>(map: &mut BTreeMap<String, T>, change: impl Fn(&str) -> String) {
            let entries = std::mem::take(map).into_iter();
            map.extend(entries.map(|(name, value)| (change(&name), value)));
        }
        rename(&mut self.hugetlb, &change);
        rename(&mut self.memory.raw, &change);
        rename(&mut self.memory.events, &change);
        let io = &mut self.blkio;
        for entry in (io.io_service_bytes_recursive.iter_mut()).chain(&mut io.io_serviced_recursive)
        {
            entry.op = change(&entry.op);
        }
        self
    }
}
