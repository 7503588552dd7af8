//! From results to the documentation.

mod chart;
mod table;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;

use crate::figure::Row;
use crate::rows;

const BEGIN: &str = "<!-- make bench writes from here -->\n";
const END: &str = "<!-- to here -->\n";

pub fn print(out: &Path) -> Result<()> {
    print!("{}", table::render(&collect(out, Vec::new())?));
    Ok(())
}

/// Replaces the rows that were measured, and keeps the others.
pub fn publish(out: &Path, docs: &Path) -> Result<()> {
    print(out)?;
    let file = |extension| docs.join("performance").with_extension(extension);
    let rows = collect(out, read(&file("json"))?.unwrap_or_default())?;
    let page = fs::read_to_string(file("md")).context("read performance.md")?;
    let parts = page.split_once(BEGIN).zip(page.split_once(END));
    let ((head, _), (_, tail)) = parts.context("performance.md has lost its markers")?;
    let tables = table::render(&rows);
    fs::write(file("json"), serde_json::to_string_pretty(&rows)? + "\n")?;
    fs::write(file("svg"), chart::render(&rows))?;
    Ok(fs::write(
        file("md"),
        [head, BEGIN, &tables, END, tail].concat(),
    )?)
}

fn collect(out: &Path, mut earlier: Vec<Row>) -> Result<Vec<Row>> {
    let mut all = Vec::new();
    for (name, ..) in rows::ALL {
        let kept = earlier.extract_if(.., |row| row.name == name).next();
        all.extend(read(&out.join(format!("{name}.json")))?.or(kept));
    }
    Ok(all)
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let context = || format!("read {}", path.display());
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        json => serde_json::from_slice(&json.with_context(context)?).with_context(context),
    }
}
