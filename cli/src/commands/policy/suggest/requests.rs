//! The request rules for one host, from the requests that it got.

use std::collections::{BTreeMap, BTreeSet};

use runtier_policy::{Name, is_literal_path};
use toml_edit::{Array, Table, value};

use crate::commands::audit_logs::Record;

/// A request's query is not recorded, so a push that was refused at its first step looks like a fetch.
const GIT: [(&str, &str, bool); 3] = [
    ("GET", "/info/refs", false),
    ("POST", "/git-upload-pack", false),
    ("POST", "/git-receive-pack", true),
];
const SWITCHING_PROTOCOLS: u16 = 101;

#[derive(Default)]
pub struct Requests {
    /// Whether each was pushed to.
    repositories: BTreeMap<String, bool>,
    /// By endpoint.
    tools: BTreeMap<String, BTreeSet<String>>,
    /// By method, and by whether it became a WebSocket.
    paths: BTreeMap<(String, bool), BTreeSet<String>>,
}

impl Requests {
    /// What would be a pattern in a rule is left out.
    pub fn add(&mut self, record: Record) {
        let Record { method, path, .. } = record;
        if !is_literal_path(&path)
            || method.is_empty()
            || !method.bytes().all(|it| it.is_ascii_uppercase())
        {
            return;
        }
        let git = GIT.into_iter().filter(|it| it.0 == method);
        let mut git = git.filter_map(|(_, end, pushes)| Some((path.strip_suffix(end)?, pushes)));
        if let Some((repository, pushes)) = git.find(|it| !it.0.is_empty()) {
            *self.repositories.entry(repository.into()).or_default() |= pushes;
        } else if let Some(tools) = record.tool {
            let tools = tools
                .split(',')
                .filter(|it| !it.is_empty() && !it.contains('*'));
            self.tools
                .entry(path)
                .or_default()
                .extend(tools.map(String::from));
        } else {
            let is_websocket = record.status == Some(SWITCHING_PROTOCOLS);
            self.paths
                .entry((method, is_websocket))
                .or_default()
                .insert(path);
        }
    }

    /// At least one, since a host without any gets every request.
    pub fn rules(&self, host: &Name) -> Vec<Table> {
        let rule = |paths: Vec<&str>, key: &str, wanted: toml_edit::Item| {
            let mut rule = Table::new();
            rule["hosts"] = value(Array::from_iter([host.as_str()]));
            rule[key] = wanted;
            rule["paths"] = value(Array::from_iter(paths));
            rule
        };
        let methods = |method: &str| value(Array::from_iter([method]));
        let mut rules = Vec::new();
        for (repository, &pushes) in &self.repositories {
            rules.push(rule(
                vec![repository],
                "git",
                value(if pushes { "push" } else { "fetch" }),
            ));
        }
        for (endpoint, tools) in self.tools.iter().filter(|it| !it.1.is_empty()) {
            rules.push(rule(
                vec![endpoint],
                "mcp_tools",
                value(Array::from_iter(tools)),
            ));
        }
        for ((method, is_websocket), paths) in &self.paths {
            // A plain rule for an endpoint would allow every tool there.
            let paths = paths.iter().filter(|it| !self.tools.contains_key(*it));
            let paths: Vec<_> = paths.map(String::as_str).collect();
            if !paths.is_empty() {
                let mut rule = rule(paths, "methods", methods(method));
                rule.extend(is_websocket.then_some(("websocket", true)));
                rules.push(rule);
            }
        }
        if rules.is_empty() {
            rules.push(rule(vec!["/"], "methods", methods("HEAD")));
        }
        rules
    }
}

#[cfg(test)]
mod tests {
    use toml_edit::{DocumentMut, Item};

    use super::*;

    fn rules_for(requests: &[(&str, &str, Option<&str>)]) -> String {
        let mut seen = Requests::default();
        for &(method, path, tool) in requests {
            let (method, path, tool) = (method.into(), path.into(), tool.map(String::from));
            seen.add(Record {
                method,
                path,
                tool,
                ..Record::default()
            });
        }
        let mut policy: DocumentMut = "version = 1\negress.allow = ['a.test:443']"
            .parse()
            .unwrap();
        policy["request"] = Item::ArrayOfTables(
            seen.rules(&Name::parse("a.test").unwrap())
                .into_iter()
                .collect(),
        );
        let text = policy.to_string();
        runtier_policy::Policy::parse(text.as_bytes()).unwrap();
        let lines = text
            .lines()
            .skip(2)
            .filter(|it| it.contains('=') && !it.starts_with("hosts"));
        lines.collect::<Vec<_>>().join(" ").replace('"', "")
    }

    #[test]
    fn each_kind_of_request_gets_its_own_kind_of_rule() {
        let rules = rules_for(&[
            ("GET", "/a.git/info/refs", None),
            ("POST", "/b.git/git-receive-pack", None),
            ("POST", "/mcp", None),
            ("POST", "/mcp", Some("search,read")),
            ("GET", "/v1/models", None),
        ]);
        let expected = "git = fetch paths = [/a.git] git = push paths = [/b.git] \
            mcp_tools = [read, search] paths = [/mcp] methods = [GET] paths = [/v1/models]";
        assert_eq!(rules, expected);
    }

    #[test]
    fn a_sandbox_cannot_plant_a_pattern_or_leave_a_host_without_rules() {
        let rules = rules_for(&[
            ("GET", "/**", None),
            ("GET", "/a/%2a", None),
            ("GET", "/a/../b", None),
            ("*", "/", None),
            ("POST", "/mcp", None),
            ("POST", "/mcp", Some("*")),
        ]);
        assert_eq!(rules, "methods = [HEAD] paths = [/]");
    }
}
