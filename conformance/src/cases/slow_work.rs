//! What coding agents run, in a Debian root.

use rustix::process::Signal;

use super::hardened::granting;
use super::workloads::debian;
use crate::harness::{Case, Network, http_get, json, lines, read};

cases![
    agent_installs_commits_compiles_stores_and_serves,
    java_sizes_its_heap_by_the_limit,
    dev_containers_firewall_script_holds,
];

const WHEEL: [(&str, &str); 5] = [
    ("greeter.py", "def main():\n    print('from the wheel')\n"),
    (
        "greeter-1.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
    ),
    (
        "greeter-1.0.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    ),
    (
        "greeter-1.0.dist-info/entry_points.txt",
        "[console_scripts]\ngreet = greeter:main\n",
    ),
    ("greeter-1.0.dist-info/RECORD", ""),
];

const PROGRAM: &str = r#"
#include <stdio.h>
int main(void) { return puts("from the compiler") < 0; }
"#;

const SESSION: &str = r#"
    cd /work/wheel; python3 -m zipfile -c ../greeter-1.0-py3-none-any.whl *; cd /work
    python3 -m venv /opt/venv
    /opt/venv/bin/pip install --quiet --no-index greeter-1.0-py3-none-any.whl
    /opt/venv/bin/greet

    git config --global user.name Test; git config --global user.email test@example.org
    git -C origin init -q -b main; git -C origin add .; git -C origin commit -q -m First
    git clone -q origin clone; cd clone
    gcc -O2 -o program main.c; ./program >result; cat result
    git add result; git commit -q -m Second; git fsck --strict; git log --format=%s

    sqlite3 notes.db "pragma journal_mode = wal; create table notes as select 'from the database'"
    sqlite3 notes.db 'select * from notes'
    exec /opt/venv/bin/python -u -m http.server 8000
"#;

fn agent_installs_commits_compiles_stores_and_serves(case: &Case) {
    for (name, contents) in WHEEL {
        case.file(&format!("work/wheel/{name}"), contents);
    }
    case.file("work/origin/main.c", PROGRAM);
    let network = Network::new();
    network.plug(0);
    let run = debian(case, &["sh", "-ec", SESSION])
        .bind(&case.path("work"), "/work", "rw")
        .joining("network", &network.path())
        .launch();
    run.wait_for("Serving HTTP");
    assert_eq!(http_get("10.0.0.2:8000", "/result"), b"from the compiler\n");
    run.signal(Signal::INT);

    let expected = [
        "from the wheel",
        "from the compiler",
        "Second",
        "First",
        "wal",
        "from the database",
    ];
    assert_eq!(lines(&run.finish().succeeds())[..6], expected);
    let history = read(&case.path("work/clone/.git/logs/HEAD"));
    assert!(history.ends_with("commit: Second\n"), "{history}");
}

fn java_sizes_its_heap_by_the_limit(case: &Case) {
    let flags = "-XX:MaxRAMPercentage=100 -XX:+PrintFlagsFinal -Xshare:off -version";
    let script = format!("java {flags} 2>/dev/null | grep -w MaxHeapSize");
    let cgroups = json!({
        "type": "cgroup", "source": "cgroup", "destination": "/sys/fs/cgroup", "options": ["ro"],
    });
    let bundle = debian(case, &["sh", "-c", &script]).push("/mounts", cgroups);
    let seen = (bundle.set("/linux/resources/memory/limit", 256 << 20)).run();
    let seen = lines(&seen.succeeds());
    assert!(seen[0].contains(&format!("= {} ", 256 << 20)), "{seen:?}");
}

fn dev_containers_firewall_script_holds(case: &Case) {
    let script = "
        ipset create allowed hash:net; ipset add allowed 127.0.0.2/32
        reach() { ping -c 1 -W 20 $1 >/dev/null 2>&1 && echo yes || echo no; }
        for tables in iptables-nft iptables-legacy; do
            $tables -t nat -A OUTPUT -p tcp --dport 80 -m owner --uid-owner 7 -j REDIRECT --to-ports 81
            $tables -A OUTPUT -m state --state ESTABLISHED,RELATED -j ACCEPT
            $tables -A OUTPUT -m set --match-set allowed dst -m comment --comment mirror -j ACCEPT
            $tables -A OUTPUT -p tcp -m multiport --dports 22,443 -m limit --limit 1/s -j LOG
            $tables -A OUTPUT -j REJECT --reject-with icmp-admin-prohibited
            echo $(reach 127.0.0.2) $(reach 127.0.0.3)
            $tables -F
        done";
    let bundle = granting(
        debian(case, &["sh", "-ec", script]),
        &["CAP_NET_ADMIN", "CAP_NET_RAW"],
    );
    assert_eq!(bundle.run().succeeds(), "yes no\nyes no\n");
}
