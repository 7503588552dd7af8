//! A request to a host with request rules. What they allow is what they list, to a lenient server too.

use std::sync::LazyLock;

use runtier_policy::{Head, Name, Policy, Verdict};
use serde_json::Value;

use crate::Input;

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let text = "version = 1\negress.allow = ['api.test:443']\nrequest = [
        { hosts = ['api.test'], methods = ['GET', 'POST'], paths = ['/files/**'] },
        { hosts = ['api.test'], git = 'fetch', paths = ['/app.git'] },
        { hosts = ['api.test'], mcp_tools = ['search'], paths = ['/mcp'] }]";
    Policy::parse(text.as_bytes()).unwrap()
});

pub fn run(input: &mut Input<'_>) -> bool {
    let size = usize::from(input.byte()) + 1;
    let mut lines = input.rest().splitn(5, |byte| *byte == b'\n');
    let [method, path, query, header] =
        [(); 4].map(|()| String::from_utf8_lossy(lines.next().unwrap_or_default()));
    let body = lines.next().unwrap_or_default();
    let (name, value) = header.split_once(": ").unwrap_or_default();
    let head = Head {
        method: &method,
        path: &path,
        query: Some(&*query).filter(|it| !it.is_empty()),
        headers: &[(name, value.as_bytes())],
        has_body: !body.is_empty(),
    };
    let allows = |size| match POLICY
        .judge(&Name::parse("api.test").unwrap(), &head, Some(body))
        .0
    {
        Verdict::Allow(mut watch) => body.chunks(size).all(|piece| watch.check(piece).is_ok()),
        Verdict::Deny(_) => false,
        Verdict::NeedsBody => panic!("it has had the body"),
    };
    let is_allowed = allows(size);
    assert_eq!(is_allowed, allows(usize::MAX));
    if is_allowed {
        let segments = resolved(&path);
        match (
            &*method,
            &segments.iter().map(String::as_str).collect::<Vec<_>>()[..],
        ) {
            ("GET" | "POST", ["files", ..]) | ("POST", ["app.git", "git-upload-pack"]) => {}
            ("GET", ["app.git", "info", "refs"]) => assert_eq!(query, "service=git-upload-pack"),
            ("GET" | "DELETE", ["mcp"]) => assert!(body.is_empty()),
            ("POST", ["mcp"]) => calls_only_search(body),
            other => panic!("{other:?} was allowed"),
        }
    }
    is_allowed
}

fn resolved(path: &str) -> Vec<String> {
    let decode = |text: &str| {
        percent_encoding::percent_decode_str(text)
            .decode_utf8_lossy()
            .into_owned()
    };
    let mut segments = Vec::new();
    for segment in decode(&decode(path)).split(['/', '\\']) {
        match segment.split(';').next().unwrap_or_default() {
            "" | "." => {}
            ".." => _ = segments.pop(),
            name => segments.push(name.to_owned()),
        }
    }
    segments
}

fn calls_only_search(body: &[u8]) {
    // A value that the gateway skips may be a number or a depth that this parser refuses.
    let Ok(value) = serde_json::from_slice::<Value>(body) else {
        return;
    };
    for message in value
        .as_array()
        .map_or(std::slice::from_ref(&value), Vec::as_slice)
    {
        assert!(message["method"] != "tools/call" || message["params"]["name"] == "search");
    }
}

pub fn samples() -> Vec<Vec<u8>> {
    let call = r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"search"}}"#;
    let samples: [String; 6] = [
        "\x01GET\n/files/a%2fb;c/.d\nx=1\n\n".into(),
        "\x02POST\n/files/a\n\n\na=1&_metho%65=DELETE".into(),
        "\x02POST\n/files/a\n\ncontent-type: application/json\n{\"_metho\":\"\\\"\"}".into(),
        "\x00GET\n/app.git/info/refs\nservice=git-upload-pack\n\n".into(),
        format!("\x09POST\n/mcp\n\ncontent-type: application/json\n{call}"),
        format!("\x09POST\n/mcp\n\ncontent-type: application/json\n[{call},{call}]"),
    ];
    samples.map(String::into_bytes).into()
}
