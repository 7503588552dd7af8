//! Input, output and exit codes.

use std::fs::File;
use std::io::{self, Read};
use std::process::Stdio;
use std::time::Duration;

use crate::harness::{Case, IDLE, Launch};

cases![
    stdout_stderr_and_exit_code_arrive_apart,
    input_is_answered_line_by_line_until_it_ends,
    absent_input_ends_at_once,
    large_input_comes_back_whole,
    slow_reader_gets_every_byte,
    slow_reader_of_an_exec_without_input_gets_every_byte,
    exit_does_not_wait_for_open_input,
    created_container_keeps_the_pipes_of_create,
];

fn numbered_lines(count: u32) -> String {
    (1..=count).map(|number| format!("{number}\n")).collect()
}

#[track_caller]
fn assert_whole(output: &str, sent: &str) {
    assert!(output == sent, "{} bytes of {}", output.len(), sent.len());
}

fn stdout_stderr_and_exit_code_arrive_apart(case: &Case) {
    let script = "echo out; echo err >&2; echo more >/dev/stdout; printf end >/dev/stderr; exit 42";
    let outcome = case.shell(script).run();
    assert_eq!(outcome.stderr, "err\nend");
    assert_eq!(outcome.exits(42), "out\nmore\n");
}

fn input_is_answered_line_by_line_until_it_ends(case: &Case) {
    let script = r#"while read -r line; do echo "got $line"; done; echo end"#;
    let mut run = case.shell(script).launch();
    for word in ["one", "two"] {
        run.send(&format!("{word}\n"));
        run.wait_for(&format!("got {word}\n"));
    }
    assert_eq!(run.finish().succeeds(), "got one\ngot two\nend\n");
}

fn absent_input_ends_at_once(case: &Case) {
    // A node of our own, because a runtime may chown the input that it inherits.
    case.mount(&["-t", "tmpfs", "tmpfs", &case.folder("dev")]);
    case.busybox(&["mknod", "dev/null", "c", "1", "3"]);
    let null = File::open(case.path("dev/null")).unwrap();
    let mut command = case.shell("cat; echo end").command(&["run"]);
    let run = command.launch_with(null.into(), |stdout| stdout);
    assert_eq!(run.finish().succeeds(), "end\n");
}

fn large_input_comes_back_whole(case: &Case) {
    let input = numbered_lines(300_000) + "\0\r\n\x03\x04";
    let mut run = case.shell("cat").launch();
    run.send_and_close(input.clone().into_bytes());
    let output = run.finish().succeeds();
    assert_whole(&output, &input);
}

struct Slow<R>(R);

impl<R: Read> Read for Slow<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        std::thread::sleep(Duration::from_millis(10));
        let length = buffer.len().min(4096);
        self.0.read(&mut buffer[..length])
    }
}

/// The workload ends while much of its output is still on the way.
fn slow_reader_gets_every_byte(case: &Case) {
    let expected = numbered_lines(150_000);
    let bundle = case.shell("cat /lines; exit 3");
    std::fs::write(bundle.in_root("/lines"), &expected).unwrap();
    let run = bundle.command(&["run"]).launch_with(Stdio::piped(), Slow);
    let output = run.finish().exits(3);
    assert_whole(&output, &expected);
}

fn slow_reader_of_an_exec_without_input_gets_every_byte(case: &Case) {
    let expected = numbered_lines(100_000);
    let bundle = case.shell(IDLE);
    std::fs::write(bundle.in_root("/lines"), &expected).unwrap();
    let container = bundle.start();
    let (ended, _) = io::pipe().unwrap();
    let mut exec = case.command(&["exec", &container.id, "cat", "-", "/lines"]);
    let output = exec.launch_with(ended.into(), Slow).finish().succeeds();
    assert_whole(&output, &expected);
}

fn exit_does_not_wait_for_open_input(case: &Case) {
    let run = case.shell("exit 255").launch();
    assert_eq!(run.exit_code(), 255);
}

fn created_container_keeps_the_pipes_of_create(case: &Case) {
    let mut container = case.shell("cat; echo err >&2; exit 5").create();
    container
        .stdio
        .send_and_close(b"sent before start\n".to_vec());
    container.start();
    assert_eq!(container.exit_code(), 5);
    assert_eq!(container.stdio.stdout.whole(), "sent before start\n");
    assert_eq!(container.stdio.stderr.whole(), "err\n");
}
