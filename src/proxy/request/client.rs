//! Which program sent a request, and which of its subagents, from the request's headers.

use http::{HeaderMap, header::USER_AGENT};

use crate::record::text;

const MAX_NAME_BYTES: usize = 64;
const MAX_VERSION_BYTES: usize = 32;

/// The clients that we name, by the product with which their User-Agent begins.
const PRODUCTS: &[(&str, &str)] = &[
    ("claude-cli", "claude-code"),
    ("codex_cli_rs", "codex"),
    ("codex_exec", "codex"),
    ("codex_vscode", "codex"),
    ("codex_sdk_ts", "codex"),
    ("codex-tui", "codex"),
    ("GeminiCLI", "gemini-cli"),
    ("ai", "vercel-ai"),
    ("ai-sdk", "vercel-ai"),
];

/// Some SDKs put their language where a version belongs, as in `AsyncAzureOpenAI/Python 3.76.1`.
const LANGUAGES: &[&str] = &["Python", "JS", "JavaScript", "Go", "Java", "Ruby"];

/// The fields mean what those of a `Record` do.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Client {
    pub name: Option<String>,
    pub version: Option<String>,
    pub subagent: Option<String>,
    pub subagent_id: Option<String>,
}

impl Client {
    pub fn read(headers: &HeaderMap) -> Self {
        let user_agent = headers.get(USER_AGENT).map(|value| String::from_utf8_lossy(value.as_bytes()));
        let (name, version) = user_agent.and_then(|text| name_and_version(&text)).unzip();
        let (subagent, subagent_id) = subagent(headers).unzip();
        Self { name, version: version.flatten(), subagent, subagent_id: subagent_id.flatten() }
    }
}

/// Reads the first product. The rest of the header may describe the user's machine, and is not kept.
fn name_and_version(user_agent: &str) -> Option<(String, Option<String>)> {
    let mut words = user_agent.split_ascii_whitespace();
    let first = words.next()?;
    let (product, detail) = first.split_once('/').unwrap_or((first, ""));
    if !is_token(product, MAX_NAME_BYTES) {
        return None;
    }
    if LANGUAGES.contains(&detail) {
        return Some((sdk_name(product, detail), words.next().and_then(version)));
    }
    let known = PRODUCTS.iter().find(|(known, _)| *known == product);
    Some((known.map_or(product, |&(_, name)| name).to_owned(), version(detail)))
}

/// These SDKs send the name of their client's class, of which each has several.
fn sdk_name(class: &str, language: &str) -> String {
    let language = language.to_ascii_lowercase();
    if class == "Agents" {
        "openai-agents".into()
    } else if class.contains("OpenAI") {
        format!("openai-{language}")
    } else if class.contains("Anthropic") {
        format!("anthropic-{language}")
    } else {
        class.into()
    }
}

fn version(text: &str) -> Option<String> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let is_version = text.starts_with(|first: char| first.is_ascii_digit()) && is_token(text, MAX_VERSION_BYTES);
    is_version.then(|| text.to_owned())
}

fn is_token(text: &str, max_bytes: usize) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.+@".contains(&byte);
    (1..=max_bytes).contains(&text.len()) && text.bytes().all(is_allowed)
}

/// Returns the subagent's kind and its id.
fn subagent(headers: &HeaderMap) -> Option<(String, Option<String>)> {
    let value = |name: &str| text::name(headers.get(name)?.as_bytes(), MAX_NAME_BYTES);
    // Each of Codex's subagents has a thread of its own.
    if let Some(kind) = value("x-openai-subagent") {
        return Some((kind, value("thread-id")));
    }
    // Claude Code names the kind only when its hint headers are on.
    let id = value("x-claude-code-agent-id")?;
    Some((value("x-claude-code-agent-type").unwrap_or_else(|| "unknown".into()), Some(id)))
}

#[cfg(test)]
mod tests {
    use http::HeaderValue;

    use super::*;

    fn read(fields: &[(&'static str, &[u8])]) -> Client {
        let field = |&(name, value): &(&str, &[u8])| (name.parse().unwrap(), HeaderValue::from_bytes(value).unwrap());
        Client::read(&fields.iter().map(field).collect())
    }

    #[test]
    fn a_user_agent_gives_a_name_and_a_version() {
        for (user_agent, name, version) in [
            ("claude-cli/2.1.358 (external, sdk-cli)", "claude-code", Some("2.1.358")),
            ("codex_exec/0.177.3 (Debian 12.0.0; x86_64) unknown (codex_exec; 0.177.3)", "codex", Some("0.177.3")),
            ("OpenAI/Python 3.76.1", "openai-python", Some("3.76.1")),
            ("AsyncAzureOpenAI/Python 3.76.1", "openai-python", Some("3.76.1")),
            ("OpenAI/JS 6.1.0", "openai-js", Some("6.1.0")),
            ("AnthropicBedrock/Python 2.25.0", "anthropic-python", Some("2.25.0")),
            ("Groq/Python 0.30.0", "Groq", Some("0.30.0")),
            ("Agents/Python 0.28.0", "openai-agents", Some("0.28.0")),
            ("pydantic-ai/2.82.0", "pydantic-ai", Some("2.82.0")),
            ("ai/6.0.347 ai-sdk/provider-utils/4.0.65 runtime/node.js/22", "vercel-ai", Some("6.0.347")),
            // This is the version of a provider's package, and not that of the SDK.
            ("ai-sdk/openai-compatible/2.0.92 ai-sdk/provider-utils/4.0.65", "vercel-ai", None),
            ("curl/8.5.0", "curl", Some("8.5.0")),
            ("MyApp/v2 (Jürgen's laptop)", "MyApp", Some("2")),
            ("node", "node", None),
            ("app/1<script>", "app", None),
        ] {
            let client = read(&[("user-agent", user_agent.as_bytes())]);
            assert_eq!((client.name.as_deref(), client.version.as_deref()), (Some(name), version), "{user_agent}");
        }
    }

    #[test]
    fn a_user_agent_that_names_no_product_leaves_the_client_unknown() {
        assert_eq!(read(&[]), Client::default());
        for odd in [&b""[..], b" ", b"/1.0", b"(mixed)", b"<b>/1", b"=cmd()", b"\xff\xfe/1", &[b'a'; 60_000]] {
            assert_eq!(read(&[("user-agent", odd)]), Client::default());
        }
    }

    #[test]
    fn only_a_subagent_has_a_kind_and_an_id() {
        let subagent = |fields: &[(&'static str, &[u8])]| {
            let client = read(fields);
            client.subagent.zip(client.subagent_id)
        };
        let named = |kind: &str, id: &str| Some((kind.to_owned(), id.to_owned()));
        let id = ("x-claude-code-agent-id", &b"a1"[..]);
        assert_eq!(subagent(&[id, ("x-claude-code-agent-type", b"Explore")]), named("Explore", "a1"));
        assert_eq!(subagent(&[id]), named("unknown", "a1"));
        assert_eq!(subagent(&[("x-openai-subagent", b"review"), ("thread-id", b"t2")]), named("review", "t2"));
        assert_eq!(read(&[("thread-id", b"t1")]), Client::default());
    }
}
