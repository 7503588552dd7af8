use super::*;

/// What a release read. It never changes: a new format gets a new one.
const FORMAT_1: &str = include_str!("../fixtures/policy-1.toml");

fn name(text: &str) -> Name {
    Name::parse(text).unwrap()
}

fn allowing(rules: &str) -> Result<Policy, Mistake> {
    Policy::parse(format!("version = 1\n[egress]\nallow = [{rules}]").as_bytes())
}

#[test]
fn format_1_opens_whole_also_when_saved_on_windows() {
    let on_windows = format!("\u{feff}{}", FORMAT_1.replace('\n', "\r\n"));
    for text in [FORMAT_1, &on_windows] {
        let policy = Policy::parse(text.as_bytes()).unwrap();
        let lists = |destination: &str| policy.lists(destination.parse().unwrap());
        assert!(lists("192.0.2.255:5432") && lists("10.1.2.3:8080") && lists("[2001:db8::1]:1"));
        assert!(!lists("192.0.3.0:5432") && !lists("10.1.2.3:8081") && !lists("10.1.2.4:8000"));
        assert!(policy.has_secret_for(&name("api.example.com")));
        assert!(!policy.has_secret_for(&name("a.packages.example.org")));
        assert_eq!(policy.secrets[0].env, "API_TOKEN");
        assert_eq!(policy.secrets[0].file, *"/etc/runtier/secrets/api-token");
        assert_eq!(policy.resolvers, [IpAddr::from([10, 96, 0, 10])]);
        assert_eq!(
            policy.roots,
            [PathBuf::from("/etc/runtier/roots/private.pem")]
        );
        assert_eq!(policy.tenants.unwrap().len(), 3);
    }
}

#[test]
fn names_are_compared_by_label() {
    let policy = Policy::parse(FORMAT_1.as_bytes()).unwrap();
    for (text, expected) in [
        ("API.Example.com.", true),
        ("a.b.packages.example.org", true),
        ("packages.example.org", false),
        ("evilpackages.example.org", false),
        ("x.api.example.com", false),
        ("api.example.com.evil.test", false),
    ] {
        assert_eq!(policy.may_resolve(&name(text)), expected, "{text}");
    }
    for text in [
        "evil.test\0.packages.example.org",
        "a..b",
        "a.b..",
        "",
        ".",
        "a b",
    ] {
        assert_eq!(Name::parse(text), None, "{text:?}");
    }
    let one_label: [&[u8]; 2] = [b"api.example", b"com"];
    assert_eq!(Name::from_labels(one_label.into_iter()), None);
}

#[test]
fn an_empty_list_allows_nothing() {
    for policy in [
        allowing("").unwrap(),
        Policy::parse(b"version = 1").unwrap(),
    ] {
        assert!(!policy.may_resolve(&name("example.com")));
        assert!(!policy.lists("192.0.2.1:443".parse().unwrap()));
    }
}

#[test]
fn a_name_leads_to_a_private_address_only_where_a_range_lists_it() {
    let policy = allowing("'*:443', '*:22', '10.1.0.0/16:443'").unwrap();
    let allows = |to: &str| policy.allows_by_name(&name("a.test"), to.parse().unwrap());
    for public in ["192.0.2.1:22", "10.1.0.1:443", "[64:ff9b::808:808]:443"] {
        assert!(allows(public), "{public}");
    }
    for private in [
        "10.1.0.1:22",
        "10.2.0.1:443",
        "0.0.0.0:443",
        "127.0.0.1:443",
        "100.100.100.200:443",
        "169.254.0.1:443",
        "[::1]:443",
        "[fd00::1]:443",
        "[fe80::1]:443",
        "[::ffff:10.2.0.1]:443",
        "[64:ff9b::a02:1]:443",
        "[2002:a02:1::1]:443",
    ] {
        assert!(!allows(private), "{private}");
    }
}

