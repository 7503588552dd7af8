//! Secrets that a sandbox can use and cannot see.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::{TOKEN, World, apply, assert_recorded, gateway_of, policy};
use crate::cases::snapshots::{self, snapshot};
use crate::cases::workloads::debian_programs;
use crate::differences::saves_everything;
use crate::harness::{Case, Container, IDLE, Launch, json, lines, read};

cases![
    server_gets_the_token_and_the_sandbox_never_has_it,
    later_policy_brings_secrets_that_no_mount_may_show,
    restored_guest_is_authorised_again_and_keeps_its_placeholder,
    snapshot_brings_no_policy_back_and_a_fork_gets_its_own_placeholder,
];

const CLIENTS: &str = r#"
    api=https://api.example.test; bearer="Authorization: Bearer $API_TOKEN"
    curl -sS -H "$bearer" $api/curl --next -sS -u "me:$API_TOKEN" $api/basic \
        --next -sS -H "$bearer" -d "body=$API_TOKEN" $api/post \
        --next -sS -H "$bearer" -o /dev/null -w '%header{x-seen}\n' $api/mirror | sed "s/$API_TOKEN/placeholder/"
    [ "$(curl -sS -u "me:$API_TOKEN" -w '%header{x-seen}' $api/mirror)" = "Basic $(printf me:$API_TOKEN | base64)" ] || echo shown
    curl -s $api/hang-up; echo $?
    git -c http.extraHeader="$bearer" ls-remote --heads $api/repo | cut -f2
    node -e 'require("https").get(process.argv[1], {headers: {"x-api-key": process.env.API_TOKEN}},
        reply => reply.pipe(process.stdout))' $api/node
    python3 -S /client.py
    curl -sS -H "$bearer" https://other.example.test/elsewhere http://api.example.test/clear
    status() { curl -s -o /dev/null -w '%{http_code}\n' -H "$bearer" "$@"; }
    status https://forged.example.test/unverified
    status -H 'Host: denied.example.test' $api/fronted
    status -X TRACE $api/traced
    echo ready; sleep 1000
"#;

const PYTHON: &str = r#"
import os, socket, ssl, urllib.request
def get(path):
    headers = {"X-Api-Key": os.environ["API_TOKEN"]}
    return urllib.request.urlopen(urllib.request.Request("https://api.example.test" + path, headers=headers))
