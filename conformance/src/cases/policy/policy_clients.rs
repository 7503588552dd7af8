//! Real git, pip, curl, Python, Node and gRPC under request rules, directly and behind a real proxy.

use super::peers::{PROXY_PASSWORD, Peers};
use super::{TOKEN, World, apply, assert_recorded, policy, records, secret};
use crate::harness::{Case, IDLE, json};

cases![
    real_clients_get_only_what_the_rules_list,
    real_clients_get_the_same_behind_a_proxy,
    proxy_keeps_names_exceptions_and_its_credentials,
    http2_streams_are_each_judged_and_end_at_a_switch,
];

const CLIENTS: &str = r#"cd /tmp; api=https://api.example.test:9443
git clone -q $api/git/app.git && cat app/README
git -C app push -q origin main:new 2>&1 | grep -o 'runtier: .*'
git -C app push -q $api/git/scratch.git main && echo pushed
python3 $(echo /usr/share/python-wheels/pip-*.whl)/pip install -q --disable-pip-version-check --no-cache-dir \
    --target site --index-url $api/simple/ tiny >&2 && python3 site/tiny.py
curl -sS -H "Authorization: $API_TOKEN" "$api/v1/models?key=$API_TOKEN" --next -sS --http1.1 $api/v1/models \
    --next -sS -X DELETE -w '%{http_code}\n' $api/v1/admin/keys \
    --next -sS http://api.example.test:9080/v1/models --next -sS -X DELETE http://api.example.test:9080/v1/models
curl -sS $api/v1/files/large | curl -sS -T - $api/v1/files/copy
python3 -c "
import http.client
for method in 'GET', 'DELETE':
    server = http.client.HTTPSConnection('api.example.test', 9443)
    server.request(method, '/v1/models')
    print(server.getresponse().status)"
node -e "(async () => { for (const name of ['search', 'erase']) {
    const body = JSON.stringify({ jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name } });
    const reply = await fetch('$api/mcp', { method: 'POST', headers: { 'content-type': 'application/json' }, body });
    console.log(reply.status, (await reply.text()).trim());
} })()"
python3 /rpc.py call"#;

const RULES: &str = "
[[request]]\nhosts = ['api.example.test']\nmethods = ['GET']\npaths = ['/v1/models', '/simple/**']
[[request]]\nhosts = ['api.example.test']\nmethods = ['GET', 'PUT']\npaths = ['/v1/files/*']
[[request]]\nhosts = ['api.example.test']\ngit = 'fetch'\npaths = ['/git/app.git']
[[request]]\nhosts = ['api.example.test']\ngit = 'push'\npaths = ['/git/scratch.git']
[[request]]\nhosts = ['api.example.test']\nmcp_tools = ['search']
[[request]]\nhosts = ['api.example.test']\npaths = ['/test.Store/Get', '/test.Store/Chat']";

pub(super) fn real_clients_get_only_what_the_rules_list(case: &Case) {
    let world = World::new(case);
    run_clients(&world, &Peers::new(&world));
}

pub(super) fn real_clients_get_the_same_behind_a_proxy(case: &Case) {
    let world = World::new(case);
    let peers = Peers::new(&world);
    let proxy = peers.proxy();
    use_proxy(case, PROXY_PASSWORD);
    run_clients(&world, &peers);
    world.assert_reached_only(&["tcp 192.0.2.54 3128"]);
    proxy.output_up_to("CONNECT api.example.test:50051");
}

