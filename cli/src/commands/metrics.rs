//! The sandboxes in Prometheus's text format.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use runtier_runtime::lifecycle::{Overview, overviews};

use crate::commands::audit_logs::each_record;
use crate::globals::Globals;
use crate::output::print;

/// Further labels, and the value.
type Sample = (Vec<(&'static str, String)>, u64);

pub fn run(globals: &Globals) -> Result<i32> {
    let all = overviews(&globals.containers()?, &globals.config()?);
    let family =
        |name: &str, kind: &str, help: &str, samples: &dyn Fn(&Overview) -> Vec<Sample>| {
            let name = format!("runtier_{name}");
            let mut text = format!("# HELP {name} {help}\n# TYPE {name} {kind}");
            for sandbox in &all {
                let own = [
                    ("id", sandbox.id.clone()),
                    ("root", sandbox.root.display().to_string()),
                ];
                for (more, value) in samples(sandbox) {
                    let labels: Vec<_> = own.iter().chain(&more).map(label).collect();
                    text += &format!("\n{name}{{{}}} {value}", labels.join(","));
                }
            }
            text
        };
    let bare = |value: Option<u64>| Vec::from_iter(value.map(|it| (Vec::new(), it)));
    let families = [
        family("sandbox_info", "gauge", "What each sandbox is.", &info),
        family(
            "sandbox_memory_bytes",
            "gauge",
            "Its working set on the host.",
            &|it| bare(Some(it.memory_bytes)),
        ),
        family(
            "gateway_up",
            "gauge",
            "Whether its policy's gateway runs.",
            &|it| bare(it.gateway_is_up.map(u64::from)),
        ),
        family(
            "traffic_total",
            "counter",
            "Its lookups, connections and requests, by its audit log.",
            &|it| it.traffic_log.as_deref().map(traffic).unwrap_or_default(),
        ),
    ];
    print(families.join("\n"))
}

fn info(sandbox: &Overview) -> Vec<Sample> {
    let labels = [
        ("pod", sandbox.pod.clone()),
        ("tier", Some(sandbox.tier.to_string())),
        ("tenant", sandbox.tenant.clone()),
        ("policy", sandbox.policy.clone()),
        ("status", Some(sandbox.status.clone())),
    ];
    vec![(
        labels
            .map(|(name, value)| (name, value.unwrap_or_default()))
            .into(),
        1,
    )]
}

fn traffic(log: &Path) -> Vec<Sample> {
    let kinds = ["dns", "connection", "request", "suppressed"].into_iter();
    let keys = kinds.flat_map(|kind| [(kind, "allowed"), (kind, "denied")]);
    let mut counts: BTreeMap<_, _> = keys.map(|key| (key, 0_u64)).collect();
    let read = each_record(log, |record| {
        for ((_, decision), count) in counts.iter_mut().filter(|it| it.0.0 == record.event) {
            let left_out = if *decision == "denied" {
                record.denied
            } else {
                record.allowed
            };
            *count = count.saturating_add(
                left_out.max((record.decision.as_deref() == Some(decision)).into()),
            );
        }
    });
    if let Err(error) = read {
        log::warn!("{error:#}");
        return Vec::new();
    }
    let sample = |((kind, decision), count): ((&str, &str), u64)| {
        (
            vec![("kind", kind.into()), ("decision", decision.into())],
            count,
        )
    };
    counts.into_iter().map(sample).collect()
}

/// The format has no escape for what steers a terminal, so such text is first made printable.
fn label((name, value): &(&str, String)) -> String {
    let printable = format!("{value:.256}").escape_default().to_string();
    format!(
        "{name}=\"{}\"",
        printable.replace('\\', "\\\\").replace('"', "\\\"")
    )
}
