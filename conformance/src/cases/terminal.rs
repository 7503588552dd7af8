//! Terminals handed to the engine through `--console-socket`.

use crate::harness::{Case, ConsoleSocket, IDLE, Launch, exit_code_of, read};

cases![
    container_gets_typing_resizes_and_ctrl_c,
    exec_gets_a_terminal_of_its_own,
    detached_terminal_needs_a_console_socket,
];

fn container_gets_typing_resizes_and_ctrl_c(case: &Case) {
    // A resize and typed keys may travel apart, so the script waits for the size.
    let script = format!(
        r#"tty; read word; echo "got $word"
        until [ "$(stty size 2>/dev/null)" = "31 97" ]; do sleep 0.1; done
        trap 'exit 8' INT; {IDLE}"#
    );
    let socket = ConsoleSocket::listen(case);
    let bundle = case.shell(&script).set("/process/terminal", true);
    let container = bundle.detach(&["create", "--console-socket", &socket.path]);
    let terminal = socket.terminal();
    container.start();

    terminal.screen.wait_for("/dev/pts/0\r\n");
    terminal.press("hello\r");
    terminal.screen.wait_for("got hello\r\n");
    terminal.resize(31, 97);
    terminal.screen.wait_for("ready\r\n");
    terminal.press("\x03");
    assert_eq!(container.exit_code(), 8);
    // Exactly one terminal echoes and turns newlines into CR LF.
    let screen = terminal.screen.whole();
    assert!(
        screen.starts_with("/dev/pts/0\r\nhello\r\ngot hello\r\nready\r\n"),
        "{screen:?}"
    );
}

fn exec_gets_a_terminal_of_its_own(case: &Case) {
    let container = case.shell(IDLE).start();
    let socket = ConsoleSocket::listen(case);
    let pid_file = case.path("exec.pid");
    let script = r#"tty; until [ "$(stty size 2>/dev/null)" = "31 97" ]; do sleep 0.1; done
        read code; exit $code"#;
    case.command(&["exec", "--tty", "--detach", "--pid-file", &pid_file])
        .args(["--console-socket", &socket.path, &container.id])
        .args(["sh", "-c", script])
        .launch()
        .detached();
    let terminal = socket.terminal();
    terminal.screen.wait_for("/dev/pts/0\r\n");
    terminal.resize(31, 97);
    terminal.press("5\r");
    assert_eq!(exit_code_of(read(&pid_file).parse().unwrap()), 5);
    container.assert_status("running");
}

fn detached_terminal_needs_a_console_socket(case: &Case) {
    let bundle = case.shell("true").set("/process/terminal", true);
    let outcome = bundle.command(&["create"]).finish();
    outcome.fails_naming(&["console socket", "console-socket"]);
}
