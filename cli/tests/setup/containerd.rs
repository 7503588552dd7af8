use crate::{Host, toml, write_script};

const V2: &str = "io.containerd.grpc.v1.cri";
const V3: &str = "io.containerd.cri.v1.runtime";

fn handlers(text: &str, plugin: &str) -> Vec<String> {
    let config = toml(text);
    let runtimes = config["plugins"][plugin]["containerd"]["runtimes"].as_table_like();
    runtimes
        .unwrap()
        .iter()
        .map(|(name, _)| name.into())
        .collect()
}

#[test]
fn the_files_version_chooses_the_table() {
    for (text, plugin) in [
        ("disabled_plugins = [\"cri\"]\n#root = \"/srv\"\n", "cri"),
        ("version = 2\n", V2),
        ("version = 3\n", V3),
        ("version = 4 # of 2.3\n", V3),
    ] {
        let host = Host::with(text);
        let written = host.write("containerd");
        assert!(written.starts_with(text), "{written}");
        let vm = &toml(&written)["plugins"][plugin]["containerd"]["runtimes"]["runtier-vm"];
        let shim = host.program("containerd-shim-runtier-vm-v2");
        assert_eq!(vm["runtime_path"].as_str(), Some(&*shim));
        assert_eq!(vm["privileged_without_host_devices"].as_bool(), Some(true));
    }
}

#[test]
fn without_a_file_the_installed_release_chooses() {
    for (release, version) in [("1.6.20~ds1", 2), ("v2.1.4", 3)] {
        let host = Host::new();
        write_script(
            &host.path("bin/containerd"),
            &format!("echo containerd source {release} abc"),
        );
        let printed = host.setup("containerd", &[]).unwrap();
        assert_eq!(toml(&printed)["version"].as_integer(), Some(version));
    }
}

fn with_release(release: &str, text: &str) -> Host {
    let host = Host::with(text);
    let script = format!("echo containerd source {release} abc");
    write_script(&host.path("bin/containerd"), &script);
    host
}

#[test]
fn handlers_get_runcs_type_where_no_other_is_asked_for_features() {
    let (runcs, own) = ("io.containerd.runc.v2", "io.containerd.runtier-vm.v2");
    for (release, kind) in [
        ("v2.0.0", runcs),
        ("2.1.9+ds1", runcs),
        ("v2.2.6", runcs),
        ("v2.2.7", own),
        ("v2.3.3-k3s1", runcs),
        ("v2.3.4", own),
        ("v2.4.0", own),
    ] {
        for (text, plugin) in [("version = 2\n", V2), ("version = 3\n", V3)] {
            let host = with_release(release, text);
            let written = toml(&host.write("containerd"));
            let vm = &written["plugins"][plugin]["containerd"]["runtimes"]["runtier-vm"];
            assert_eq!(vm["runtime_type"].as_str(), Some(kind), "{release}");
            let shim = host.program("containerd-shim-runtier-vm-v2");
            assert_eq!(vm["runtime_path"].as_str(), Some(&*shim));
            let program = vm.get("options").and_then(|it| it["BinaryName"].as_str());
            let expected = (kind == runcs).then(|| host.program("runtier-vm"));
            assert_eq!(program, expected.as_deref());
        }
    }
}

#[test]
fn handler_with_a_file_of_its_own_keeps_the_type_that_passes_it_on() {
    let text = format!(
        "version = 3\n[plugins.'{V3}'.containerd.runtimes.runtier]\n\
         runtime_type = 'io.containerd.runc.v2'\noptions.ConfigPath = '/strict.toml'\n"
    );
    let written = toml(&with_release("v2.1.4", &text).write("containerd"));
    let handler = &written["plugins"][V3]["containerd"]["runtimes"]["runtier"];
    assert_eq!(
        handler["runtime_type"].as_str(),
        Some("io.containerd.runtier.v2")
    );
}

#[test]
fn runc_is_added_only_where_it_was_built_in() {
    let ours = [
        "runtier",
        "runtier-hardened",
        "runtier-gvisor",
        "runtier-vm",
    ];
    let table = format!("version = 2\n[plugins.'{V2}'.containerd");
    for (rest, first) in [
        ("]\nsnapshotter = 'native'", "runc"),
        (".runtimes]", "runc"),
        (".runtimes.crun]\nruntime_type = 'x'", "crun"),
        ("]\nruntimes.crun.runtime_type = 'x'", "crun"),
        ("]\nruntimes = { crun = { runtime_type = 'x' } }", "crun"),
    ] {
        let found = handlers(
            &Host::with(format!("{table}{rest}")).write("containerd"),
            V2,
        );
        assert_eq!(found, [&[first], &ours[..]].concat(), "{rest}");
    }
}

#[test]
fn an_old_path_is_updated_and_the_operators_choices_stay() {
    let host = Host::with(format!(
        "version = 3\n[plugins.'{V3}'.containerd.runtimes.runtier]\n\
         # above\nruntime_path = '/old' # beside\npod_annotations = []\n"
    ));
    let written = host.write("containerd");
    assert!(!written.contains("/old"), "{written}");
    assert!(written.contains("# above\nruntime_path = "), "{written}");
    assert!(
        written.contains(" # beside\npod_annotations = []\n"),
        "{written}"
    );
}

#[test]
fn malformed_files_are_refused() {
    for (text, cause) in [
        ("version = 2\n[plugins\n", "line 2"),
        ("version = 2\nversion = 2\n", "duplicate key"),
        ("version = \"2\"\n", "not a positive number"),
        ("version = 2\nplugins = 1\n", "plugins: not a table"),
        (&format!("[plugins.'{V2}']\n"), "version = 2"),
    ] {
        Host::with(text).assert_refuses("containerd", cause);
    }
}
