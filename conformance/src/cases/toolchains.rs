//! What vetted code usually needs, in a Debian root.

use super::workloads::debian;
use crate::harness::{Case, json};

cases![
    python_runs_threads_processes_and_sockets,
    node_runs_workers_children_and_a_server,
    git_commits_clones_and_packs,
    gcc_builds_a_threaded_program_that_runs,
];

/// Runs `command` in a folder that holds `source` under `name`, and returns its output.
#[track_caller]
fn run(case: &Case, name: &str, source: &str, command: &str) -> String {
    case.file(&format!("job/{name}"), source);
    let shared_memory = json!({"destination": "/dev/shm", "type": "tmpfs", "source": "shm"});
    debian(case, &["sh", "-ec", command])
        .push("/mounts", shared_memory)
        .bind(&case.path("job"), "/job", "rw")
        .set("/process/cwd", "/job")
        .run()
        .succeeds()
}

fn python_runs_threads_processes_and_sockets(case: &Case) {
    let source = r#"
import concurrent.futures, multiprocessing, socket, subprocess

if __name__ == "__main__":
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        print(sum(threads.map(abs, range(-10, 0))))
    for method in ["fork", "spawn"]:
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(sum(pool.map(abs, range(-10, 0))))
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).send(b"55")
        print(server.accept()[0].recv(2).decode())
    print(subprocess.check_output(["echo", "55"], text=True), end="")
"#;
    let output = run(case, "main.py", source, "python3 main.py");
    assert_eq!(output, "55\n".repeat(5));
}

fn node_runs_workers_children_and_a_server(case: &Case) {
    let source = r#"
const { once } = require("events"), net = require("net"), { Worker } = require("worker_threads");
(async () => {
    await require("fs/promises").writeFile("note", "file");
    console.log(require("child_process").execSync("cat note").toString());
    const worker = new Worker("require('worker_threads').parentPort.postMessage('worker')", { eval: true });
    console.log(...await once(worker, "message"));
    const server = net.createServer(client => client.end("server")).listen(0, "127.0.0.1");
    await once(server, "listening");
    console.log(String(await once(net.connect(server.address().port, "127.0.0.1"), "data")));
    console.log(Object.keys(require("os").networkInterfaces()).join());
    server.close();
})();
"#;
    let output = run(case, "main.js", source, "node main.js");
    assert_eq!(output, "file\nworker\nserver\nlo\n");
}

fn git_commits_clones_and_packs(case: &Case) {
    let command = "git init -q -b main; git add note
        git -c user.name=Test -c user.email=test@example.org commit -q -m First
        git gc -q; git clone -q file:///job /tmp/copy; git -C /tmp/copy log --format=%s
        cat /tmp/copy/note";
    assert_eq!(run(case, "note", "kept\n", command), "First\nkept\n");
}

fn gcc_builds_a_threaded_program_that_runs(case: &Case) {
    let source = r#"
#include <pthread.h>
#include <stdio.h>
static void *greet(void *text) { puts(text); return 0; }
int main(void) {
    pthread_t thread;
    return pthread_create(&thread, 0, greet, "built") || pthread_join(thread, 0);
}
"#;
    let output = run(case, "main.c", source, "gcc -O2 -pthread main.c; ./a.out");
    assert_eq!(output, "built\n");
}
