//! The audit folder as a whole.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::commands::audit_logs::{self, Log, each_record};
use crate::globals::Globals;
use crate::output::{Format, cell, print, table};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    id: String,
    tenant: Option<String>,
    policy: Option<String>,
    records: u64,
    denied: u64,
    bytes: u64,
    /// The time of the last record.
    last: Option<String>,
    is_deleted: bool,
}

impl Summary {
    fn of(log: &Log) -> Result<Self> {
        let mut summary = Self {
            id: log.id.clone(),
            bytes: log.path.metadata()?.len(),
            ..Self::default()
        };
        each_record(&log.path, |record| {
            summary.records += 1;
            let is_denial = record.decision.is_some_and(|it| it == "denied");
            summary.denied = summary
                .denied
                .saturating_add(record.denied.max(is_denial.into()));
            summary.tenant = record.tenant.or(summary.tenant.take());
            summary.policy = record.policy.or(summary.policy.take());
            (summary.id, summary.last) = (record.container, Some(record.time));
            summary.is_deleted = record.event == "delete";
        })?;
        Ok(summary)
    }
}

pub fn list(format: Format, globals: &Globals) -> Result<i32> {
    let logs = audit_logs::all(&globals.config()?)?;
    let summaries = logs.iter().map(Summary::of).collect::<Result<Vec<_>>>()?;
    let row = |it: Summary| {
        let [id, tenant, policy, last] = [Some(it.id), it.tenant, it.policy, it.last].map(cell);
        let [records, denied, kib] =
            [it.records, it.denied, it.bytes.div_ceil(1024)].map(|it| it.to_string());
        [id, tenant, policy, records, denied, kib + " KiB", last]
    };
    let header = [
        "ID",
        "TENANT",
        "POLICY",
        "RECORDS",
        "DENIED",
        "SIZE",
        "LAST RECORD",
    ];
    match format {
        Format::Json => print(runtier_audit::ascii(&serde_json::to_string(&summaries)?)),
        Format::Table => print(table(header, summaries.into_iter().map(row))),
    }
}

pub fn prune(age: Duration, globals: &Globals) -> Result<i32> {
    let containers = globals.runtime()?.list_all(true)?;
    let booted = SystemTime::now()
        - rustix::time::clock_gettime(rustix::time::ClockId::Boottime)
            .try_into()
            .unwrap_or(Duration::ZERO);
    for log in audit_logs::all(&globals.config()?)? {
        let written = log.path.metadata()?.modified()?;
        let is_used = containers
            .iter()
            .any(|it| it.audit_path() == Some(&log.path));
        if is_used || written.elapsed().unwrap_or_default() < age {
            continue;
        }
        // Not every live container is listed, and a file with no record is none of ours.
        let summary = Summary::of(&log)?;
        if summary.is_deleted
            || summary.last.is_some() && !summary.id.is_empty() && written < booted
        {
            std::fs::remove_file(&log.path)
                .with_context(|| format!("remove {}", log.path.display()))?;
            print(cell(Some(summary.id)))?;
        }
    }
    Ok(0)
}
