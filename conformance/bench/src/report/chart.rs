//! The ratios to a peer, as bars in SVG.

use crate::figure::{Entry, Figure, Row};
use crate::race::is_ours;

const WIDTH: f64 = 760.0;
const LINE: f64 = 19.0;
/// Where the bars begin, and the length of one whose ratio is 1.
const ZERO: f64 = 250.0;
const ONE: f64 = 150.0;
/// A longer bar is cut off.
const LONGEST: f64 = 2.8;

pub fn render(rows: &[Row]) -> String {
    let (mut body, mut y) = (String::new(), LINE);
    body += &text(
        10.0,
        y,
        "",
        "Median time as a ratio to the peer's. Shorter is faster.",
    );
    for row in rows.iter().filter(|row| !row.name.ends_with("crowd")) {
        for figure in &row.figures {
            let bars = bars(figure);
            if bars.is_empty() {
                continue;
            }
            y += 1.5 * LINE;
            let note = if row.emulated { " (emulated host)" } else { "" };
            let title = figure.work.replace('`', "") + note;
            body += &text(10.0, y, r#" font-weight="bold""#, &title);
            for (entry, ratio) in bars {
                y += LINE;
                body += &bar(y, entry, ratio);
            }
        }
    }
    let height = y + LINE;
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%" height="100%" fill="#fff"/>
{body}</svg>
"##
    )
}

fn bars(figure: &Figure) -> Vec<(&Entry, f64)> {
    (figure.entries.iter())
        .filter_map(|entry| Some((entry, entry.ratio?.median)))
        .collect()
}

fn bar(y: f64, entry: &Entry, ratio: f64) -> String {
    let colour = if is_ours(&entry.subject) {
        "#1f6feb"
    } else {
        "#afb8c1"
    };
    let (top, length) = (y - 12.0, (ratio.min(LONGEST) * ONE).round());
    let cut = if ratio > LONGEST { "… " } else { "" };
    [
        text(ZERO - 8.0, y, r#" text-anchor="end""#, &entry.subject),
        format!(
            "<rect x=\"{ZERO}\" y=\"{top}\" width=\"{length}\" height=\"15\" fill=\"{colour}\"/>\n"
        ),
        text(ZERO + length + 6.0, y, "", &format!("{cut}{ratio:.2} ×")),
    ]
    .concat()
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    let content = content.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text x=\"{x}\" y=\"{y}\"{attributes}>{content}</text>\n")
}
