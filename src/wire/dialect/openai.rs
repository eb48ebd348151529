//! OpenAI's family. Each of its dialects has a file of its own, and its other paths under `/v1/` need no listing.

use serde_json::{Value, json};

use super::{
    FamilySpec, ModelList, chat, completions, embeddings, other, responses,
    route::{Mount, Route},
};

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[Mount { prefixes: &["/v1"], routes: INFERENCE }, Mount { prefixes: &["/v1"], routes: RESPONSES }],
    other: &other::DIALECT,
    marker_header: None,
    provider: Some("openai"),
    key_headers: |_| &["authorization"],
    is_signed_by_default: false,
    compatible_url_end: None,
    probe: "/v1/models",
    probe_headers: &[],
    model_list: ModelList {
        models_key: "data",
        name_of: |model| model["id"].as_str(),
        cursor_parameter: "after_id",
        limit_parameters: &["limit", "before_id"],
        next_cursor,
        entry: |name| json!({"id": name, "object": "model", "created": 0, "owned_by": "streamgauge"}),
        page: |models| json!({"object": "list", "data": models, "has_more": false}),
    },
};

pub const INFERENCE: &[Route] = &[
    Route::paid("/chat/completions", &chat::DIALECT),
    Route::paid("/completions", &completions::DIALECT),
    Route::paid("/embeddings", &embeddings::DIALECT),
];

pub const RESPONSES: &[Route] =
    &[Route::paid("/responses", &responses::DIALECT), Route::paid("/responses/compact", &responses::DIALECT)];

/// Anthropic's list has this shape too, and it is the one that comes in pages.
fn next_cursor(page: &Value) -> Option<&str> {
    if page["has_more"] != true {
        return None;
    }
    page["last_id"].as_str().or_else(|| page["data"].as_array()?.last()?["id"].as_str())
}
