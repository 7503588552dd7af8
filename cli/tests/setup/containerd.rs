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

#[test]
fn runc_is_added_only_where_it_was_built_in() {
    let ours = ["runtier", "runtier-hardened", "runtier-vm"];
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
