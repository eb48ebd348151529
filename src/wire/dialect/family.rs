//! What is particular to a family of APIs, apart from the dialects that it speaks.

use serde_json::Value;

use super::{Dialect, route::Mount};

/// All that the rest of the program knows about one family.
#[derive(Debug)]
pub struct FamilySpec {
    /// Its paths. Outside `/v1/`, the proxy forwards nothing else.
    pub(super) mounts: &'static [Mount],
    /// Reads the calls that have no dialect of their own, and shapes their errors.
    pub other: &'static Dialect,
    /// A header that its clients always send, which decides on a path that several families share.
    pub marker_header: Option<&'static str>,
    /// The provider that defined it, by its name in the price catalog.
    pub provider: Option<&'static str>,
    /// The headers that carry a backend's own key. `authorization` carries it as a bearer token.
    pub key_headers: fn(KeyContext) -> &'static [&'static str],
    /// True if its SDKs sign requests with SigV4 unless they are given a key.
    pub is_signed_by_default: bool,
    /// How the URL of the provider's OpenAI-compatible API ends, if its own API is one segment above that.
    pub compatible_url_end: Option<&'static str>,
    /// A free GET that shows whether a backend is up and takes its key.
    pub probe: &'static str,
    pub probe_headers: &'static [(&'static str, &'static str)],
    pub model_list: ModelList,
}

/// What decides how a backend's key is sent.
#[derive(Clone, Copy)]
pub struct KeyContext<'a> {
    pub provider: Option<&'a str>,
    pub host: &'a str,
    pub key: &'a str,
}

/// The shape of a family's list of models, so that the lists of several backends can be merged.
#[derive(Debug)]
pub struct ModelList {
    /// The key of the array of models.
    pub models_key: &'static str,
    /// The name by which a client asks for a listed model.
    pub name_of: fn(&Value) -> Option<&str>,
    /// The query's parameter that asks for a later page.
    pub cursor_parameter: &'static str,
    /// The other parameters that cut a list short.
    pub limit_parameters: &'static [&'static str],
    /// The cursor of the page after this one, if there is one.
    pub next_cursor: fn(page: &Value) -> Option<&str>,
    /// The entry for a model that only a route names.
    pub entry: fn(name: &str) -> Value,
    /// The whole list as a single page.
    pub page: fn(models: Vec<Value>) -> Value,
}
