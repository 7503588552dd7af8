//! The results in Markdown, with one table for each host.

use crate::figure::{Entry, Figure, Row, Unit};
use crate::race::is_ours;

pub fn render(rows: &[Row]) -> String {
    rows.chunk_by(|left, right| left.host == right.host)
        .map(one_host)
        .collect()
}

fn one_host(rows: &[Row]) -> String {
    let mut versions: Vec<&str> = Vec::new();
    for version in rows.iter().flat_map(|row| &row.versions) {
        if !versions.contains(&version.as_str()) {
            versions.push(version);
        }
    }
    let label = if rows[0].emulated {
        "**Emulated host, so times are only ratios:** "
    } else {
        ""
    };
    let mut text = format!(
        "\n{label}{}, at a load of up to {:.1}.\n{}.\n\n\
         | Work | Subject | Median | p99 | Ratio | Samples |\n|---|---|--:|--:|--:|--:|\n",
        rows[0].host,
        rows.iter().map(|row| row.load).fold(0.0, f64::max),
        versions.join(", "),
    );
    let mut previous = "";
    for figure in rows.iter().flat_map(|row| &row.figures) {
        for entry in &figure.entries {
            let work = Some(&*figure.work).filter(|work| *work != previous);
            let (work, cells) = (work.unwrap_or_default(), cells(figure, entry).join(" | "));
            text += &format!("| {work} | {} | {cells} |\n", entry.subject);
            previous = &figure.work;
        }
    }
    text + "\n"
}

fn cells(figure: &Figure, entry: &Entry) -> [String; 4] {
    let none = String::new;
    if let Some(reason) = &entry.not_run {
        let reason = reason.replace(['|', '\n'], " ");
        return [format!("not run: {reason}"), none(), none(), none()];
    }
    let unit = match figure.unit {
        Unit::Milliseconds => "ms",
        Unit::Mebibytes => "MiB",
    };
    let [median, p99] = match (entry.value, entry.ratio) {
        (Some(value), _) => [value.median, value.p99].map(|value| format!("{value:.1} {unit}")),
        (None, Some(ratio)) => [none(), format!("{:.2} ×", ratio.p99)],
        (None, None) => ["no reference".into(), none()],
    };
    let stress = if is_ours(&entry.subject) { "**" } else { "" };
    let ratio = (entry.ratio).map(|ratio| format!("{stress}{:.2} ×{stress}", ratio.median));
    let ratio = ratio.unwrap_or_default();
    [median, p99, ratio, entry.samples.to_string()]
}
