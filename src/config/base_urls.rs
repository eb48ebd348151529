//! The environment variables from which SDKs and coding agents take their base URLs.
//!
//! `streamgauge run` points them at its proxy. If no backend is configured, their earlier values become the backends.

use super::{
    context::LoadContext,
    model::{Backend, Config},
    overrides,
};
use crate::record::Family;

/// The variables of the clients of one family of APIs.
struct Clients {
    family: Family,
    /// The provider whose API this is, by its name in the price catalog.
    provider: Option<&'static str>,
    /// Each variable's name, and the path that follows the proxy's address in it.
    variables: &'static [(&'static str, &'static str)],
    unconfigured: Unconfigured,
}

/// Where a family's requests go if no backend is configured.
#[derive(Clone, Copy)]
enum Unconfigured {
    /// To the value of the first variable that has one, or else to `default`. `suffix` makes a backend's URL of either.
    Adopt { suffix: &'static str, default: Option<&'static str> },
    /// Past the proxy, which could break calls that it was not asked to carry.
    LeaveAlone,
}

/// Some programs switch to Azure merely because this is set.
const AZURE_ENDPOINT: &str = "AZURE_OPENAI_ENDPOINT";

const CLIENTS: &[Clients] = &[
    Clients {
        family: Family::OpenAi,
        provider: Some("openai"),
        variables: &[("OPENAI_BASE_URL", "/v1"), ("OPENAI_API_BASE", "/v1")],
        unconfigured: Unconfigured::Adopt { suffix: "", default: Some("https://api.openai.com/v1") },
    },
    Clients {
        family: Family::Anthropic,
        provider: Some("anthropic"),
        variables: &[("ANTHROPIC_BASE_URL", ""), ("ANTHROPIC_API_URL", "")],
        unconfigured: Unconfigured::Adopt { suffix: "/v1", default: Some("https://api.anthropic.com") },
    },
    Clients {
        family: Family::Azure,
        provider: Some("azure"),
        variables: &[(AZURE_ENDPOINT, "")],
        unconfigured: Unconfigured::Adopt { suffix: "/openai/v1", default: None },
    },
    // The proxy does not pass on Google's file uploads.
    Clients {
        family: Family::Gemini,
        provider: Some("google"),
        variables: &[("GOOGLE_GEMINI_BASE_URL", "")],
        unconfigured: Unconfigured::Adopt { suffix: "/v1beta", default: None },
    },
    // The backend depends on each client's region.
    Clients {
        family: Family::Vertex,
        provider: Some("google"),
        variables: &[("GOOGLE_VERTEX_BASE_URL", ""), ("ANTHROPIC_VERTEX_BASE_URL", "/v1")],
        unconfigured: Unconfigured::LeaveAlone,
    },
    // A signed request does not survive a proxy.
    Clients {
        family: Family::Bedrock,
        provider: Some("aws"),
        variables: &[("ANTHROPIC_BEDROCK_BASE_URL", ""), ("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "")],
        unconfigured: Unconfigured::LeaveAlone,
    },
    // The variable also directs `ollama pull` and `ollama serve`.
    Clients {
        family: Family::Ollama,
        provider: None,
        variables: &[("OLLAMA_HOST", "")],
        unconfigured: Unconfigured::LeaveAlone,
    },
];

/// Returns a backend for each family, at the place where its clients would send their requests without the proxy.
pub fn adopt(context: &LoadContext) -> Vec<Backend> {
    let mut backends = Vec::new();
    for clients in CLIENTS {
        let Unconfigured::Adopt { suffix, default } = clients.unconfigured else { continue };
        let given = clients.variables.iter().find_map(|&(name, _)| Some((name, overrides::value_of(context, name)?)));
        let Some((origin, url)) = given.or_else(|| Some(("", default?.to_owned()))) else { continue };
        let url = url.trim().trim_end_matches('/');
        // Some of Anthropic's clients expect the version in the variable, and others add it.
        let url = format!("{}{suffix}", url.strip_suffix(suffix).unwrap_or(url));
        match overrides::unnamed_backend(&url, &backends) {
            Ok(backend) => backends.push(Backend { apis: Some(vec![clients.family]), ..backend }),
            Err(message) => context.problems.add(None, format!("{origin}: {message}")),
        }
    }
    backends
}

impl Clients {
    /// True if the backend's `apis` or its provider names this family.
    fn are_named_by(&self, backend: &Backend) -> bool {
        match &backend.apis {
            Some(families) => families.contains(&self.family),
            None => backend.provider.is_some() && backend.provider.as_deref() == self.provider,
        }
    }

    /// Clients must not be sent, with their keys, to a provider that is known to have another API.
    fn may_use(&self, backend: &Backend, is_set: impl Fn(&str) -> bool) -> bool {
        match (self.family, backend.provider.as_deref()) {
            _ if self.are_named_by(backend) => true,
            _ if backend.apis.is_some() => false,
            (Family::Azure, None) => is_set(AZURE_ENDPOINT),
            (_, None) => true,
            // Nearly every provider copies OpenAI's API, and many that have none of their own copy Anthropic's too.
            (Family::OpenAi, Some(provider)) => provider != "anthropic",
            (Family::Anthropic, provider) => CLIENTS.iter().all(|clients| clients.provider != provider),
            _ => false,
        }
    }
}

impl Config {
    /// Returns the variables that send clients to a proxy at `root`, for the families that it has a backend for. `is_set`
    /// tells whether a variable has a value now.
    pub fn base_url_variables(&self, root: &str, is_set: impl Fn(&str) -> bool) -> Vec<(&'static str, String)> {
        let is_served = |clients: &&Clients| self.backends.iter().any(|backend| clients.may_use(backend, &is_set));
        let variables = CLIENTS.iter().filter(is_served).flat_map(|clients| clients.variables);
        variables.map(|&(name, path)| (name, format!("{root}{path}"))).collect()
    }
}
