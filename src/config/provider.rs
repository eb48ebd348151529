//! The provider of a backend, by the name that it has in the price catalog.

use genai_prices::Calculator;
use http::Uri;

use super::{
    problems::{quoted, suggestion},
    table::Value,
};

/// Exact host names and their providers. The catalog's own patterns are too loose: they also match
/// `api.openai.com.example.org`, and hosts such as `*.modal.run` where people run their own models.
pub(super) const HOSTS: [(&str, &str); 26] = [
    ("api.anthropic.com", "anthropic"),
    ("api.arcee.ai", "arcee"),
    ("api.avian.io", "avian"),
    ("api.cerebras.ai", "cerebras"),
    ("api.cohere.ai", "cohere"),
    ("api.cohere.com", "cohere"),
    ("api.deepseek.com", "deepseek"),
    ("api.doubleword.ai", "doubleword"),
    ("api.fireworks.ai", "fireworks"),
    ("api.groq.com", "groq"),
    ("api.meta.ai", "meta"),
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
    ("inference.baseten.co", "baseten"),
    ("oai.endpoints.kepler.ai.cloud.ovh.net", "ovhcloud"),
    ("open.bigmodel.cn", "zhipuai"),
    ("openrouter.ai", "openrouter"),
];

/// Hosts that hold a region or the name of a resource in the place of the `*`, and one that the catalog does not list.
const HOST_PATTERNS: [(&str, &str); 11] = [
    ("api.together.ai", "together"),
    ("*.api.openai.com", "openai"),
    ("*.openai.azure.com", "azure"),
    ("*.cognitiveservices.azure.com", "azure"),
    ("*.services.ai.azure.com", "azure"),
    ("*.api.cognitive.microsoft.com", "azure"),
    ("bedrock-runtime.*.amazonaws.com", "aws"),
    ("bedrock-runtime-fips.*.amazonaws.com", "aws"),
    ("bedrock-mantle.*.api.aws", "aws"),
    ("*aiplatform.googleapis.com", "google"),
    ("aiplatform.*.rep.googleapis.com", "google"),
];

pub fn provider_of_host(host: &str) -> Option<&'static str> {
    let host = host.to_ascii_lowercase();
    let matches = |pattern: &str| match pattern.split_once('*') {
        // Only one label may vary. Customers' own hosts, such as load balancers, have more under `amazonaws.com`.
        Some((start, end)) => {
            host.strip_prefix(start).and_then(|rest| rest.strip_suffix(end)).is_some_and(|label| !label.contains('.'))
        }
        None => pattern == host,
    };
    HOSTS.iter().chain(&HOST_PATTERNS).find(|(pattern, _)| matches(pattern)).map(|(_, provider)| *provider)
}

pub fn infer(url: &Uri) -> Option<String> {
    provider_of_host(url.host()?).map(str::to_owned)
}

/// Reads the `provider` key. `"none"` turns the catalog off and gives `Some(None)`, while an error gives `None`.
pub fn read(value: &Value) -> Option<Option<String>> {
    let name = value.parsed("openai", |name| {
        let catalog = value.context.catalog.borrow();
        let Some(catalog) = catalog.as_ref() else { return Ok(name.to_owned()) };
        // The provider also decides how keys are sent, so a well-known one is valid whatever the catalog file lists.
        let providers = catalog.calculator().providers().chain(Calculator::bundled().providers());
        let mut names: Vec<_> = providers.map(|provider| provider.id()).chain(["none"]).collect();
        names.sort_unstable();
        names.dedup();
        if !names.contains(&name) {
            return Err(format!("{} is not known; {}", quoted(name), suggestion(name, &names)));
        }
        Ok(name.to_owned())
    })?;
    Some(Some(name).filter(|name| name != "none"))
}
