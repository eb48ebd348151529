//! Azure's family: OpenAI's dialects under `/openai/`, where a deployment in the path stands for the model.

use super::{
    FamilySpec, KeyContext, openai, responses,
    route::{Mount, Route},
};

/// The SDK sends `/v1/deployments/` when its `base_url` ends in `/v1`.
const DEPLOYED: &[&str] = &["/openai/deployments/{model}", "/v1/deployments/{model}", "/openai/v1"];
const UNDEPLOYED: &[&str] = &["/openai", "/openai/v1"];

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[
        Mount { prefixes: DEPLOYED, routes: openai::INFERENCE },
        Mount { prefixes: DEPLOYED, routes: MEDIA },
        Mount { prefixes: UNDEPLOYED, routes: openai::RESPONSES },
        Mount { prefixes: UNDEPLOYED, routes: FREE },
    ],
    provider: Some("azure"),
    key_headers,
    compatible_url_end: Some("/openai/v1"),
    probe: "/openai/v1/models",
    ..openai::FAMILY
};

const MEDIA: &[Route] = &[
    Route::paid_other("/images/generations"),
    Route::paid_other("/images/edits"),
    Route::paid_other("/audio/speech"),
    Route::paid_other("/audio/transcriptions"),
    Route::paid_other("/audio/translations"),
];

const FREE: &[Route] = &[
    Route::model_list("/models"),
    Route::free("GET", "/models/{model}"),
    Route { dialect: Some(&responses::DIALECT), ..Route::free_for_model("/responses/input_tokens") },
    Route::free("GET", "/responses/{stored}"),
    Route::free("DELETE", "/responses/{stored}"),
    Route::free("GET", "/responses/{stored}/input_items"),
    Route::free("POST", "/responses/{stored}/cancel"),
];

/// An Entra ID token is a JWT, and Groq and Bedrock serve `/openai/v1/` too. Those are all sent as bearer tokens.
fn key_headers(context: KeyContext) -> &'static [&'static str] {
    let is_azure = matches!(context.provider, None | Some("azure"));
    if is_azure && !context.key.starts_with("eyJ") { &["api-key"] } else { &["authorization"] }
}
