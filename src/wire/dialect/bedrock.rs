//! Bedrock's family, and its Invoke, which carries each model's own API. Converse has a file of its own.

use http::HeaderMap;
use serde_json::json;

use super::{
    Alternative, Dialect, ErrorReply, Event, FamilySpec, converse, messages, openai, other,
    route::{Mount, Route},
};
use crate::wire::{framing::Framing, json::Json, state::StreamState};

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[Mount {
        prefixes: &["/model/{model}"],
        routes: &[
            Route::paid("/converse", &converse::DIALECT),
            Route::paid_stream("/converse-stream", &converse::DIALECT),
            Route::paid("/invoke", &CLAUDE),
            Route::paid_stream("/invoke-with-response-stream", &CLAUDE),
            Route::free_for_model("/count-tokens"),
        ],
    }],
    other: &Dialect { error, ..other::DIALECT },
    provider: Some("aws"),
    is_signed_by_default: true,
    // The runtime has no list of models. Its refusal of this path still shows that it is up.
    probe: "/",
    ..openai::FAMILY
};

const CLAUDE: Dialect = Dialect {
    error,
    alternative: Some(Alternative { dialect: &OTHER_MODEL, applies: is_other_model }),
    framing: Framing::AwsChunks,
    read_head: read_service_tier,
    ..messages::DIALECT
};

/// Every other vendor has a body of its own, but Bedrock adds the token counts to all of them.
const OTHER_MODEL: Dialect = Dialect {
    error,
    framing: Framing::AwsChunks,
    read_head: read_head_with_counts,
    read_event: read_chunk_of_other_model,
    read_body: |body, state| {
        body.pick([]);
        state.recognised = true;
    },
    ..other::DIALECT
};

/// AWS's SDKs choose their exception, and whether to retry, by a header.
pub fn error(status: u16, code: &str, message: &str) -> ErrorReply {
    let exception = match status {
        401 | 403 => "AccessDeniedException",
        404 => "ResourceNotFoundException",
        408 | 504 => "ModelTimeoutException",
        429 if code == super::INSUFFICIENT_QUOTA => "ServiceQuotaExceededException",
        429 => "ThrottlingException",
        502 | 503 => "ServiceUnavailableException",
        500.. => "InternalServerException",
        _ => "ValidationException",
    };
    ErrorReply { body: json!({"message": message, "reason": code}), header: Some(("x-amzn-errortype", exception)) }
}

/// A model's id names its vendor. The ARN of a profile does not, but a body for Claude has `anthropic_version`.
fn is_other_model(model: &str, body: Json) -> bool {
    let is_id_or_arn = model.contains(['.', ':']);
    is_id_or_arn && !model.contains("anthropic.") && !body.get("anthropic_version").is_present()
}

fn read_service_tier(headers: &HeaderMap, state: &mut StreamState) {
    let tier = headers.get("x-amzn-bedrock-service-tier").and_then(|tier| tier.to_str().ok());
    state.service_tier = tier.and_then(|tier| Json::unchecked(json!(tier).to_string().as_bytes()).label());
}

fn read_head_with_counts(headers: &HeaderMap, state: &mut StreamState) {
    read_service_tier(headers, state);
    let count = |name: &str| headers.get(name).map(|count| Json::unchecked(count.as_bytes())).unwrap_or_default();
    let names = [
        "x-amzn-bedrock-input-token-count",
        "x-amzn-bedrock-output-token-count",
        "x-amzn-bedrock-cache-read-input-token-count",
        "x-amzn-bedrock-cache-write-input-token-count",
    ];
    read_counts(names.map(count), state);
}

fn read_chunk_of_other_model<'a>(chunk: Json<'a>, state: &mut StreamState) -> Event<'a> {
    state.recognised = true;
    let metrics = chunk.get("amazon-bedrock-invocationMetrics");
    let names = ["inputTokenCount", "outputTokenCount", "cacheReadInputTokenCount", "cacheWriteInputTokenCount"];
    read_counts(metrics.pick(names), state);
    // Only the last chunk has them.
    state.terminal |= metrics.is_object();
    Event::Other
}

/// These are Converse's counts under other names. An embedding has no output count.
fn read_counts(counts: [Json; 4], state: &mut StreamState) {
    let [Some(input), output, read, written] = counts.map(Json::whole) else { return };
    let usage = json!({
        "inputTokens": input,
        "outputTokens": output.unwrap_or(0),
        "cacheReadInputTokens": read,
        "cacheWriteInputTokens": written,
    });
    if state.usage.read_converse(Json::unchecked(usage.to_string().as_bytes())) {
        state.counted(true);
    }
}