stream = get("/stream")
print(stream.readline().decode().strip(), len(get("/large").read()))
get("/go-on")
print(stream.read().decode().strip())
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
raw = socket.create_connection(("api.example.test", 443))
upgraded = context.wrap_socket(raw, server_hostname="api.example.test")
upgraded.sendall(b"GET /socket HTTP/1.1\r\nHost: api.example.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
status = upgraded.recv(999).split()[1].decode()
upgraded.sendall(b"\x81\x06frame\n")
print(status, upgraded.recv(999)[2:].decode().strip())
"#;

fn server_gets_the_token_and_the_sandbox_never_has_it(case: &Case) {
    let world = World::new(case);
    let client = case.file("client.py", PYTHON);
    let bundle = world
        .debian("trusted", CLIENTS)
        .bind(&client, "/client.py", "ro");
    let container = bundle.push("/process/env", "API_TOKEN=the image's").start();
    let hello = "hello from api.example.test";
    let expected = format!(
        "{hello}\n{hello}\n{hello}\nBearer placeholder\n52\nrefs/heads/main\n{hello}\nfirst 4194304\nlast\n101 frame
        hello from other.example.test\n{hello}\n502\n403\n403\nready"
    );
    let (said, errors) = (
        container.stdio.stdout.so_far(),
        container.stdio.stderr.so_far(),
    );
    assert_eq!(lines(&said), lines(&expected), "{errors}");

    let placeholder = container.exec("printf %s $API_TOKEN").succeeds();
    let requests = world.internet.requests.entries();
    let request = |path: &str| requests.iter().find(|request| request.contains(path));
    for path in ["/curl", "/post", "/repo/info/refs", "/node", "/stream"] {
        assert!(
            request(path).unwrap().contains(&format!(" {TOKEN}\r\n")),
            "{path}"
        );
    }
    let login = "bWU6cmVhbC10b2tlbi03ZjNhOWM1MWQyZTg0YjYw";
    assert!(
        request("/basic")
            .unwrap()
            .contains(&format!("Basic {login}\r\n"))
    );
    assert!(
        request("/post")
            .unwrap()
            .ends_with(&format!("body={placeholder}"))
    );
    for path in ["/elsewhere", "/clear"] {
        assert!(request(path).unwrap().contains(&placeholder), "{path}");
    }
    assert_eq!(
        ["/unverified", "/fronted", "/traced"].map(request),
        [None; 3]
    );
    let used = json!({"event": "secret", "env": "API_TOKEN", "host": "api.example.test", "method": "POST"});
    assert_recorded(case, &container.id, &[used]);

    // Each search finds the placeholder, which shows that it looks in the right place.
    let has = |found: &dyn Fn(&str) -> bool| (found(&placeholder), found(TOKEN));
    let processes = lines(&container.apply(&["ps", "--format", "json"]).succeeds()).concat();
    let pids: Vec<i32> = serde_json::from_str(&processes).unwrap();
    assert_eq!(
        has(&|text| pids.iter().any(|pid| memory_has(*pid, text))),
        (true, false)
    );
    assert_eq!(
        has(&|text| memory_has(gateway_of(&container), text)),
        (true, true)
    );
    if saves_everything(case.subject) {
        let image = case.path("kept/image");
        container
            .apply(&["checkpoint", "--leave-running", "--image-path", &image])
            .succeeds();
    }
    let places = ["state", "audit", "layers/upper", "kept"].map(|name| case.path(name));
    assert_eq!(
        has(&|text| places.iter().any(|it| files_have(it.as_ref(), text))),
        (true, false)
    );
    container
        .exec(&format!(
            "! grep -rs {} /proc/1/environ /dev/runtier-ca.pem",
            TOKEN.replace('-', ".")
        ))
        .succeeds();
}

fn contains(bytes: &[u8], text: &str) -> bool {
    // SAFETY: each pointer comes with its slice's length. The C library's search is optimised in any build.
    !unsafe {
        libc::memmem(
            bytes.as_ptr().cast(),
            bytes.len(),
            text.as_ptr().cast(),
            text.len(),
        )
    }
    .is_null()
}

/// In every page that is in memory. For a VMM, that includes all that the guest has written.
fn memory_has(pid: i32, text: &str) -> bool {
    const PAGE: u64 = 4096;
    let open = |name: &str| File::open(format!("/proc/{pid}/{name}")).unwrap();
    let (memory, presence) = (open("mem"), open("pagemap"));
    read(&format!("/proc/{pid}/maps")).lines().any(|mapping| {
        let mut ends = mapping
            .split(['-', ' '])
            .map(|it| u64::from_str_radix(it, 16).unwrap() / PAGE);
        let (first, end) = (ends.next().unwrap(), ends.next().unwrap());
        let mut entries = vec![0; usize::try_from((end - first) * 8).unwrap()];
        let _ = presence.read_at(&mut entries, first * 8);
        (first..).zip(entries.chunks(8)).any(|(page, entry)| {
            entry[7] & 0x80 != 0 && {
                // A little into the next page, for text that lies across.
                let mut bytes = [0; 4096 + 64];
                memory.read_at(&mut bytes, page * PAGE).is_ok() && contains(&bytes, text)
            }
        })
    })
}

/// A guest's memory is mostly holes, and may be longer than the host's.
fn file_has(file: &File, text: &str) -> bool {
    const STEP: usize = 1 << 20;
    let (mut at, mut bytes) = (0, vec![0; STEP + text.len()]);
    while let Ok(start) = rustix::fs::seek(file, rustix::fs::SeekFrom::Data(at)) {
        let length = file.read_at(&mut bytes, start).unwrap();
        if contains(&bytes[..length], text) {
            return true;
        }
        at = start + STEP as u64;
    }
    false
}

fn files_have(path: &Path, text: &str) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_file() => file_has(&File::open(path).unwrap(), text),
        Ok(found) if found.is_dir() => {
            (path.read_dir().unwrap().flatten()).any(|it| files_have(&it.path(), text))
        }
        _ => false,
    }
}

const CALL: &str = "curl -sS -H \"X-Api-Key: $API_TOKEN\" https://api.example.test";

fn later_policy_brings_secrets_that_no_mount_may_show(case: &Case) {
    let world = World::new(case);
    let container = world.debian("agent", IDLE).start();
    fs::remove_file(case.path("merged/etc/ssl/certs/ca-certificates.crt")).unwrap();
    let file = case.file("secrets/token", "two\nlines");
    apply(case, &container.id, "trusted")
        .fails_naming(&[&format!("{file}: a secret must be one line")]);
    case.file("secrets/token", TOKEN);
    // The host's own bundle is trusted too.
    let rules = read(&case.path("policies/trusted.toml")).replace("roots = ", "# ");
    case.file("policies/trusted.toml", &rules);
    case.mount(&[
        "--bind",
        &world.internet.roots,
        "/etc/ssl/certs/ca-certificates.crt",
    ]);
    apply(case, &container.id, "trusted").succeeds();
    container.exec(CALL).succeeds();
    assert!(world.internet.requests.has(TOKEN));
    drop(container);

    let showing = |policy: &str, folder: &str| {
        world
            .shell(policy, IDLE)
            .bind(&case.path(folder), "/mnt", "ro")
    };
    showing("trusted", "secrets")
        .run()
        .fails_naming(&["(rule secrets)"]);
    showing("agent", "audit")
        .run()
        .fails_naming(&["(rule secrets)"]);
    let unpoliced = |folder| {
        case.shell("true")
            .bind(&case.path(folder), "/mnt", "ro")
            .run()
    };
    unpoliced("audit").fails_naming(&["(rule secrets)"]);
    unpoliced("secrets").fails_naming(&["(rule secrets)"]);
    // Until a policy names it, it is a file like any other.
    fs::remove_file(case.path("policies/trusted.toml")).unwrap();
    let container = showing("agent", "secrets").start();
    case.file("policies/trusted.toml", &rules);
    apply(case, &container.id, "trusted").fails_naming(&["(rule secrets)"]);
    drop(container);
    fs::remove_file(&file).unwrap();
    world
        .shell("trusted", "true")
        .run()
        .fails_naming(&[&format!("{file}: no such file")]);
}