fn run_clients(world: &World<'_>, peers: &Peers<'_>) {
    let (case, web, grpc) = (world.case, peers.web(), peers.grpc());
    let text = format!(
        "egress.allow = ['api.example.test:*']\ntls.roots = ['{}']\n{RULES}
        [[secret]]\nenv = 'API_TOKEN'\nfile = '{}'\nhosts = ['api.example.test']\nquery = ['key']",
        peers.roots,
        secret(case, "token", TOKEN)
    );
    policy(case, "ruled", &text);
    let bundle = peers.client("ruled", CLIENTS);
    let (stars, no) = ("*".repeat(TOKEN.len()), "runtier: the policy ruled refuses");
    let unlisted = "no request rule allows this method and path";
    let erase = format!(
        "one two PERMISSION_DENIED {no} POST api.example.test/test.Store/Erase: {unlisted}"
    );
    let expected = [
        "hello",
        &format!(
            "{no} GET api.example.test/git/app.git/info/refs: no request rule allows a git push to this repository"
        ),
        "pushed\ntiny",
        &format!("HTTP/2.0 /v1/models?key={stars} {stars} 0\nHTTP/1.1 /v1/models - 0"),
        &format!("{no} DELETE api.example.test/v1/admin/keys: {unlisted}\n403"),
        &format!("HTTP/1.1 /v1/models - 0\n{no} DELETE api.example.test/v1/models: {unlisted}"),
        "HTTP/2.0 /v1/files/copy - 8388608\n200\n403",
        r#"200 {"jsonrpc":"2.0","id":1,"result":{"content":[]}}"#,
        &format!(
            "403 {no} POST api.example.test/mcp (erase): no request rule allows this MCP tool"
        ),
        &format!("{stars}\n{erase}\n{erase}\n"),
    ];
    // One wait for each client: together they take minutes in an emulated host.
    let clients = bundle.launch();
    (expected.iter().flat_map(|it| it.lines())).for_each(|line| clients.wait_for(line));
    assert_eq!(clients.finish().succeeds(), expected.join("\n"));

    let seen = web.output_up_to("search") + &grpc.output_up_to(&format!("get {TOKEN}"));
    assert!(
        seen.contains(&format!("GET /v1/models?key={TOKEN} {TOKEN}")),
        "{seen}"
    );
    for refused in [
        "DELETE",
        "erase",
        "app.git/info/refs?service=git-receive-pack",
    ] {
        assert!(!seen.contains(refused), "{seen}");
    }
    assert_recorded(
        case,
        &bundle.id,
        &[
            json!({"event": "request", "decision": "allowed", "host": "api.example.test", "port": 9443,
                "method": "PUT", "path": "/v1/files/copy", "status": 200, "sent": 8 << 20}),
            json!({"path": "/v1/files/large", "received": 8 << 20}),
            json!({"path": "/git/app.git/git-upload-pack", "decision": "allowed"}),
            json!({"method": "DELETE", "decision": "denied", "reason": unlisted, "status": 403}),
            json!({"tool": "search", "decision": "allowed"}),
            json!({"tool": "erase", "decision": "denied"}),
        ],
    );
    let suggested = case.runtime(&["policy", "suggest", &bundle.id]).succeeds();
    for rule in [
        "git = \"push\"\npaths = [\"/git/scratch.git\"]",
        "git = \"fetch\"\npaths = [\"/git/app.git\"]",
        "mcp_tools = [\"erase\", \"search\"]\npaths = [\"/mcp\"]",
        "methods = [\"PUT\"]\npaths = [\"/v1/files/copy\"]",
        "query = ['key']",
    ] {
        assert!(suggested.contains(rule), "{suggested}");
    }
    let file = case.file("suggested.toml", &suggested);
    case.runtime(&["policy", "check", &file]).succeeds();
    // The script itself, which `create` records, has the query too.
    for record in records(case, &bundle.id) {
        let (text, is_request) = (record.to_string(), record["event"] == "request");
        assert!(
            !(text.contains(TOKEN) || is_request && text.contains("key=")),
            "{text}"
        );
    }
}

