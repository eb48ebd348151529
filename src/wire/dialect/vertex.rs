//! Vertex AI's family: Gemini's, Anthropic's and OpenAI's dialects, under a project and a location.

use super::{
    FamilySpec, KeyContext, chat, gemini, messages,
    route::{Mount, Route},
};

const LOCATIONS: &[&str] = &["/v1/projects/{}/locations/{}", "/v1beta1/projects/{}/locations/{}"];
/// The last two are for express mode, in which a key stands for the project.
const GOOGLE_MODELS: &[&str] = &[
    "/v1/projects/{}/locations/{}/publishers/google/models",
    "/v1beta1/projects/{}/locations/{}/publishers/google/models",
    "/v1/publishers/google/models",
    "/v1beta1/publishers/google/models",
];
/// A tuned model is served by an endpoint, whose id stands for the model.
const ENDPOINTS: &[&str] = &["/v1/projects/{}/locations/{}/endpoints", "/v1beta1/projects/{}/locations/{}/endpoints"];

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[
        Mount { prefixes: GOOGLE_MODELS, routes: gemini::METHODS },
        Mount {
            prefixes: GOOGLE_MODELS,
            routes: &[Route::free("GET", ""), Route::free("GET", "/{model}"), gemini::PREDICT],
        },
        Mount { prefixes: ENDPOINTS, routes: gemini::METHODS },
        Mount { prefixes: ENDPOINTS, routes: &[Route::paid("/{}/chat/completions", &chat::DIALECT), gemini::PREDICT] },
        Mount { prefixes: LOCATIONS, routes: CLAUDE },
    ],
    marker_header: None,
    key_headers,
    compatible_url_end: None,
    probe: "/v1beta1/publishers/google/models",
    ..gemini::FAMILY
};

const CLAUDE: &[Route] = &[
    // This one names its model in its body.
    Route::free_for_model("/publishers/anthropic/models/count-tokens:rawPredict"),
    Route::paid("/publishers/anthropic/models/{model}:rawPredict", &messages::DIALECT),
    Route::paid_stream("/publishers/anthropic/models/{model}:streamRawPredict", &messages::DIALECT),
];

/// Vertex usually takes an OAuth token. Google's API keys are known by how they begin.
fn key_headers(context: KeyContext) -> &'static [&'static str] {
    let is_api_key = ["AIza", "AQ."].iter().any(|start| context.key.starts_with(start));
    if is_api_key { &["x-goog-api-key"] } else { &["authorization"] }
}