fn restored_guest_is_authorised_again_and_keeps_its_placeholder(case: &Case) {
    let world = World::new(case);
    let script = format!(
        "echo ready; while read path; do {CALL}/$path; curl -s http://api.example.test; echo $path; done"
    );
    let bundle = world.debian("trusted", &script);
    let locked = world.with_secret("['*.example.test:443']");
    policy(case, "locked", &locked);
    let (container, image) = (bundle.start(), case.path("image"));
    apply(case, &container.id, "locked").succeeds();
    container
        .apply(&["checkpoint", "--image-path", &image])
        .succeeds();
    drop(container);

    let restore = ["restore", "--detach", "--image-path", &image];
    policy(
        case,
        "locked",
        &format!("tenants = ['named/other']\n{locked}"),
    );
    bundle
        .command(&restore)
        .finish()
        .fails_naming(&["the policy locked is not for the tenant local"]);
    policy(case, "locked", &locked);
    let mut restored = bundle.detach(&restore);
    restored.stdio.send("again\n");
    restored.stdio.wait_for("again\n");
    assert_eq!(
        restored.stdio.stdout.so_far(),
        "hello from api.example.test\nagain\n"
    );
    assert!(world.internet.requests.has(TOKEN));
    assert_recorded(
        case,
        &restored.id,
        &[json!({"restored": true, "policy": "locked"})],
    );
    drop(restored);

    // A bundle that has been changed to name another gets that.
    let restored = bundle.set(super::POLICY, "offline").detach(&restore);
    assert_recorded(
        case,
        &restored.id,
        &[json!({"restored": true, "policy": "offline"})],
    );
}

fn snapshot_brings_no_policy_back_and_a_fork_gets_its_own_placeholder(case: &Case) {
    let world = World::new(case);
    super::configure(case, &snapshots::settings(case, ""));
    let script = format!("echo ready; while read path; do {CALL}/$path; echo $path; done");
    let is_sent = |container: &mut Container, path: &str| {
        container.stdio.send(&format!("{path}\n"));
        container.stdio.wait_for(&format!("{path}\n"));
        let requests = world.internet.requests.entries();
        requests
            .iter()
            .any(|it| it.contains(path) && it.contains(TOKEN))
    };
    let bundle = || debian_programs(snapshots::on_overlay(case, world.shell("trusted", &script)));
    let mut original = bundle().start();
    let placeholder = original.exec("echo $API_TOKEN").succeeds();
    snapshot(case, "create", &original, "base").succeeds();
    original.apply(&["suspend"]).succeeds();
    assert!(is_sent(&mut original, "woken"));
    apply(case, &original.id, "offline").succeeds();
    snapshot(case, "rollback", &original, "base").succeeds();
    assert_eq!(original.state()["policy"], "offline");
    assert!(!is_sent(&mut original, "rolled-back"));
    let events = ["snapshot", "suspend", "rollback"].map(|event| json!({"event": event}));
    assert_recorded(case, &original.id, &events);
    case.runtime(&["audit", "--verify", &original.id])
        .succeeds();
    drop(original);

    // It names no policy, and must not be free of one for that.
    let bundle = bundle().without(super::POLICY);
    let mut fork = snapshots::fork(bundle, "base");
    assert_eq!(fork.state()["policy"], "trusted");
    assert!(is_sent(&mut fork, "forked"));
    let own = fork.exec("echo $API_TOKEN").succeeds();
    assert!(own.len() == placeholder.len() && own != placeholder);
    fork.exec(&format!("{CALL}/by-an-exec")).succeeds();
    let requests = world.internet.requests.entries();
    assert!(
        requests
            .iter()
            .any(|it| it.contains("by-an-exec") && it.contains(TOKEN))
    );
    assert_recorded(
        case,
        &fork.id,
        &[json!({"event": "create", "snapshot": "base"})],
    );
}