#[test]
fn mistakes_are_named_with_their_lines() {
    for (from, to, line, cause) in [
        ("version = 1", "version = 2\nnew = 1", 1, "policy format 2"),
        ("version = 1", "", 1, "missing field `version`"),
        ("\"local\"", "\"agents\"", 2, "not a tenant"),
        ("allow", "alow", 5, "unknown field `alow`"),
        ("com:443", "com", 6, "has no port"),
        ("api.example.com:443", "https://a.test", 6, "is a URL"),
        ("com:443", "com:443/udp", 6, "not a TCP port"),
        ("com:443", "com:0", 6, "not a TCP port"),
        ("*.packages", "*packages", 7, "not a host name"),
        ("*.packages", "bücher", 7, "xn--"),
        ("2.0/24", "2.1/24", 8, "bits set after its prefix"),
        ("10.1.2.3", "10.1.2.300", 9, "not an address"),
        ("[2001:db8::/32]", "2001:db8::1", 10, "needs brackets"),
        ("10.96.0.10", "dns.test", 12, "not an IP address"),
        ("API_TOKEN", "A=B", 18, "not the name of a variable"),
        ("/etc/runtier/secrets/", "", 19, "not an absolute path"),
        ("[\"api.example.com\"]", "[]", 20, "needs a host"),
        (
            "[\"api.example.com\"]",
            "['b.test']",
            20,
            "no name in egress",
        ),
        ("[\"api.example.com\"]", "['*']", 20, "every host"),
    ] {
        let mistake = Policy::parse(FORMAT_1.replace(from, to).as_bytes()).unwrap_err();
        assert!(
            mistake.line == line && mistake.reason.contains(cause),
            "{to}: {mistake}"
        );
    }
    let mistake = allowing(&"'a.test:1',".repeat(4097)).unwrap_err();
    assert_eq!(mistake.reason, "more than 4096 entries");
}

#[test]
fn tenants_are_patterns() {
    let lists = |tenants: &str, tenant| {
        let text = format!("version = 1\ntenants = [{tenants}]");
        Policy::parse(text.as_bytes()).unwrap().lists_tenant(tenant)
    };
    assert!(lists("'*'", None) && lists("'*'", Some("named/a")));
    assert!(lists(
        "'local', 'kubernetes/team-*'",
        Some("kubernetes/team-a")
    ));
    assert!(!lists("'kubernetes/team-*'", Some("kubernetes/my-team-a")));
    assert!(!lists("'kubernetes/*'", Some("named/a")) && !lists("'kubernetes/*'", None));
    assert!(!lists("", Some("local")));
}

#[test]
fn a_policy_is_within_another_only_if_it_adds_nothing() {
    let wide = allowing("'*.a.test:1-9', 'b.test:1', '10.0.0.0/8:*'").unwrap();
    let is_within = |rules| allowing(rules).unwrap().is_within(&wide);
    assert!(is_within("") && is_within("'*.x.a.test:2', '*.a.test:9', 'b.test:1', '10.1.1.1:5'"));
    for rule in [
        "'a.test:1'",
        "'*.b.test:1'",
        "'*:1'",
        "'x.a.test:9-10'",
        "'0.0.0.0/0:1'",
    ] {
        assert!(!is_within(rule), "{rule}");
    }
}

#[test]
fn a_secret_goes_only_in_its_headers() {
    let with = |line: &str| Policy::parse(format!("{FORMAT_1}{line}").as_bytes());
    let goes_in = |line, header| with(line).unwrap().secrets[0].goes_in(header);
    assert!(goes_in("", "authorization") && goes_in("", "x-api-key"));
    assert!(!goes_in("", "user-agent") && !goes_in("", "x-amz-meta-api-key"));
    assert!(goes_in("headers = ['X-Key']", "x-key") && !goes_in("headers = ['X-Key']", "api-key"));
    for list in ["[]", "['Host']", "['X-Key:']", "['x-*']"] {
        assert_eq!(with(&format!("headers = {list}")).unwrap_err().line, 21);
    }
}

