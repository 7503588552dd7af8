//! What a policy costs, against the same tier without one.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::start::TRUE;
use crate::figure::Figure;
use crate::figure::Unit::Milliseconds;
use crate::host::{is_emulated, repeat, setting, sh};
use crate::oci::Runtime;
use crate::race::Race;
use crate::shell::{Process, Shell};
use crate::{api, stream};

const SERVER: &str = "198.51.100.1";
const RULES: &str = "version = 1\n[egress]\nresolvers = ['198.51.100.1']
allow = ['server.test:443', '198.51.100.1:1024-65535']\n";

pub fn hardened() -> Result<Vec<Figure>> {
    let tier = |name| Runtime::tier(name, "hardened");
    let names = [
        "runtier hardened",
        "runtier hardened, policy",
        "runtier hardened, secret",
        "runtier hardened, request rules",
    ];
    measure(names.map(tier), repeat(200, 10))
}

pub fn vm() -> Result<Vec<Figure>> {
    let names = [
        "runtier vm",
        "runtier vm, policy",
        "runtier vm, secret",
        "runtier vm, request rules",
    ];
    measure(names.map(Runtime::vm), repeat(100, 10))
}

fn measure([open, policed, trusted, ruled]: [Runtime; 4], rounds: usize) -> Result<Vec<Figure>> {
    fs::create_dir_all("policies")?;
    fs::write("policies/bench.toml", RULES)?;
    sh("echo token >token; chmod 600 token")?;
    let secret = format!(
        "env = 'TOKEN'\nfile = {:?}\nhosts = ['server.test']",
        fs::canonicalize("token")?
    );
    fs::write(
        "policies/secret.toml",
        format!("{RULES}[[secret]]\n{secret}"),
    )?;
    let (policed, reference) = (policed.under("bench"), Some(open.name));

    let mut race = Race::default();
    for runtime in [&open, &policed, &trusted.under("secret")] {
        race.enter(runtime.name, runtime.container(&[TRUE]), |each| {
            Ok([each.run()?[0]])
        });
    }
    let [start] = race.run(2, rounds)?;

    let mib = setting("TRANSFER", if is_emulated() { 16 } else { 256 });
    let _servers = serve(mib)?;
    let mut race = Race::default();
    for (number, runtime) in [(0, &open), (1, &policed)] {
        race.enter(runtime.name, shell(runtime, number), |shell| {
            let listener = TcpListener::bind((SERVER, 0))?;
            let bare = format!("driver receive {} {mib}", listener.local_addr()?);
            let sender = std::thread::spawn(move || stream::send(listener.accept()?.0, mib));
            let download = "[ $(curl -sS --cacert /lab/server.pem -o /dev/null -w '%{size_download}' \
                https://server.test/large) = $(stat -c %s /lab/large) ]";
            let times = [shell.time(download)?, shell.time(&bare)?];
            sender.join().expect("it does not panic").map(|()| times)
        });
    }
    let [tls, bare] = race.run(1, repeat(20, 5))?;

    let count = if is_emulated() { 200 } else { 2000 };
    let port = api::serve(SERVER, "site/server.pem", "site/key.pem")?.port();
    let rules = format!(
        "{}[tls]\nroots = [{:?}]\n[[request]]\nhosts = ['server.test']\nmethods = ['GET']\npaths = ['/v1/items/*']",
        RULES.replace(":443", &format!(":{port}")),
        fs::canonicalize("site/server.pem")?
    );
    fs::write("policies/ruled.toml", rules)?;
    let requests = format!(
        "[ $(curl -sS --cacert ${{CURL_CA_BUNDLE:-/lab/server.pem}} 'https://server.test:{port}/v1/items/[1-{count}]' \
        | grep -cx ok) = {count} ]"
    );
    let (ruled, mut race) = (ruled.under("ruled"), Race::default());
    for (number, runtime) in [(2, &open), (3, &ruled)] {
        race.enter(runtime.name, shell(runtime, number), |shell| {
            Ok([shell.time(&requests)?])
        });
    }
    let [small] = race.run(1, repeat(20, 5))?;

    let programs = if is_emulated() { 200 } else { 2000 };
    let each = format!("n=0; while [ $((n += 1)) -le {programs} ]; do {TRUE} $n $$ $RANDOM; done");
    let mut race = Race::default();
    for (number, runtime) in [(4, &open), (5, &policed)] {
        race.enter(runtime.name, shell(runtime, number), |shell| {
            Ok([shell.time(&each)?])
        });
    }
    let [recorded] = race.run(1, repeat(20, 5))?;
    sh("for n in 0 1 2 3 4 5; do ip link delete policy$n; ip netns delete policy$n; done")?;
    let figure = |work: &str, samples| Figure::new(work, Milliseconds, reference, samples);
    Ok(vec![
        figure("`run` under a policy", &start),
        figure(&format!("HTTPS passed through, {mib} MiB"), &tls),
        figure(&format!("Bare TCP passed through, {mib} MiB"), &bare),
        figure(&format!("{count} small requests on one connection"), &small),
        figure(&format!("{programs} short programs"), &recorded),
    ])
}

