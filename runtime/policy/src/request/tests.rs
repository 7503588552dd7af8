use fastrand::Rng;
use percent_encoding::percent_decode_str;

use super::path::{Path, PathPattern};
use crate::{Head, Name, Policy, Verdict};

const RULES: &str = r#"version = 1
egress.allow = ["api.test:443"]
[[request]]
hosts = ["API.test."]
methods = ["get"]
paths = ["/v1/models", "/v1/files/**", "/v1/*/meta.json", "/projects/team%2Fapp"]
[[request]]
hosts = ["api.test"]
methods = ["POST"]
paths = ["/v1/jobs"]
[[request]]
hosts = ["api.test"]
paths = ["/socket"]
websocket = true
[[request]]
hosts = ["api.test"]
git = "fetch"
paths = ["/team/app.git/"]
[[request]]
hosts = ["api.test"]
git = "push"
paths = ["/scratch/*"]
[[request]]
hosts = ["api.test"]
mcp_tools = ["search", "read_*"]
"#;
const JSON: &str = "content-type: application/json";

/// The reason, or "" if it is allowed. The body arrives in pieces of `size`.
fn in_pieces(request: &str, headers: &[&str], body: &str, size: usize) -> &'static str {
    thread_local!(static POLICY: Policy = Policy::parse(RULES.as_bytes()).unwrap());
    let (method, target) = request.split_once(' ').unwrap();
    let headers: Vec<_> = (headers.iter().map(|it| it.split_once(": ").unwrap()))
        .map(|(name, value)| (name, value.as_bytes()))
        .collect();
    let head = Head {
        method,
        path: target.split('?').next().unwrap(),
        query: target.split_once('?').map(|it| it.1),
        headers: &headers,
        has_body: !body.is_empty(),
    };
    let judge = |body| POLICY.with(|it| it.judge(&Name::parse("api.test").unwrap(), &head, body).0);
    let verdict = match judge(None) {
        Verdict::NeedsBody => judge(Some(body.as_bytes())),
        other => other,
    };
    match verdict {
        Verdict::Allow(mut watch) => {
            let mut pieces = body.as_bytes().chunks(size);
            pieces.find_map(|it| watch.check(it).err()).unwrap_or("")
        }
        Verdict::Deny(reason) => reason,
        Verdict::NeedsBody => panic!("it has had the body"),
    }
}

#[track_caller]
fn check(request: &str, headers: &[&str], body: &str, cause: &str) {
    for size in [1, 3, 1000] {
        let reason = in_pieces(request, headers, body, size);
        assert!(
            reason.contains(cause) && reason.is_empty() == cause.is_empty(),
            "{request} {headers:?} {body}: {reason:?}"
        );
    }
}

#[test]
fn methods_and_paths_are_judged_as_a_server_reads_them() {
    for (request, cause) in [
        ("GET /v1/models?method=1&payment_method=2", ""),
        ("GET /v1/%6dodels", ""),
        ("GET /v1/files", ""),
        ("GET /v1/files/@a%2fb/100%25/", ""),
        ("GET /v1/a/meta.json", ""),
        ("GET /projects/team%2fapp", ""),
        ("GET /projects/team/app", "method and path"),
        ("DELETE /v1/models", "method and path"),
        ("get /v1/models", "method and path"),
        ("GET /v1/models/", "method and path"),
        ("GET /v1/filesystem", "method and path"),
        ("GET /v1/a%2Fb/meta.json", "method and path"),
        ("GET /v1/files/../admin", "dot segment"),
        ("GET /v1/files/%2e%2E%2fadmin", "dot segment"),
        ("GET /v1/files/..;x/admin", "dot segment"),
        ("GET /v1/files/%252e%252e/admin", "twice"),
        ("GET /v1/files/..%5cadmin", "different ways"),
        ("GET /v1/admin%3f/meta.json", "different ways"),
        ("GET /v1/admin%00/meta.json", "different ways"),
        ("GET /v1/files/%c0%ae%c0%ae/admin", "UTF-8"),
        ("GET /v1/files/%u002e", "hexadecimal"),
        ("GET /v1//meta.json", "doubled slash"),
        ("OPTIONS *", "slash"),
        ("POST /v1/jobs?a=1&%5Fmethod=DELETE", "overrides"),
        ("POST /v1/jobs?$httpMethod=DELETE", "overrides"),
    ] {
        check(request, &[], "", cause);
    }
}

