//! The cases, one file per topic. To add one, write a function and name it in the file's `cases!`.

/// Lists a topic's cases. One that is left out is dead code, which the lints refuse.
macro_rules! cases {
    ($($case:ident),+ $(,)?) => {
        pub const CASES: &[(&str, fn(&Case))] = &[$((stringify!($case), $case)),+];
    };
}

mod bad_input;
mod beyond_runc;
mod check;
mod check_run;
mod confinement;
mod consistency;
mod control;
mod crashes;
mod criu;
mod defences;
mod devices;
mod engine_specs;
mod exec;
mod file_features;
mod files;
mod floor;
mod full_disk;
mod guest_bounds;
mod guest_checkpoints;
mod guest_faults;
mod guest_files;
mod guest_jail;
mod guest_network;
mod guest_pods;
mod guest_size;
mod guest_templates;
mod gvisor;
mod hardened;
mod hooks;
mod host_apparmor;
mod host_rootless;
mod host_systemd;
mod hostile;
mod input_limits;
mod lifecycle;
mod linux_features;
mod logging;
mod network;
mod pods;
mod policy;
mod privileged;
mod process;
mod races;
mod rootless;
mod service;
mod shared_data;
mod signals;
mod slow_crashes;
mod slow_file_suites;
mod slow_host;
mod slow_leaks;
mod slow_races;
mod slow_work;
mod snapshots;
mod stdio;
mod terminal;
mod tiers;
mod toolchains;
mod upgrades;
mod wasm;
mod workloads;
mod written_input;

use crate::harness::isolation::Definition;
use hardened::{
    hardened_calls, hardened_changes, hardened_commands, hardened_refusals, tier_refusals,
};
use hostile::{guest_hostile, slow_floods, slow_hostile_guest};
use policy::{
    policy_audit, policy_choice, policy_clients, policy_cut_off, policy_egress, policy_escapes,
    policy_gateway, policy_operator, policy_processes, policy_replies, policy_requests,
    policy_secrets, policy_switches, policy_trust, policy_wasm, slow_policy_clients,
    slow_policy_floods, slow_policy_trust,
};

use snapshots::{
    slow_crashes_snapshots, snapshot_crashes, snapshot_forks, snapshot_rollbacks, snapshot_store,
    suspension,
};

use wasm::{wasm_cache, wasm_faults, wasm_programs};

macro_rules! topics {
    ($($topic:ident),+ $(,)?) => { [$((stringify!($topic), $topic::CASES)),+] };
}

pub fn all() -> Vec<Definition> {
    let topics = topics![
        stdio,
        process,
        signals,
        files,
        consistency,
        file_features,
        shared_data,
        privileged,
        lifecycle,
        logging,
        bad_input,
        written_input,
        input_limits,
        crashes,
        full_disk,
        races,
        upgrades,
        tiers,
        floor,
        check,
        check_run,
        criu,
        guest_checkpoints,
        suspension,
        snapshot_rollbacks,
        snapshot_forks,
        snapshot_store,
        snapshot_crashes,
        slow_crashes_snapshots,
        guest_faults,
        guest_jail,
        guest_hostile,
        slow_hostile_guest,
        slow_floods,
        slow_policy_clients,
        slow_policy_floods,
        slow_policy_trust,
        guest_files,
        guest_bounds,
        guest_size,
        guest_templates,
        gvisor,
        guest_network,
        guest_pods,
        network,
        pods,
        policy_choice,
        policy_egress,
        policy_secrets,
        policy_replies,
        policy_requests,
        policy_clients,
        policy_trust,
        policy_gateway,
        policy_switches,
        policy_audit,
        policy_processes,
        policy_operator,
        policy_cut_off,
        policy_escapes,
        policy_wasm,
        wasm_programs,
        wasm_faults,
        wasm_cache,
        engine_specs,
        workloads,
        exec,
        terminal,
        control,
        hooks,
        confinement,
        linux_features,
        beyond_runc,
        service,
        defences,
        hardened_calls,
        hardened_changes,
        hardened_commands,
        hardened_refusals,
        tier_refusals,
        toolchains,
        devices,
        rootless,
        host_systemd,
        host_rootless,
        host_apparmor,
        slow_crashes,
        slow_file_suites,
        slow_host,
        slow_leaks,
        slow_races,
        slow_work,
    ];
    let mut all = Vec::new();
    for (topic, cases) in topics {
        all.extend(cases.iter().map(|&(case, body)| Definition {
            name: format!("{topic}::{case}"),
            body,
        }));
    }
    all
}