fn serve(mib: usize) -> Result<[Process; 2]> {
    sh(&format!(
        "ip link set lo up; ip address replace {SERVER}/32 dev lo
        mkdir -p site; cd site; truncate -s {mib}M large; cp ../driver .
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out server.pem \
            -subj /CN=server.test -addext subjectAltName=DNS:server.test -addext basicConstraints=CA:FALSE"
    ))?;
    let start = |line: String| {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("cd site; exec {line}")]);
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map(Process)
    };
    let servers = [
        start(format!(
            "dnsmasq -d -C /dev/null -R -h -z -a {SERVER} -A /test/{SERVER} --local=/test/"
        ))?,
        start(format!(
            "openssl s_server -WWW -accept {SERVER}:443 -cert server.pem -key key.pem"
        ))?,
    ];
    let mut attempts = 0..600;
    while TcpStream::connect((SERVER, 443)).is_err() {
        ensure!(attempts.next().is_some(), "openssl does not listen");
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(servers)
}

/// With a veth pair as from an engine, and the host's curl.
fn shell(runtime: &Runtime, number: u8) -> Result<Shell> {
    let (name, subnet) = (format!("policy{number}"), format!("10.7.{number}"));
    sh(&format!(
        "ip netns add {name}
        ip link add {name} up type veth peer name eth0 netns {name}
        ip address add {subnet}.1/24 dev {name}
        ip -n {name} address add {subnet}.2/24 dev eth0
        ip -n {name} link set eth0 up
        ip -n {name} route add default via {subnet}.1
        for file in /usr/bin/curl $(ldd /usr/bin/curl | grep -o '/[^ ]*'); do
            [ -e rootfs$file ] || cp -L --parents $file rootfs
        done
        echo 'nameserver {SERVER}' >site/resolv.conf"
    ))?;
    let site = fs::canonicalize("site")?;
    let container = runtime.container_with(&["/bin/sh"], |spec| {
        let bind = |source, to| json!({"type": "bind", "source": source, "destination": to, "options": ["bind", "ro"]});
        let mounts = spec["mounts"].as_array_mut().expect("it has mounts");
        mounts.retain(|mount| mount["destination"] != "/etc/resolv.conf");
        mounts.extend([bind(site.join("resolv.conf"), "/etc/resolv.conf"), bind(site, "/lab")]);
        spec["process"]["env"] = json!(["PATH=/bin:/usr/bin:/lab"]);
        let namespaces = spec["linux"]["namespaces"].as_array_mut().into_iter().flatten();
        for namespace in namespaces.filter(|it| it["type"] == "network") {
            namespace["path"] = Value::from(format!("/run/netns/{name}"));
        }
    })?;
    Shell::spawn(container.run_command(&[]), container)
}
