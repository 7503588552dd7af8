//! Guests that start from a saved one.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::time::SystemTime;

use super::guest_jail::vmm_of;
use crate::harness::{Case, Container, IDLE, Launch, PRINT_BOOT_ID, Value, lines, parse, read};

cases![
    clones_of_one_template_have_nothing_in_common,
    templates_are_per_tenant_bounded_and_rebuilt,
    guest_boots_when_templates_are_off_or_unsafe,
    clone_has_the_hosts_settings_of_today,
];

/// A configuration with a store of the case's own.
struct Operator<'a> {
    case: &'a Case,
    config: String,
}

impl<'a> Operator<'a> {
    fn new(case: &'a Case, settings: &str) -> Self {
        let store = case.path("templates");
        let text = format!("[vm]\ndefault_memory_mib = 100\ntemplate_dir = '{store}'\n{settings}");
        let config = case.file("config.toml", &text);
        Self { case, config }
    }

    fn template(&self, arguments: &[&str]) -> String {
        let arguments = [&["--config", &self.config, "template"], arguments].concat();
        self.case.runtime(&arguments).succeeds()
    }

    fn listed(&self, field: &str) -> Vec<Value> {
        let list = parse(&self.template(&["list", "--format", "json"]));
        let all = list.as_array().unwrap().iter();
        all.map(|template| template[field].clone()).collect()
    }

    fn start_in(&self, namespace: &str) -> Container<'a> {
        (self.case.shell(IDLE))
            .set(
                "/annotations/io.kubernetes.cri.sandbox-namespace",
                namespace,
            )
            .detach(&["--config", &self.config, "run", "--detach"])
    }

    fn is_clone(&self, container: &Container) -> bool {
        let mappings = read(&format!("/proc/{}/smaps", vmm_of(container)));
        mappings.lines().any(|line| line.ends_with("/memory"))
    }
}

fn clones_of_one_template_have_nothing_in_common(case: &Case) {
    let operator = Operator::new(case, "");
    let script = format!(
        "head -c 16 /dev/urandom | md5sum; {PRINT_BOOT_ID}; grep -m1 stack /proc/self/maps; date +%s
        cat /dev/note /proc/sys/kernel/domainname 2>/dev/null; echo mine >/dev/note; echo ready; read go"
    );
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let launch = || {
        case.shell(&script)
            .command(&["--config", &operator.config, "run"])
            .launch()
    };
    // Both find no template, and only one builds it.
    let first = [launch(), launch()];
    first.iter().for_each(|run| run.wait_for("ready\n"));
    assert_eq!(operator.listed("state"), ["ready"]);

    let (before, late) = (now(), launch());
    late.wait_for("ready\n");
    let runs = first.into_iter().chain([late]);
    let seen: Vec<_> = runs.map(|run| lines(&run.finish().exits(1))).collect();
    for line in 0..3 {
        let [a, b, c] = [0, 1, 2].map(|run| &seen[run][line]);
        assert!(a != b && b != c && a != c, "{seen:?}");
    }
    assert!((before..=now()).contains(&seen[2][3].parse().unwrap()));
    assert!(
        seen.iter().all(|said| said[4..] == ["(none)", "ready"]),
        "{seen:?}"
    );
}

fn templates_are_per_tenant_bounded_and_rebuilt(case: &Case) {
    let operator = Operator::new(case, "");
    operator.template(&["warm", "--tenant", "kubernetes/one"]);
    let warmed = operator.listed("name");
    let one = operator.start_in("one");
    assert!(operator.is_clone(&one));
    assert_eq!(operator.listed("name"), warmed);
    drop(operator.start_in("two"));
    assert_eq!(
        operator.listed("tenant"),
        ["kubernetes/two", "kubernetes/one"]
    );

    let name = operator.listed("name")[0].as_str().unwrap().to_owned();
    let memory = case.path(&format!("templates/{name}/memory"));
    let memory = File::options().write(true).open(memory).unwrap();
    memory.write_all_at(&vec![0xcc; 1 << 20], 16 << 20).unwrap();
    assert_eq!(operator.listed("state"), ["damaged", "ready"]);
    // With room for only one, the other has to go. Its guest does not notice.
    let operator = Operator::new(case, "max_template_mib = 1");
    operator.start_in("two").exec("true").succeeds();
    assert_eq!(operator.listed("state"), ["ready"]);
    one.exec("true").succeeds();

    assert_eq!(operator.template(&["prune"]), "");
    let operator = Operator::new(case, "max_memory_mib = 999");
    assert_eq!(operator.listed("state"), ["stale"]);
    assert_eq!(operator.template(&["prune"]), format!("{name}\n"));
    assert_eq!(fs::read_dir(case.path("templates")).unwrap().count(), 0);
}

fn guest_boots_when_templates_are_off_or_unsafe(case: &Case) {
    let store = case.folder("templates");
    let operator = Operator::new(case, "templates = false");
    assert!(!operator.is_clone(&operator.start_in("one")));

    fs::set_permissions(&store, fs::Permissions::from_mode(0o777)).unwrap();
    let operator = Operator::new(case, "");
    let container = operator.start_in("one");
    assert!(!operator.is_clone(&container));
    assert!(container.stdio.stderr.delivers("other than root"));
    assert_eq!(fs::read_dir(&store).unwrap().count(), 0);

    let exposing = case.shell("true").bind(&store, "/store", "rw");
    let refused = exposing
        .command(&["--config", &operator.config, "run"])
        .finish();
    refused.fails_naming(&[&store]);
}

fn clone_has_the_hosts_settings_of_today(case: &Case) {
    // It is the case's own network namespace that has this one.
    const SETTING: &str = "/proc/sys/net/ipv4/tcp_rmem";
    let operator = Operator::new(case, "max_cpus = 2");
    for value in ["4096\t65536\t1000000\n", "8192\t32768\t2000000\n"] {
        fs::write(SETTING, value).unwrap();
        let mut run = (case.shell(&format!("nproc; cat {SETTING}")))
            .set("/linux/resources/memory/limit", 64 << 20)
            .command(&["--config", &operator.config, "run"]);
        assert_eq!(run.finish().succeeds(), format!("2\n{value}"));
    }
    assert_eq!(operator.listed("vcpus"), [2]);
}
