//! Request rules, `deny`, `private` and `include`, and that nothing leads around them.

use super::{World, apply, assert_recorded, policy};
use crate::harness::{Case, IDLE, json, wait_until};

cases![
    disguised_requests_never_reach_the_server,
    ruled_host_is_not_reached_uninspected,
    deny_wins_and_private_goes_by_name,
    new_rules_close_what_they_do_not_cover,
];

const RULES: &str =
    "[[request]]\nhosts = ['api.example.test']\nmethods = ['GET', 'POST']\npaths = ['/open/**']
    [[request]]\nhosts = ['api.example.test']\nmcp_tools = ['search']";

fn ruled(world: &World<'_>, allow: &str) {
    let roots = &world.internet.roots;
    policy(
        world.case,
        "rules",
        &format!("egress.allow = {allow}\n{RULES}"),
    );
    policy(
        world.case,
        "ruled",
        &format!("include = ['rules', 'pip']\ntls.roots = ['{roots}']"),
    );
}

fn disguised_requests_never_reach_the_server(case: &Case) {
    let world = World::new(case);
    ruled(&world, "['api.example.test:80', 'api.example.test:443']");
    let script = r#"call() { echo '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"'$1'"}}'; }
        json='Content-Type: application/json'; (call search; head -c 1100000 /dev/zero | tr '\0' ' ') >/tmp/large
        for api in https://api.example.test http://api.example.test; do
            try() { curl -sS --path-as-is "$@" | sed 's/.*: //'; }
            try $api/open/a; try $api/open/../admin; try $api/open/%2e%2e%2fadmin; try $api//admin
            try -H 'X-HTTP-Method-Override: DELETE' $api/open/admin; try -d _method=admin $api/open/b
            try -H 'Connection: Upgrade' -H 'Upgrade: websocket' $api/open/admin
            try --data-binary "$(printf 'DELETE /admin HTTP/1.1\r\n\r')" $api/open/c
            try -H "$json" -d "[$(call search),$(call admin)]" $api/mcp
            try -H "$json" -H 'Transfer-Encoding: chunked' --data-binary @/tmp/large $api/mcp
            try -H 'Host: other.example.test' $api/open/admin
        done
        printf 'GET /open/d HTTP/1.1\r\nHost: api.example.test\r\n\r\nGET /admin HTTP/1.1\r\nHost: api.example.test\r\n\r\n' |
            bash -c 'exec 3<>/dev/tcp/api.example.test/80; cat >&3; grep -o "^HTTP/1.1 ..." <&3'"#;
    let output = world.untrusting("ruled", script).run().succeeds();
    let each = "hello from api.example.test
the path has a dot segment
the path has a dot segment
the path has a doubled slash
a header overrides the method, the path or the host
a field of the body overrides the method
no request rule allows a WebSocket here
the body is itself a request
no request rule allows this MCP tool
an MCP message may have at most 1 MiB\n";
    let other = "a request names another host than its connection";
    assert_eq!(
        output,
        format!("{each}{other}\n{each}HTTP/1.1 200\nHTTP/1.1 403\n")
    );
    let requests = &world.internet.requests;
    assert!(
        !requests.has("admin") && !requests.has("/mcp"),
        "{:?}",
        requests.entries()
    );
}

fn ruled_host_is_not_reached_uninspected(case: &Case) {
    let world = World::new(case);
    ruled(&world, "['*:*', '192.0.2.0/24:*']");
    // The first come before the sandbox has looked the host up.
    let script = r#"try() { curl -sk -o /dev/null -w '%{http_code} ' "$@"; }; host='Host: api.example.test'
        try -H "$host" https://192.0.2.10/admin; try http://192.0.2.10/admin
        try --resolve api.example.test:443:192.0.2.11 https://api.example.test/admin
        try -H "$host" https://a.packages.example.test/admin; try http://made-up.example.test/admin
        try https://api.example.test:8443/admin; try http://api.example.test:8080/admin
        try https://a.packages.example.test/sibling; try https://other.example.test/elsewhere
        bash -c 'exec 3<>/dev/tcp/api.example.test/5432; printf "SSH-2.0-x\r\n" >&3; head -1 <&3 2>/dev/null'; echo end"#;
    let bundle = world.untrusting("ruled", script);
    assert_eq!(
        bundle.run().succeeds(),
        "000 000 000 403 000 403 403 200 200 end\n"
    );
    assert!(!world.internet.requests.has("admin"));
    assert!(
        !world
            .internet
            .reached()
            .iter()
            .any(|it| it.ends_with(" 5432"))
    );
    let reason = "a host with request rules is there, and takes only HTTP under its name";
    assert_recorded(
        case,
        &bundle.id,
        &[json!({"reason": reason, "destination": "192.0.2.10:443"})],
    );
}

fn deny_wins_and_private_goes_by_name(case: &Case) {
    let world = World::new(case);
    let text = "[egress]\nallow = ['*.example.test:80', '192.0.2.0/24:80']
        deny = ['denied.example.test:*', '192.0.2.11:*']\nprivate = ['private.example.test', 'loopback.example.test']";
    policy(case, "mixed", text);
    let script = "try() { wget -qO- \"$@\" 2>/dev/null || echo refused; }
        try http://api.example.test; try http://private.example.test; try http://denied.example.test
        try --header 'Host: denied.example.test' http://192.0.2.10; try http://other.example.test
        try http://private2.example.test; try http://10.9.0.10; try http://private.example.test:8080";
    let bundle = world.shell("mixed", script);
    let hellos = "hello from api.example.test\nhello from private.example.test\n";
    assert_eq!(
        bundle.run().succeeds(),
        hellos.to_owned() + &"refused\n".repeat(6)
    );
    world.assert_reached_only(&[
        "tcp 192.0.2.10 80",
        "tcp 2001:db8::10 80",
        "tcp 10.9.0.10 80",
    ]);
    let denied = |event| json!({"event": event, "name": "denied.example.test", "reason": "egress.deny forbids it"});
    assert_recorded(case, &bundle.id, &[denied("dns"), denied("connection")]);
}

fn new_rules_close_what_they_do_not_cover(case: &Case) {
    let world = World::new(case);
    ruled(&world, "['api.example.test:80', 'api.example.test:443']");
    let container = world.debian("agent", IDLE).start();
    let script = "for scheme in http https; do (curl -s $scheme://api.example.test/silent; echo >/tmp/$scheme) >/dev/null 2>&1 & done";
    container.exec(script).succeeds();
    let waiting = || {
        world
            .internet
            .requests
            .entries()
            .iter()
            .filter(|it| it.contains("/silent"))
            .count()
    };
    wait_until("both have reached the server", || waiting() == 2);
    apply(case, &container.id, "ruled").succeeds();
    let script = "until [ -e /tmp/http -a -e /tmp/https ]; do sleep 0.1; done
        curl -sS -o /dev/null -w '%{http_code}' https://api.example.test/silent";
    assert_eq!(container.exec(script).succeeds(), "403");
}
