use std::fs::{self, File};
use std::path::Path;

use super::*;

fn open(path: &Path) -> Log {
    let file = File::options().read(true).write(true).open(path);
    Log::new(file.unwrap(), "job")
}

fn verify(text: &str) -> Result<u64, Break> {
    let mut chain = Chain::default();
    let mut lines = text.split_inclusive('\n');
    lines.try_for_each(|line| chain.follow("job", line.as_bytes()))?;
    Ok(chain.length)
}

fn exec(argument: &str) -> Event {
    let args = vec![argument.to_owned()];
    Event::Exec { args, uid: 0 }
}

#[test]
fn writers_that_take_turns_make_one_chain() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::thread::scope(|scope| {
        for size in [1, 100, 3000] {
            let mut log = open(file.path());
            let event = exec(&"x".repeat(size));
            scope.spawn(move || (0..100).for_each(|_| log.record(&event).unwrap()));
        }
    });
    assert_eq!(verify(&fs::read_to_string(&file).unwrap()), Ok(300));
}

#[test]
fn half_a_record_is_cut_off_by_the_next_writer() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for count in 1..=2 {
        let torn = fs::read_to_string(&file).unwrap() + "{\"version\":1,\"se";
        assert_eq!(verify(&torn), Err(Break::Malformed));
        fs::write(&file, torn).unwrap();
        open(file.path()).record(&Event::Start).unwrap();
        assert_eq!(verify(&fs::read_to_string(&file).unwrap()), Ok(count));
    }
}

#[test]
fn quoted_text_stays_data() {
    let hostile = "\"}\n{\"event\":\"delete\",\"hash\":\"\u{1b}[2J\u{9b}\u{7f}\u{202e}😀";
    let file = tempfile::NamedTempFile::new().unwrap();
    open(file.path()).record(&exec(hostile)).unwrap();
    let text = fs::read_to_string(&file).unwrap();
    assert_eq!(verify(&text), Ok(1));
    assert!(
        text.trim_end()
            .bytes()
            .all(|it| (b' '..=b'~').contains(&it))
    );
    let record: serde_json::Value = serde_json::from_str(&text).unwrap();
    assert_eq!(record["args"][0], hostile);
}

/// The fixture is what a release wrote. It never changes: a new format gets a new one.
#[test]
fn format_1_verifies_and_each_kind_of_change_is_found() {
    let text = include_str!("../fixtures/audit-1.jsonl");
    let lines: Vec<_> = text.split_inclusive('\n').collect();
    assert_eq!(verify(text), Ok(lines.len() as u64));
    for (changed, expected) in [
        (text.replacen("denied", "allowed", 1), Break::Changed),
        (lines[1..].concat(), Break::OutOfPlace),
        ([lines[0], lines[2]].concat(), Break::OutOfPlace),
        ([lines[0], lines[0]].concat(), Break::OutOfPlace),
        (
            text.replace("\"version\":1", "\"version\":2"),
            Break::Format(2),
        ),
    ] {
        assert_eq!(verify(&changed), Err(expected));
    }
    let other = Chain::default().follow("other", lines[0].as_bytes());
    assert_eq!(other, Err(Break::Foreign));
}
