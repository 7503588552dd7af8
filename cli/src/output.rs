//! Printing lines and tables.

use anyhow::Context;
use anyhow::Result;
use clap::ValueEnum;
use std::fmt::Display;
use std::io::ErrorKind;
use std::io::Write;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Prints a line, and returns the exit status. A reader that has had enough is no error to report.
pub fn print(text: impl Display) -> Result<i32> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(128 + libc::SIGPIPE),
        other => other.map(|()| 0).context("write to stdout"),
    }
}

/// Text that a tenant may have chosen, as one word that cannot steer a terminal.
pub fn cell(text: Option<String>) -> String {
    let escaped = text.map(|it| format!("{it:.256}").escape_default().to_string());
    escaped
        .filter(|it| !it.is_empty())
        .map_or("-".into(), |it| it.replace(' ', "\\u{20}"))
}

pub fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [header.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count() + 3)
            .fold(12, usize::max)
    });
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}
