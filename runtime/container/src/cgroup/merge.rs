//! Applying a change to a set of limits.

use oci_spec::runtime::{LinuxRdmaBuilder, LinuxResources};

/// For each field, takes the value of `$from` if it has one that `$counts` accepts.
macro_rules! overlay {
    ($to:expr, $from:expr, $counts:expr; $($get:ident $set:ident),+ $(,)?) => {$(
        if let Some(value) = Option::clone(&$from.$get()).filter($counts) {
            $to.$set(Some(value));
        }
    )+};
}

/// Zero, false and an empty list mean "not set", as Docker relies on.
fn is_set<T: Default + PartialEq>(value: &T) -> bool {
    *value != T::default()
}

/// The limits in force after `update` has been applied on top of `current`. The device rules stay,
/// and a section that comes to nothing is left out.
pub fn merge(current: Option<&LinuxResources>, update: &LinuxResources) -> LinuxResources {
    let mut all = current.cloned().unwrap_or_default();
    if let Some(new) = update.memory() {
        let mut memory = all.memory().unwrap_or_default();
        overlay!(memory, new, is_set;
            limit set_limit, reservation set_reservation, swap set_swap,
            kernel set_kernel, kernel_tcp set_kernel_tcp, disable_oom_killer set_disable_oom_killer,
            use_hierarchy set_use_hierarchy, check_before_update set_check_before_update);
        overlay!(memory, new, |_| true; swappiness set_swappiness);
        all.set_memory(Some(memory).filter(is_set));
    }
    if let Some(new) = update.cpu() {
        let mut cpu = all.cpu().clone().unwrap_or_default();
        overlay!(cpu, new, is_set;
            shares set_shares, quota set_quota, period set_period,
            realtime_runtime set_realtime_runtime, realtime_period set_realtime_period);
        overlay!(cpu, new, |_| true; idle set_idle, burst set_burst, cpus set_cpus, mems set_mems);
        all.set_cpu(Some(cpu).filter(is_set));
    }
    if let Some(new) = update.block_io() {
        let mut io = all.block_io().clone().unwrap_or_default();
        overlay!(io, new, is_set;
            weight set_weight, leaf_weight set_leaf_weight, weight_device set_weight_device,
            throttle_read_bps_device set_throttle_read_bps_device,
            throttle_write_bps_device set_throttle_write_bps_device,
            throttle_read_iops_device set_throttle_read_iops_device,
            throttle_write_iops_device set_throttle_write_iops_device);
        all.set_block_io(Some(io).filter(is_set));
    }
    if let Some(new) = update.network() {
        let mut network = all.network().clone().unwrap_or_default();
        overlay!(network, new, is_set; class_id set_class_id, priorities set_priorities);
        all.set_network(Some(network).filter(is_set));
    }
    overlay!(all, update, is_set; pids set_pids, hugepage_limits set_hugepage_limits);
    for (device, new) in update.rdma().iter().flatten().filter(|(_, it)| is_set(*it)) {
        let devices = all.rdma_mut().get_or_insert_default();
        let rdma = devices.entry(device.clone()).or_default();
        let mut both = LinuxRdmaBuilder::default();
        if let Some(count) = new.hca_handles().or(rdma.hca_handles()) {
            both = both.hca_handles(count);
        }
        if let Some(count) = new.hca_objects().or(rdma.hca_objects()) {
            both = both.hca_objects(count);
        }
        *rdma = both.build().expect("no field is required");
    }
    if let Some(files) = update.unified().clone().filter(is_set) {
        all.unified_mut().get_or_insert_default().extend(files);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::parse;

    #[test]
    fn dockers_zeroes_change_nothing() {
        let current = parse(br#"{"memory":{"limit":64},"cpu":{"shares":2,"idle":1}}"#).unwrap();
        let update = parse(br#"{"memory":{"limit":0},"cpu":{"shares":8,"quota":0,"idle":0},"blockIO":{"weight":0}}"#).unwrap();
        let expected: LinuxResources =
            parse(br#"{"memory":{"limit":64},"cpu":{"shares":8,"idle":0}}"#).unwrap();
        assert_eq!(merge(Some(&current), &update), expected);
    }

    #[test]
    fn every_limit_of_the_spec_is_taken() {
        let rates = r#"[{"major":8,"minor":0,"rate":0}]"#;
        let all = format!(
            r#"{{"memory":{{"limit":1,"reservation":2,"swap":3,"kernel":4,"kernelTCP":5,"swappiness":0,
                "disableOOMKiller":true,"useHierarchy":true,"checkBeforeUpdate":true}},
            "cpu":{{"shares":1,"quota":-1,"burst":0,"period":3,"realtimeRuntime":4,"realtimePeriod":5,
                "cpus":"0","mems":"0","idle":0}},
            "blockIO":{{"weight":10,"leafWeight":20,"weightDevice":[{{"major":8,"minor":0,"weight":30}}],
                "throttleReadBpsDevice":{rates},"throttleWriteBpsDevice":{rates},
                "throttleReadIOPSDevice":{rates},"throttleWriteIOPSDevice":{rates}}},
            "network":{{"classID":1,"priorities":[{{"name":"lo","priority":1}}]}},
            "pids":{{"limit":7}},"hugepageLimits":[{{"pageSize":"2MB","limit":0}}],
            "rdma":{{"mlx":{{"hcaHandles":0,"hcaObjects":1}}}},"unified":{{"cpu.max":"max"}}}}"#
        );
        let all: LinuxResources = parse(all.as_bytes()).unwrap();
        assert_eq!(merge(None, &all), all);
    }
}
