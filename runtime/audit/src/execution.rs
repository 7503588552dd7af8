//! A kernel's report that it has executed a program. Every tier's has this layout.

use crate::Event;

/// As much as a pipe takes in one piece. A report in a ring buffer ends with its arguments.
pub const REPORT_BYTES: usize = 4096;

// Numbers of 32 bits.
pub const PID_AT: u16 = 0;
pub const PARENT_AT: u16 = 4;
pub const UID_AT: u16 = 8;
/// Of 16 bits.
pub const ARGS_LENGTH_AT: u16 = 12;
/// Filled up with zeros. Of a longer one it has the end, where the name is.
pub const PATH_AT: u16 = 16;
pub const PATH_BYTES: u16 = 496;
/// Each ends with a zero.
pub const ARGS_AT: u16 = PATH_AT + PATH_BYTES;
pub const ARGS_BYTES: u16 = 3584;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Execution<'a> {
    pub pid: u32,
    pub parent: u32,
    pub uid: u32,
    pub path: &'a [u8],
    pub args: Vec<&'a [u8]>,
}

impl Execution<'_> {
    /// What does not fit is cut off.
    pub fn report(&self) -> Vec<u8> {
        let args = self.args.iter().flat_map(|it| it.iter().chain(&[0]));
        let args: Vec<u8> = args.copied().take(ARGS_BYTES.into()).collect();
        let length = args.len().try_into().expect("it has been cut");
        let numbers = [self.pid, self.parent, self.uid, length];
        let mut report = numbers.map(u32::to_le_bytes).concat();
        report.extend(
            self.path
                .rchunks(usize::from(PATH_BYTES) - 1)
                .take(1)
                .flatten(),
        );
        report.resize(ARGS_AT.into(), 0);
        report.extend(args);
        report.resize(REPORT_BYTES, 0);
        report
    }
}

/// The record for any bytes, since a guest may send any.
pub fn event_of(report: &[u8]) -> Event {
    let field = |at: u16, length: u16| {
        let rest = report.get(at.into()..).unwrap_or_default();
        &rest[..rest.len().min(length.into())]
    };
    let number = |at| field(at, 4).try_into().map_or(0, u32::from_le_bytes);
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let length = (field(ARGS_LENGTH_AT, 2).try_into()).map_or(0, u16::from_le_bytes);
    let all = field(ARGS_AT, length.min(ARGS_BYTES));
    let each = all.split_inclusive(|byte| *byte == 0);
    let each = each.map(|it| text(it.strip_suffix(&[0]).unwrap_or(it)));
    let mut path = field(PATH_AT, PATH_BYTES).split(|byte| *byte == 0);
    let path = path.next().unwrap_or_default();
    let mark = if path.len() + 1 < PATH_BYTES.into() {
        ""
    } else {
        "..."
    };
    Event::Process {
        path: format!("{mark}{}", text(path)),
        args: (each.chain((length >= ARGS_BYTES).then(|| "...".into()))).collect(),
        uid: number(UID_AT),
        pid: number(PID_AT),
        parent: number(PARENT_AT),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json, to_value};

    use super::*;

    fn recorded(path: &[u8], args: &[&[u8]]) -> Value {
        let execution = Execution {
            pid: 3,
            parent: 2,
            uid: 1,
            path,
            args: args.into(),
        };
        to_value(event_of(&execution.report())).unwrap()
    }

    #[test]
    fn empty_arguments_and_other_encodings_keep_their_places() {
        let expected = json!({
            "event": "process", "path": "/bin/\u{fffd}", "args": ["", "a b", "\u{fffd}", ""],
            "uid": 1, "pid": 3, "parent": 2,
        });
        assert_eq!(
            recorded(b"/bin/\xff", &[b"", b"a b", b"\xfe", b""]),
            expected
        );
    }

    #[test]
    fn long_arguments_are_cut_with_a_mark() {
        let record = recorded(
            &[&[b'/'; 600][..], b"curl"].concat(),
            &[b"a", &[b'b'; 5000], b"c"],
        );
        assert_eq!(record["path"], format!("...{}curl", "/".repeat(491)));
        assert_eq!(record["args"], json!(["a", "b".repeat(3582), "..."]));
    }

    #[test]
    fn a_report_of_any_length_is_read_within_its_bounds() {
        for length in 0..=2 * REPORT_BYTES {
            let Event::Process { path, args, .. } = event_of(&vec![b'x'; length]) else {
                panic!("{length}");
            };
            assert!(path.len() + args.concat().len() <= REPORT_BYTES);
        }
    }
}