#[test]
fn no_header_or_body_makes_it_another_request() {
    const FORM: &str = "content-type: application/x-www-form-urlencoded";
    const PARTS: &str = "content-type: multipart/form-data; boundary=x";
    for (header, body, cause) in [
        ("x-http-method-override: DELETE", "", "overrides"),
        ("x_http_method_override: DELETE", "", "overrides"),
        ("x-original-url: /admin", "", "overrides"),
        ("connection: close, content-length", "", "disagree"),
        ("transfer-encoding: gzip, chunked", "", "disagree"),
        ("upgrade: websocket", "", "WebSocket"),
        (FORM, "payment_method=1&a=_method=2&method=3", ""),
        (FORM, "a=1&_%6dethod=DELETE", "overrides"),
        ("accept: */*", "+.method=DELETE", "overrides"),
        (
            JSON,
            r#"{"a":{"_method":1},"b":"\"_method\": GET / HTTP/1.1"}"#,
            "",
        ),
        (JSON, r#"{"a":"\\","\u005fmethod" :"DELETE"}"#, "overrides"),
        (
            "content-type: multipart/form-data; boundary=x-www-form-urlencoded",
            "",
            "disagree",
        ),
        (
            "content-type: application/json; x=multipart/",
            "{}",
            "disagree",
        ),
        (PARTS, "--x\r\n\r\n<input name=\"_method\">", ""),
        (
            PARTS,
            "--x\r\nContent-Disposition: form-data; name=\"_method\"",
            "overrides",
        ),
        (
            JSON,
            "\r\nDELETE /admin HTTP/1.1\r\n\r\n",
            "itself a request",
        ),
        ("content-type: text/plain", "cd /tmp\nHTTP/1.1", ""),
    ] {
        check("POST /v1/jobs", &[header], body, cause);
    }
    check("GET /v1/models", &[], "x", "body of a GET");
    check("GET /socket", &["upgrade: websocket"], "", "");
}

#[test]
fn git_may_fetch_or_push_only_where_a_rule_says() {
    for (repository, service, cause) in [
        ("/team/app.git", "git-upload-pack", ""),
        ("/team/app.git", "git-receive-pack", "git push"),
        ("/team/other.git", "git-upload-pack", "git fetch"),
        ("/scratch/a.git", "git-upload-pack", ""),
        ("/scratch/a.git", "git-receive-pack", ""),
    ] {
        let kind = format!("content-type: application/x-{service}-request");
        check(
            &format!("GET {repository}/info/refs?service={service}"),
            &[],
            "",
            cause,
        );
        check(
            &format!("POST {repository}/{service}"),
            &[&kind],
            "0000",
            cause,
        );
    }
    for request in [
        "GET /team/app.git/info/refs?service=git-upload-pack&service=git-receive-pack",
        "GET /team/app.git/settings",
        "POST /team/app.git/git-upload-pack",
    ] {
        check(request, &[], "", "method and path");
    }
}

#[test]
fn only_listed_mcp_tools_can_be_called() {
    let message = |rest: &str| format!(r#"{{"jsonrpc":"2.0","id":1,{rest}}}"#);
    let call = |params: &str| message(&format!(r#""method":"tools/call","params":{{{params}}}"#));
    let (search, erase) = (call(r#""name":"search""#), call(r#""name":"erase""#));
    for (body, cause) in [
        (
            call(r#""name":"read_file","arguments":{"name":"erase"}"#),
            "",
        ),
        (message(r#""method":"initialize","params":{}"#), ""),
        (message(r#""result":{}"#), ""),
        (format!("[{search},{search}]"), ""),
        (erase.clone(), "this MCP tool"),
        (erase.replace('/', r"\/"), "this MCP tool"),
        (format!("[{search},{erase}]"), "this MCP tool"),
        (format!("[[{erase}]]"), "unambiguous"),
        (format!("{search}\n{erase}"), "unambiguous"),
        (call(r#""name":"erase","name":"search""#), "unambiguous"),
        (call(r#""name":"search","Name":"erase""#), "unambiguous"),
        (call(r#""name":"read_/../erase""#), "unambiguous"),
        (
            message(r#""method":"ping","Method":"tools/call""#),
            "unambiguous",
        ),
        (
            message(r#""method":"tools/call","method":"ping""#),
            "unambiguous",
        ),
        (
            message(r#""method":"tools/call","params":["erase"]"#),
            "unambiguous",
        ),
        (message(r#""method":"resources/read""#), "MCP method"),
        ("[]".into(), "batch"),
    ] {
        check("POST /mcp", &[JSON], &body, cause);
    }
    check("POST /mcp", &[JSON, "mcp-name: erase"], &search, "disagree");
    check(
        "POST /mcp",
        &[&format!("{JSON}; charset=utf-7")],
        &search,
        "UTF-8",
    );
    check("POST /admin/reset", &[JSON], &search, "method and path");
    check("GET /mcp", &[], "", "");
    check("DELETE /mcp", &["mcp-session-id: 1"], "", "");
    check(
        "DELETE /admin/keys",
        &["mcp-session-id: 1"],
        "",
        "method and path",
    );
}

#[test]
fn a_mistake_in_a_rule_is_named() {
    for (rest, cause) in [
        ("", "needs `methods`"),
        ("methods = []", "empty"),
        ("methods = ['GET, POST']", "one method"),
        ("paths = ['v1']", "slash"),
        ("paths = ['https://api.test/v1']", "URL"),
        ("paths = ['/v1?a=1']", "query"),
        ("paths = ['/v1**']", "within a segment"),
        ("git = 'pull'", "neither"),
        ("git = 'fetch'\nmethods = ['GET']", "rule of their own"),
        ("mcp_tools = ['a b']", "tool's name"),
    ] {
        let text = format!("{RULES}[[request]]\nhosts = ['api.test']\n{rest}");
        let mistake = Policy::parse(text.as_bytes()).unwrap_err();
        assert!(mistake.reason.contains(cause), "{rest}: {mistake}");
    }
}

/// A server that does any of the things that servers do to a path, in any order.
fn as_some_server_reads(path: &str, random: &mut Rng) -> String {
    let mut path = path.to_owned();
    for _ in 0..random.u8(..6) {
        path = match random.u8(..5) {
            0 => percent_decode_str(&path).decode_utf8_lossy().into(),
            1 => path.replace('\\', "/"),
            2 => path.replace("//", "/"),
            3 => (path.split('/').flat_map(|it| it.split(';').next()))
                .collect::<Vec<_>>()
                .join("/"),
            _ => path.split(['?', '#', '\0']).next().unwrap().into(),
        };
    }
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(percent_decode_str(segment).decode_utf8_lossy()),
        }
    }
    segments.join("\n")
}

#[test]
fn what_is_allowed_stays_allowed_however_a_server_reads_it() {
    const PIECES: [&str; 18] = [
        "/",
        "/",
        "/files/",
        "a",
        "admin",
        "/meta.json",
        ".",
        "..",
        "%2e",
        "%2f",
        "%25",
        "2e",
        "\\",
        "%5c",
        ";",
        "%3b",
        "%3f",
        "%00",
    ];
    let (mut random, mut allowed) = (Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let middle: String = (0..random.u8(..5))
            .flat_map(|_| random.choice(PIECES))
            .collect();
        let (start, end) = [("/v1/files/", ""), ("/v1/", "/meta.json")][random.usize(..2)];
        let path = format!("{start}{middle}{end}");
        if in_pieces(&format!("GET {path}"), &[], "", 1).is_empty() {
            allowed += 1;
            let read = as_some_server_reads(&path, &mut random);
            let segments: Vec<_> = read.split('\n').collect();
            let is_listed = matches!(segments[..], ["v1", "files", ..] | ["v1", _, "meta.json"]);
            assert!(is_listed, "{path} was read as {segments:?}");
        }
    }
    assert!(allowed > 5000, "{allowed}");
}

#[test]
fn patterns_match_as_their_definition_says() {
    fn by_definition(pattern: &[&str], path: &[&str]) -> bool {
        match (pattern, path) {
            (["**", rest @ ..], _) => (0..=path.len()).any(|at| by_definition(rest, &path[at..])),
            ([part, rest @ ..], [first, others @ ..]) => {
                (*part == "*" || part == first) && by_definition(rest, others)
            }
            _ => pattern.is_empty() && path.is_empty(),
        }
    }
    let mut random = Rng::with_seed(2);
    for _ in 0..20_000 {
        let [pattern, path] = [&["a", "b", "*", "**"][..], &["a", "b"]].map(|parts| {
            Vec::from_iter((0..random.u8(1..7)).flat_map(|_| random.choice(parts).copied()))
        });
        let text = |parts: &[&str]| format!("/{}", parts.join("/"));
        let parsed = PathPattern::parse(&text(&pattern)).unwrap();
        let matches = parsed.matches(&Path::parse(&text(&path)).unwrap());
        assert_eq!(
            matches,
            by_definition(&pattern, &path),
            "{pattern:?} {path:?}"
        );
    }
}