fn proxy_keeps_names_exceptions_and_its_credentials(case: &Case) {
    let world = World::new(case);
    let peers = Peers::new(&world);
    let (proxy, _web) = (peers.proxy(), peers.web());
    let file = use_proxy(case, PROXY_PASSWORD);
    let text = "egress.allow = ['*.example.test:*', '192.0.2.54:*']\negress.deny = ['denied.example.test:*']";
    policy(
        case,
        "wide",
        &format!("{text}\ntls.roots = ['{}']", peers.roots),
    );
    let exposing = world.shell("wide", "true").bind(&file, "/login", "ro");
    exposing.run().fails_naming(&["secret"]);
    let container = peers.client("wide", IDLE).start();
    let script = format!(
        "curl -sS https://dead.example.test:9443/a https://other.example.test:9443/b http://api.example.test:9080/c
        python3 -c \"import socket; print(socket.create_connection(('api.example.test', 5432)).recv(6).decode())\"
        curl -s http://private.example.test || curl -s http://denied.example.test ||
        curl -s -x http://gateway:{PROXY_PASSWORD}@192.0.2.54:3128 http://api.example.test:9080/unseen || echo refused"
    );
    assert_eq!(
        container.exec(&script).succeeds(),
        "HTTP/2.0 /a - 0\nHTTP/2.0 /b - 0\nHTTP/1.1 /c - 0\nbanner\nrefused\n"
    );
    world.assert_reached_only(&["tcp 192.0.2.54 3128", "tcp 192.0.2.11 9443"]);
    let seen = proxy.output_up_to("CONNECT api.example.test:5432");
    assert!(
        seen.contains("GET http://api.example.test:9080/c"),
        "{seen}"
    );
    assert!(
        !seen.contains("other.example") && !seen.contains("unseen"),
        "{seen}"
    );

    use_proxy(case, "wrong");
    apply(case, &container.id, "wide").succeeds();
    container
        .exec("! curl -s https://api.example.test:9443/")
        .succeeds();
    let reasons = [
        "only the gateway may use the proxy",
        "the proxy wants other credentials",
    ];
    assert_recorded(
        case,
        &container.id,
        &reasons.map(|it| json!({"reason": it})),
    );
}

fn http2_streams_are_each_judged_and_end_at_a_switch(case: &Case) {
    let world = World::new(case);
    let peers = Peers::new(&world);
    let web = peers.web();
    let allow = format!(
        "egress.allow = ['api.example.test:*']\ntls.roots = ['{}']",
        peers.roots
    );
    policy(case, "ruled", &format!("{allow}\n{RULES}"));
    policy(
        case,
        "fewer",
        &format!("{allow}\n{}", RULES.replace("/v1/files/*", "/none")),
    );
    let script = r#"exec node -e "
const session = require('http2').connect('https://api.example.test:9443').on('error', () => {});
const ask = (headers, body) => new Promise((done) => session.request(headers, { endStream: false })
    .on('response', (reply) => done(reply[':status'])).on('error', () => {}).resume().end(body));
(async () => {
    const put = (n) => ask({ ':method': n % 2 ? 'PUT' : 'DELETE', ':path': '/v1/files/' + n }, 'x'.repeat(20000));
    const statuses = await Promise.all([...Array(120).keys()].map(put));
    console.log(statuses.every((status, n) => status == (n % 2 ? 200 : 403)),
        await ask({ ':method': 'PUT', ':path': '/v1/files/unseen', ':authority': 'other.example.test' }),
        await ask({ ':method': 'PUT', ':path': '/v1/files/unseen', host: 'other.example.test', ':authority': 'api.example.test' }),
        await ask({ ':method': 'PUT', ':path': '/v1/files/endless' }));
    session.on('close', () => console.log('closed'));
})()""#;
    let bundle = peers.client("ruled", script);
    let client = bundle.launch();
    client.wait_for("\n");
    apply(case, &bundle.id, "fewer").succeeds();
    assert_eq!(client.finish().succeeds(), "true 403 403 200\nclosed\n");
    let seen = web.output_up_to("endless");
    assert!(
        !seen.contains("DELETE") && !seen.contains("unseen"),
        "{seen}"
    );
    assert_recorded(
        case,
        &bundle.id,
        &[json!({"path": "/v1/files/endless", "status": 200})],
    );
}

/// Returns the file with the credentials.
fn use_proxy(case: &Case, password: &str) -> String {
    let file = secret(case, "proxy", format!("gateway:{password}\r\n"));
    case.configure(&format!(
        "[audit]\ndir = '{}'\n[policy]\ndir = '{}'\nproxy = 'http://192.0.2.54:3128/'
        proxy_credentials = '{file}'\nproxy_exceptions = ['other.example.test']",
        case.path("audit"),
        case.path("policies")
    ));
    file
}
