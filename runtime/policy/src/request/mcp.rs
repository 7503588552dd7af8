//! The JSON-RPC messages of the Model Context Protocol, read so that no server can read them otherwise.

use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, Visitor};

use super::head::Head;

pub const MAX_MCP_BODY: usize = 1 << 20;
/// Where servers usually listen, for a rule without `paths`.
pub(crate) const USUAL_PATHS: [&str; 6] = [
    "/mcp",
    "/mcp/",
    "/sse",
    "/message",
    "/messages",
    "/messages/",
];
const MAX_BATCH: usize = 32;
const MAX_TOOL: usize = 128;
const CALL: &str = "tools/call";
/// They set up a session, list what there is, or follow a call that was allowed.
const UPKEEP: [&str; 14] = [
    "initialize",
    "server/discover",
    "ping",
    "logging/setLevel",
    "subscriptions/listen",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "tasks/list",
    "tasks/get",
    "tasks/result",
    "tasks/update",
    "tasks/cancel",
];
const MALFORMED: &str = "the body is not an unambiguous MCP message";

pub(crate) fn is_tool_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "_-.:".contains(c);
    // A server may put the name into a path.
    let is_part = |part: &str| !part.trim_matches('.').is_empty() && part.chars().all(is_allowed);
    text.len() <= MAX_TOOL && text.split('/').all(is_part)
}

/// Whether it opens a stream of events or ends a session, and so has no message.
pub(crate) fn is_bare(head: &Head<'_>) -> bool {
    !head.has_body
        && (head.method == "GET" || head.method == "DELETE" && head.has("mcp-session-id"))
}

/// The tools that a POST calls.
pub(crate) fn tools_in(head: &Head<'_>, body: &[u8]) -> Result<Vec<String>, &'static str> {
    let kind = head.content_type().replace([' ', '"'], "");
    if !["application/json", "application/json;charset=utf-8"].contains(&kind.as_str())
        || head.has("content-encoding")
    {
        return Err("an MCP message must be uncompressed JSON in UTF-8");
    }
    let text = str::from_utf8(body).map_err(|_| MALFORMED)?;
    let messages = if text.trim_ascii_start().starts_with('[') {
        serde_json::from_str(text)
    } else {
        serde_json::from_str(text).map(|one| vec![one])
    };
    let messages: Vec<Message> = messages.map_err(|_| MALFORMED)?;
    if !(1..=MAX_BATCH).contains(&messages.len()) {
        return Err("a batch must have 1 to 32 messages");
    }
    let mut tools = Vec::new();
    for Message { method, name } in messages {
        // A front end may route by these, and never look at the body.
        let agrees = |header, said: &Option<String>| {
            (head.values(header)).all(|it| Some(it) == said.as_deref().map(str::as_bytes))
        };
        let is_call = method.as_deref() == Some(CALL);
        if !agrees("mcp-method", &method) || is_call && !agrees("mcp-name", &name) {
            return Err("its MCP headers disagree with its body");
        }
        match method.as_deref() {
            Some(CALL) => tools.push(name.filter(|it| is_tool_name(it)).ok_or(MALFORMED)?),
            Some(other) if !UPKEEP.contains(&other) && !is_notification(other) => {
                return Err("mcp_tools allows only tools, and not this MCP method");
            }
            // Without a method it answers a request of the server's.
            _ => {}
        }
    }
    Ok(tools)
}

fn is_notification(method: &str) -> bool {
    method.starts_with("notifications/") && is_tool_name(method)
}

struct Message {
    method: Option<String>,
    name: Option<String>,
}

/// The `name` among the parameters.
struct Parameters(Option<String>);

impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MessageVisitor)
    }
}

impl<'de> Deserialize<'de> for Parameters {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ParametersVisitor)
    }
}

/// Parsers differ over a repeated key, and some ignore a key's case.
struct MessageVisitor;

impl<'de> Visitor<'de> for MessageVisitor {
    type Value = Message;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a message")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Message, A::Error> {
        let (mut seen, mut method, mut name) = (Vec::new(), None, None);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                _ if seen.contains(&key) => return Err(Error::custom("a repeated key")),
                "method" => method = Some(map.next_value()?),
                "params" => name = (map.next_value::<Option<Parameters>>()?).and_then(|it| it.0),
                "jsonrpc" | "id" | "result" | "error" => _ = map.next_value::<IgnoredAny>()?,
                _ => return Err(Error::custom("an unknown key")),
            }
            seen.push(key);
        }
        let has = |wanted: &str| seen.iter().any(|key| key == wanted);
        if has("jsonrpc") && has("method") != (has("result") || has("error")) {
            Ok(Message { method, name })
        } else {
            Err(Error::custom("neither a request nor a response"))
        }
    }
}

struct ParametersVisitor;

impl<'de> Visitor<'de> for ParametersVisitor {
    type Value = Parameters;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("parameters")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parameters, A::Error> {
        let mut name = None;
        while let Some(key) = map.next_key::<String>()? {
            let letters = key.replace(|c: char| !c.is_ascii_alphanumeric(), "");
            if key == "name" && name.is_none() {
                name = Some(map.next_value()?);
            } else if letters.eq_ignore_ascii_case("name") || key.contains(char::is_control) {
                return Err(Error::custom("a second name"));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(Parameters(name))
    }
}
