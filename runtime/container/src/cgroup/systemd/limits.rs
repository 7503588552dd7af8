//! The unit properties that say what a cgroup's files now say.
//!
//! systemd rewrites those files from its properties whenever it reloads. Reading them back, and not
//! the spec, means that partial updates and `unified` keys need no translation of their own.

use oci_spec::runtime::LinuxResources;

use super::manager::{Property, property};
use crate::cgroup::Cgroup;
use crate::cgroup::files::{read, write};
use crate::{Error, Result};

const INFINITY: u64 = u64::MAX;
const SECOND: u64 = 1_000_000;
/// The weight that makes a cgroup idle, from systemd 252 on.
pub const IDLE_WEIGHT: u64 = 0;

/// Files that hold one number, or "max", and their properties.
const NUMBERS_V2: [(&str, &str); 7] = [
    ("memory.min", "MemoryMin"),
    ("memory.low", "MemoryLow"),
    ("memory.high", "MemoryHigh"),
    ("memory.max", "MemoryMax"),
    ("memory.swap.max", "MemorySwapMax"),
    ("memory.zswap.max", "MemoryZSwapMax"),
    ("pids.max", "TasksMax"),
];
const NUMBERS_V1: [(&str, &str); 4] = [
    ("memory.limit_in_bytes", "MemoryLimit"),
    ("cpu.shares", "CPUShares"),
    ("blkio.weight", "BlockIOWeight"),
    ("pids.max", "TasksMax"),
];
/// How v1 shows that memory has no limit: the largest signed number, rounded down to a page.
const UNLIMITED_V1: u64 = (1 << 63) - (1 << 16);

impl Cgroup {
    /// `None` if the cgroup lacks the controller that the file is named after.
    pub(super) fn setting(&self, file: &str) -> Option<String> {
        read(self.dir(file.split('.').next()?)?, file).ok()
    }

    pub(super) fn limit_properties(&self) -> Vec<Property> {
        let numbers: &[_] = if self.unified {
            &NUMBERS_V2
        } else {
            &NUMBERS_V1
        };
        let mut properties: Vec<Property> = numbers
            .iter()
            .filter_map(|(file, name)| Some(property(name, number(&self.setting(file)?)?)))
            // Only systemd 253 and later know this one, or touch its file.
            .filter(|each| *each != property("MemoryZSwapMax", INFINITY))
            .collect();
        if let Some((quota, period)) = self.cpu_bandwidth() {
            properties.push(property("CPUQuotaPeriodUSec", period));
            properties.push(property("CPUQuotaPerSecUSec", per_second(quota, period)));
        }
        if self.unified {
            properties.extend(
                self.cpu_weight()
                    .map(|weight| property("CPUWeight", weight)),
            );
            properties.extend(self.io_weight().map(|weight| property("IOWeight", weight)));
            for (file, name) in [
                ("cpuset.cpus", "AllowedCPUs"),
                ("cpuset.mems", "AllowedMemoryNodes"),
            ] {
                let mask = self.setting(file).and_then(|list| bit_mask(&list));
                properties.extend(mask.map(|mask| property(name, mask)));
            }
        }
        properties
    }

    /// To systemd, idleness is one of the weights, so asking for another weight ends it.
    pub(in crate::cgroup) fn end_idleness_for_weight(
        &self,
        resources: &LinuxResources,
    ) -> Result<()> {
        let cpu = resources.cpu().clone().unwrap_or_default();
        let key = |file| {
            resources
                .unified()
                .as_ref()?
                .get(file)
                .map(|value| value.trim())
        };
        if self.scope.is_none()
            || !self.unified
            || cpu.shares().is_none() && key("cpu.weight").is_none()
        {
            return Ok(());
        }
        if cpu.idle() == Some(1) || key("cpu.idle") == Some("1") {
            log::warn!(
                "unable to apply both a CPU weight and cpu.idle to systemd; the cgroup will be idle"
            );
        }
        match self.cpu_weight() {
            Some(IDLE_WEIGHT) => write(self.required_dir("cpu")?, "cpu.idle", 0),
            _ => Ok(()),
        }
    }