#[test]
fn a_secret_is_read_as_an_editor_saved_it_or_the_cause_is_named() {
    assert_eq!(
        Secret::value_in("\u{feff} pâss word\r\n\r\n".as_bytes()),
        Ok("pâss word")
    );
    for (file, cause) in [
        (&b"\n"[..], "empty"),
        (b"one\r\nX-Injected: two", "one line"),
        (b"\xff\xfet\0", "UTF-16"),
        (b"t\0o\0", "UTF-16"),
        (b"p\xe2ss", "not UTF-8"),
        (b"token\x1b[0m", "control character"),
        ("token\u{a0}".as_bytes(), "no-break space (U+00A0)"),
        ("to\u{200b}ken".as_bytes(), "invisible"),
        ("“token”".as_bytes(), "quotation mark"),
        (&[b'a'; MAX_VALUE + 1], "16 KiB"),
    ] {
        assert!(
            Secret::value_in(file).unwrap_err().contains(cause),
            "{cause}"
        );
    }
}

fn with_egress(lines: &str) -> Policy {
    Policy::parse(format!("version = 1\n[egress]\n{lines}").as_bytes()).unwrap()
}

#[test]
fn deny_wins_and_private_opens_no_metadata_service() {
    let policy = with_egress(
        "allow = ['*.a.test:1-9', '192.0.2.0/24:*']\nprivate = ['git.a.test']
        deny = ['admin.a.test:*', 'part.a.test:1-8', '192.0.2.7:*', '10.7.0.0/16:*']",
    );
    let allows = |host, to: &str| policy.allows_by_name(&name(host), to.parse().unwrap());
    assert!(!policy.may_resolve(&name("admin.a.test")) && policy.may_resolve(&name("part.a.test")));
    assert!(allows("part.a.test", "192.0.2.1:9") && !allows("part.a.test", "192.0.2.1:8"));
    assert!(!allows("x.a.test", "192.0.2.7:1") && !policy.lists("192.0.2.7:1".parse().unwrap()));
    assert!(allows("git.a.test", "10.1.1.1:1") && !allows("x.a.test", "10.1.1.1:1"));
    for to in [
        "10.7.1.1:1",
        "10.1.1.1:10",
        "127.0.0.1:1",
        "169.254.169.254:1",
        "[fd00:ec2::254]:1",
    ] {
        assert!(!allows("git.a.test", to), "{to}");
    }
}

#[test]
fn dropping_a_restriction_is_not_within_a_policy() {
    let with = |more| with_egress(&format!("allow = ['*.a.test:1']\n{more}"));
    for more in [
        "deny = ['x.a.test:*']",
        "[[request]]\nhosts = ['x.a.test']\nmethods = ['GET']",
    ] {
        assert!(with(more).is_within(&with("")) && !with("").is_within(&with(more)));
    }
    assert!(!with("private = ['x.a.test']").is_within(&with("")));
}

#[test]
fn a_proxy_is_read_as_people_write_it_and_looks_up_no_local_name() {
    let exceptions = [".corp.test", "10.0.0.0/8", "fd00::/8"].map(String::from);
    let proxy = Proxy::parse(" HTTP://Proxy.test:3128/", &exceptions).unwrap();
    assert_eq!(
        (&proxy.host, proxy.port),
        (&ProxyHost::Name(name("proxy.test")), 3128)
    );
    assert!(
        !proxy.carries(None, "fd00::1".parse().ok())
            && proxy.carries(None, "192.0.2.1".parse().ok())
    );
    let mut policy = with_egress("allow = ['*:*']");
    policy.proxy = Some(proxy);
    assert!(policy.leaves_to_proxy(&name("a.test")));
    for host in [
        "git.corp.test",
        "localhost",
        "a.localhost",
        "0x7f.0x1",
        "intranet",
    ] {
        assert!(!policy.leaves_to_proxy(&name(host)), "{host}");
    }
    for (url, cause) in [
        ("http://me:pw@p:1", "in a file"),
        ("https://p:1", "http://"),
        ("http://p", "no port"),
    ] {
        assert!(Proxy::parse(url, &[]).unwrap_err().contains(cause), "{url}");
    }
}
