//! Merging into a TOML file, which keeps its comments and its order.

use anyhow::{Context, Result, anyhow, bail};
use toml_edit::{DocumentMut, InlineTable, Item, Table, Value};

pub fn parse(text: &str) -> Result<DocumentMut> {
    text.parse().map_err(|error: toml_edit::TomlError| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.split(|&byte| byte == b'\n').count();
        anyhow!("not valid TOML: line {line}: {}", error.message())
    })
}

pub fn merge(text: &str, template: &str) -> Result<String> {
    let mut document = parse(text)?;
    let untouched = document.to_string();
    let closing_comments = document.trailing().as_str().unwrap_or_default();
    let mut end = End {
        position: isize::try_from(text.len())?,
        comments: Some(closing_comments.to_owned()),
    };
    merge_table(
        document.as_item_mut(),
        parse(template)?.as_table(),
        &mut end,
    )?;
    document.set_trailing(end.comments.unwrap_or_default());
    let merged = document.to_string();
    // Printing mends details such as a missing last newline, which is no reason to write.
    Ok(if merged == untouched {
        text.into()
    } else {
        merged
    })
}

/// New tables go after everything else. A setting that is commented out at the end of the file
/// would otherwise end up in one of them.
struct End {
    position: isize,
    /// Until the first new table takes them above itself.
    comments: Option<String>,
}

impl End {
    fn new_table(&mut self, wanted: &Table) -> Item {
        let mut table = Table::new();
        table.set_implicit(wanted.is_implicit());
        self.position += 1;
        table.set_position(Some(self.position));
        if !wanted.is_implicit()
            && let Some(comments) = self.comments.take_if(|comments| !comments.is_empty())
        {
            let ending = if comments.ends_with('\n') { "" } else { "\n" };
            table
                .decor_mut()
                .set_prefix(format!("{comments}{ending}\n"));
        }
        Item::Table(table)
    }
}

fn merge_table(target: &mut Item, wanted: &Table, end: &mut End) -> Result<()> {
    let has_braces = target.is_value();
    let table = target.as_table_like_mut().context("not a table")?;
    for (key, item) in wanted {
        if !table.contains_key(key) {
            let new = match item {
                Item::Table(_) if has_braces => toml_edit::value(InlineTable::new()),
                Item::Table(inner) => end.new_table(inner),
                value => value.clone(),
            };
            table.insert(key, new);
        }
        match (table.get_mut(key), item) {
            (Some(old), Item::Table(inner)) => {
                merge_table(old, inner, end).with_context(|| key.to_owned())?;
            }
            (Some(Item::Value(old)), Item::Value(new)) if names_a_program(key) => update(old, new),
            (Some(Item::Value(_)), _) => {}
            _ => bail!("{key}: a table in place of a value"),
        }
    }
    Ok(())
}

/// These follow the installation. Every other value that is there is the operator's choice.
fn names_a_program(key: &str) -> bool {
    matches!(key, "runtime_type" | "runtime_path") || key.starts_with("runtier")
}

fn update(old: &mut Value, new: &Value) {
    if strings(old) != strings(new) {
        let comments = old.decor().clone();
        *old = new.clone();
        *old.decor_mut() = comments;
    }
}

fn strings(value: &Value) -> Vec<Option<&str>> {
    match value {
        Value::Array(array) => array.iter().map(Value::as_str).collect(),
        single => vec![single.as_str()],
    }
}
