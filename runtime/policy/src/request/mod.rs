//! Request rules: what may be asked of a host that has them.

mod git;
mod head;
mod mcp;
mod path;
#[cfg(test)]
mod tests;
mod watch;

use wildmatch::WildMatch;

pub(crate) use git::Access;
pub use head::Head;
pub use mcp::MAX_MCP_BODY;
pub(crate) use mcp::USUAL_PATHS;
pub(crate) use path::PathPattern;
pub use path::is_literal_path;
pub use watch::Watch;

use crate::name::{Name, Pattern};
use path::Path;

/// One `[[request]]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RequestRule {
    pub hosts: Vec<Pattern>,
    /// For git, those of the repositories.
    pub paths: Vec<PathPattern>,
    pub grant: Grant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Grant {
    Http {
        /// Without a list, all.
        methods: Option<Vec<String>>,
        websocket: bool,
    },
    Git(Access),
    McpTools(Vec<String>),
}

#[derive(Debug)]
pub enum Verdict {
    /// As long as the watch finds nothing in its body.
    Allow(Watch),
    /// Ask again with the body, of at most [`MAX_MCP_BODY`] bytes.
    NeedsBody,
    Deny(&'static str),
}

impl RequestRule {
    pub fn is_for(&self, host: &Name) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }

    fn has(&self, path: &Path) -> bool {
        self.paths.iter().any(|pattern| pattern.matches(path))
    }
}

/// `rules` are one host's. `tools` gets those that an MCP message calls, allowed or not.
pub(crate) fn judge<'a>(
    rules: impl Iterator<Item = &'a RequestRule>,
    head: &Head<'_>,
    body: Option<&[u8]>,
    tools: &mut Vec<String>,
) -> Result<Verdict, &'static str> {
    let path = Path::parse(head.path)?;
    head.check()?;
    let (git, upgrades) = (Access::needed_by(head, &path), head.has("upgrade"));
    // `is_limited` is there once a rule allows the request, and says whether each such has `methods`.
    let (mut is_limited, mut is_mcp, mut callable) = (None, false, Vec::new());
    for rule in rules {
        match &rule.grant {
            Grant::Http { methods, websocket } => {
                let has_method = |list: &Vec<String>| list.iter().any(|it| it == head.method);
                if methods.as_ref().is_none_or(has_method)
                    && upgrades <= *websocket
                    && rule.has(&path)
                {
                    *is_limited.get_or_insert(true) &= methods.is_some();
                }
            }
            _ if upgrades => {}
            Grant::Git(access) => {
                if (git.as_ref()).is_some_and(|(needed, it)| needed <= access && rule.has(it)) {
                    is_limited.get_or_insert(true);
                }
            }
            Grant::McpTools(patterns) if rule.has(&path) => {
                is_mcp = true;
                callable.extend(patterns);
            }
            Grant::McpTools(_) => {}
        }
    }
    if is_limited.is_some() || is_mcp && mcp::is_bare(head) {
        return Watch::of(head, is_limited.unwrap_or(true)).map(Verdict::Allow);
    }
    if is_mcp && head.method == "POST" {
        let Some(body) = body else {
            return Ok(Verdict::NeedsBody);
        };
        *tools = mcp::tools_in(head, body)?;
        let is_callable =
            |tool: &String| callable.iter().any(|it| WildMatch::new(it).matches(tool));
        if !tools.iter().all(is_callable) {
            return Err("no request rule allows this MCP tool");
        }
        return Watch::of(head, false).map(Verdict::Allow);
    }
    Err(match git {
        _ if upgrades => "no request rule allows a WebSocket here",
        Some((Access::Push, _)) => "no request rule allows a git push to this repository",
        Some((Access::Fetch, _)) => "no request rule allows a git fetch from this repository",
        None => "no request rule allows this method and path",
    })
}

pub(crate) fn method(text: &str) -> Result<String, String> {
    let is_word = text.chars().all(|c| c.is_ascii_alphabetic() || c == '-');
    match text.to_ascii_uppercase() {
        name if name == "*" => Err("leave `methods` out to allow every method".into()),
        name if name == "CONNECT" => Err("CONNECT could lead anywhere".into()),
        name if is_word && !name.is_empty() => Ok(name),
        _ => Err(format!("{text:?} is not the name of one method")),
    }
}

pub(crate) fn tool(text: &str) -> Result<String, String> {
    if mcp::is_tool_name(&text.replace('*', "x")) {
        Ok(text.to_owned())
    } else {
        Err(format!(
            "{text:?} is not a tool's name: up to 128 of A-Z, a-z, 0-9, '_', '-', '.', ':', '/' and '*'"
        ))
    }
}
