//! What a secret's host gets, and what comes back from it.

use super::{ALLOW, TOKEN, World, assert_recorded, policy};
use crate::harness::{Case, json, lines};

cases![
    secret_goes_only_where_credentials_go_and_never_comes_back,
    large_heads_arrive_or_the_reason_is_given,
];

const ECHOES: &str = r#"
    api=https://api.example.test; bearer="Authorization: Bearer $API_TOKEN"
    set -- -sS --compressed -w '\n' -H "$bearer"
    curl -sS -w '\n' -A "$API_TOKEN" $api/agent | sed "s/$API_TOKEN/placeholder/"
    curl "$@" $api/echo/plain $api/echo/gzip $api/echo/deflate $api/echo/trailer
    curl -sS -w '\n' -u "me:$API_TOKEN" $api/echo/plain
    curl "$@" $api/echo/br
    curl -sS -w '\n' http://api.example.test/echo/stored
    python3 -S /probes.py echo_with_a_pause echo_on_websocket
"#;

fn secret_goes_only_where_credentials_go_and_never_comes_back(case: &Case) {
    let world = World::new(case);
    let bundle = world.probing("trusted", ECHOES);
    let (masked, login) = ("*".repeat(TOKEN.len()), "*".repeat(36));
    let expected = format!(
        "placeholder\nBearer {masked}\nBearer {masked}\nBearer {masked}\nBearer {masked}\nBasic bWU6{login}
        runtier: api.example.test: the reply is compressed in a way that the gateway cannot check\n
        Bearer {masked}\nfirst Bearer {masked}\nBearer {masked} end"
    );
    assert_eq!(lines(&bundle.run().succeeds()), lines(&expected));
    let sent = |path: &str| {
        let requests = world.internet.requests.entries();
        requests.into_iter().find(|it| it.contains(path)).unwrap()
    };
    assert!(!sent("/agent").contains(TOKEN) && sent("/echo/gzip").contains(TOKEN));

    policy(
        case,
        "trusted",
        &format!("{}\nheaders = ['X-Own']", world.with_secret(ALLOW)),
    );
    let script = "curl -sS -H \"x-own: $API_TOKEN\" -H \"Authorization: $API_TOKEN\" https://api.example.test/own";
    bundle.script(script).run().succeeds();
    let own = sent("/own");
    assert!(own.contains(&format!("x-own: {TOKEN}")) && own.contains("Authorization: runtier-"));
}

fn large_heads_arrive_or_the_reason_is_given(case: &Case) {
    let world = World::new(case);
    let script = r#"
        for api in https://api.example.test http://api.example.test; do
            curl -sS -i $api/headers?150 | grep -c ^X-
            curl -sS -w '%{http_code}\n' $api/headers?1100
            seq -f 'X-%g: 1' 150 >/few; curl -sS -H @/few $api
            seq -f 'X-%g: 1' 1100 >/many; curl -sS -H @/many -o /dev/null -w '%{http_code}\n' $api
        done"#;
    let bundle = world.debian("trusted", script);
    let reason = |what| format!("the {what} has more than 1,000 headers or 128 KiB of them");
    let once = format!(
        "150\nruntier: api.example.test: {}\n502\nhello from api.example.test\n431\n",
        reason("reply")
    );
    assert_eq!(bundle.run().succeeds(), once.repeat(2));
    let expected = ["reply", "request"].map(|it| json!({"reason": reason(it)}));
    assert_recorded(case, &bundle.id, &expected);
}
