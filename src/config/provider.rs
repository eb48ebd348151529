//! The provider of a backend, by the name that it has in the price catalog.

use genai_prices::Calculator;
use http::Uri;

use super::table::Value;

/// Exact host names and their providers. The catalog's own patterns are too loose: they also match
/// `api.openai.com.example.org`, and hosts such as `*.modal.run` where people run their own models.
pub(super) const HOSTS: [(&str, &str); 20] = [
    ("api.anthropic.com", "anthropic"),
    ("api.cerebras.ai", "cerebras"),
    ("api.cohere.ai", "cohere"),
    ("api.cohere.com", "cohere"),
    ("api.deepseek.com", "deepseek"),
    ("api.fireworks.ai", "fireworks"),
    ("api.groq.com", "groq"),
    ("api.minimax.io", "minimax"),
    ("api.mistral.ai", "mistral"),
    ("api.moonshot.ai", "moonshotai"),
    ("api.novita.ai", "novita"),
    ("api.openai.com", "openai"),
    ("api.perplexity.ai", "perplexity"),
    ("api.together.xyz", "together"),
    ("api.voyageai.com", "voyageai"),
    ("api.x.ai", "x-ai"),
    ("api.z.ai", "zai"),
    ("generativelanguage.googleapis.com", "google"),
    ("open.bigmodel.cn", "zhipuai"),
    ("openrouter.ai", "openrouter"),
];

pub fn provider_of_host(host: &str) -> Option<&'static str> {
    let host = host.to_ascii_lowercase();
    if host.ends_with(".openai.azure.com") {
        return Some("azure");
    }
    HOSTS.iter().find(|(known, _)| *known == host).map(|(_, provider)| *provider)
}

pub fn infer(url: &Uri) -> Option<String> {
    provider_of_host(url.host()?).map(str::to_owned)
}

/// Reads the `provider` key. `"none"` turns the catalog off and gives `Some(None)`, while an error gives `None`.
pub fn read(value: &Value) -> Option<Option<String>> {
    let names: Vec<_> = Calculator::bundled().providers().map(|provider| provider.id()).chain(["none"]).collect();
    match value.one_of(&names)? {
        "none" => Some(None),
        name => Some(Some(name.to_owned())),
    }
}