    fn cpu_bandwidth(&self) -> Option<(u64, u64)> {
        if self.unified {
            let both = self.setting("cpu.max")?;
            let (quota, period) = both.split_once(' ')?;
            return number(quota).zip(number(period));
        }
        number(&self.setting("cpu.cfs_quota_us")?).zip(number(&self.setting("cpu.cfs_period_us")?))
    }

    fn cpu_weight(&self) -> Option<u64> {
        match self.setting("cpu.idle").as_deref() {
            Some("1") => Some(IDLE_WEIGHT),
            _ => number(&self.setting("cpu.weight")?),
        }
    }

    /// systemd derives BFQ's weight from this one, dividing by 11 what is above the default of 100.
    /// Where BFQ exists, the spec's weight went to its file.
    fn io_weight(&self) -> Option<u64> {
        let default_in = |file| {
            number(
                self.setting(file)?
                    .lines()
                    .next()?
                    .strip_prefix("default ")?,
            )
        };
        let to_bfq = |weight: u64| weight.min(100) + weight.saturating_sub(100) / 11;
        match (default_in("io.weight"), default_in("io.bfq.weight")) {
            (Some(weight), Some(bfq)) if bfq == 100 || bfq == to_bfq(weight) => Some(weight),
            (_, Some(bfq)) => Some(bfq.min(100) + bfq.saturating_sub(100) * 11),
            (weight, None) => weight,
        }
    }
}

fn number(text: &str) -> Option<u64> {
    match text {
        "max" | "-1" => Some(INFINITY),
        _ => text.parse().ok().map(|number| {
            if number < UNLIMITED_V1 {
                number
            } else {
                INFINITY
            }
        }),
    }
}

/// systemd stores whole percents of a processor. Rounding up leaves room for a child's equal quota.
fn per_second(quota: u64, period: u64) -> u64 {
    let exact = quota
        .checked_mul(SECOND)
        .and_then(|time| time.checked_div(period));
    exact.map_or(INFINITY, |exact| exact.next_multiple_of(SECOND / 100))
}

/// A list such as `0-3,8` as bytes, lowest first.
fn bit_mask(list: &str) -> Option<Vec<u8>> {
    let mut mask = Vec::new();
    for range in list.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        for bit in first.parse::<usize>().ok()?..=last.parse().ok()? {
            mask.resize(mask.len().max(bit / 8 + 1), 0);
            mask[bit / 8] |= 1 << (bit % 8);
        }
    }
    Some(mask)
}

/// The properties for v1's `devices.list`, which must be a list of allowances.
pub fn device_properties(list: &str) -> Result<Vec<Property>> {
    let allowance = |line: &str| {
        let (kind, rest) = line.split_once(' ')?;
        let (numbers, access) = rest.split_once(' ')?;
        let kind = if kind == "b" { "block" } else { "char" };
        let device = match numbers.split_once(':')? {
            (major, "*") => format!("{kind}-{major}"),
            ("*", _) => return None,
            _ => format!("/dev/{kind}/{numbers}"),
        };
        Some((device, access.to_owned()))
    };
    let allowed = list.lines().map(|line| {
        allowance(line).ok_or_else(|| {
            Error::Spec(format!(
                "systemd cannot keep the device rule {line:?} on cgroup v1"
            ))
        })
    });
    Ok(vec![
        property("DevicePolicy", "strict"),
        // An empty list clears the property, and any other is added to it.
        property("DeviceAllow", Vec::<(String, String)>::new()),
        property("DeviceAllow", allowed.collect::<Result<Vec<_>>>()?),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_rounds_up_to_a_whole_percent() {
        assert_eq!(per_second(50_000, 100_000), 500_000);
        assert_eq!(per_second(12_345, 100_000), 130_000);
        assert_eq!(per_second(INFINITY, 100_000), INFINITY);
    }

    #[test]
    fn a_processor_list_becomes_a_mask() {
        assert_eq!(bit_mask("0-2,9"), Some(vec![0b111, 0b10]));
        assert_eq!(bit_mask(""), Some(Vec::new()));
    }

    #[test]
    fn a_minor_number_of_every_major_is_refused() {
        assert!(device_properties("c 1:3 rwm\nb *:* m\nc 136:* rw").is_ok());
        assert!(device_properties("c *:3 r").is_err());
    }
}
