use serde_json::{Value, json};

use crate::Host;

fn runtimes(host: &Host) -> Value {
    let entry = |name| (name, json!({ "path": host.program(name) }));
    Value::from_iter(
        [
            "runtier",
            "runtier-hardened",
            "runtier-gvisor",
            "runtier-vm",
        ]
        .map(entry),
    )
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn printing_names_this_installation_and_writes_nothing() {
    let host = Host::new();
    let printed = parse(&host.setup("docker", &[]).unwrap());
    assert_eq!(printed, json!({ "runtimes": runtimes(&host) }));
    assert_eq!(host.etc(), [""; 0]);
}

#[test]
fn files_without_runtimes_get_them() {
    for text in [
        "",
        " \n",
        "{}",
        "{\n}\n",
        r#"{"runtimes":null}"#,
        r#"{"runtimes":{}}"#,
    ] {
        let host = Host::with(text);
        assert_eq!(
            parse(&host.write("docker")),
            json!({ "runtimes": runtimes(&host) })
        );
    }
}

#[test]
fn other_settings_keep_their_bytes() {
    let head = "{\n\t\"mtu\": 1e3,\n\t\"labels\": [\"}é\\\"\"],\n\t\"runtimes\": {\n\t\t\"crun\": { \"path\": \"crun\" }";
    let tail = "\n\t},\n\t\"debug\":true}";
    let host = Host::with(format!("{head}{tail}"));
    let written = host.write("docker");
    assert!(
        written.starts_with(head) && written.ends_with(tail),
        "{written}"
    );
    assert_eq!(
        parse(&written)["runtimes"]["runtier-vm"],
        runtimes(&host)["runtier-vm"]
    );
}

#[test]
fn an_old_path_is_updated_and_the_operators_choices_stay() {
    let shim = json!({ "runtimeType": "io.containerd.runtier-vm.v2" });
    let old = json!({ "path": "/old/runtier", "runtimeArgs": ["--debug"] });
    let host =
        Host::with(json!({ "runtimes": { "runtier": old, "runtier-vm": shim } }).to_string());
    let mut expected = runtimes(&host);
    expected["runtier"]["runtimeArgs"] = json!(["--debug"]);
    expected["runtier-vm"] = shim;
    assert_eq!(parse(&host.write("docker"))["runtimes"], expected);
}

#[test]
fn malformed_files_are_refused() {
    for (text, cause) in [
        ("{\n\"debug\": true,\n}", "trailing comma at line 3"),
        ("// mine\n{}", "not valid JSON"),
        ("[]", "not a JSON object"),
        (r#"{"runtimes": []}"#, "is not an object"),
    ] {
        Host::with(text).assert_refuses("docker", cause);
    }
}
