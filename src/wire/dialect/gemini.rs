//! Gemini's family, and its `generateContent` and `embedContent`. Vertex has the same dialects on other paths.

use serde_json::json;

use super::{
    Dialect, ErrorReply, Event, FamilySpec, ModelList, PromptFields, RequestFields, chat, embeddings, other,
    route::{Mount, Route},
};
use crate::{
    record::{Api, Outcome},
    wire::{
        framing::Framing,
        json::{Json, Members, Text},
        state::{Part, StreamState},
        template::{RunningCounts, TextEvent},
    },
};

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[
        Mount { prefixes: &["/v1beta/models", "/v1alpha/models", "/v1/models"], routes: METHODS },
        // Under `/v1/`, other servers have these too, so there the marker header decides.
        Mount {
            prefixes: &["/v1beta/models", "/v1alpha/models"],
            routes: &[Route::model_list(""), Route::free("GET", "/{model}"), PREDICT],
        },
    ],
    other: &Dialect { error, ..other::DIALECT },
    marker_header: Some("x-goog-api-client"),
    provider: Some("google"),
    // Google's OAuth tokens are known by how they begin.
    key_headers: |context| if context.key.starts_with("ya29.") { &["authorization"] } else { &["x-goog-api-key"] },
    is_signed_by_default: false,
    compatible_url_end: Some("/v1beta/openai"),
    probe: "/v1beta/models",
    probe_headers: &[],
    model_list: ModelList {
        models_key: "models",
        name_of: |model| model["name"].as_str().map(|name| name.strip_prefix("models/").unwrap_or(name)),
        cursor_parameter: "pageToken",
        limit_parameters: &["pageSize"],
        next_cursor: |page| page["nextPageToken"].as_str().filter(|token| !token.is_empty()),
        entry: |name| json!({"name": format!("models/{name}"), "displayName": name}),
        page: |models| json!({"models": models}),
    },
};

pub const METHODS: &[Route] = &[
    Route::paid("/{model}:generateContent", &DIALECT),
    Route::paid_stream("/{model}:streamGenerateContent", &DIALECT),
    Route::paid("/{model}:embedContent", &EMBED),
    Route::paid("/{model}:batchEmbedContents", &EMBED),
    Route::free_for_model("/{model}:countTokens"),
    Route::free_for_model("/{model}:computeTokens"),
];

pub const PREDICT: Route = Route::paid_other("/{model}:predict");

pub const DIALECT: Dialect = Dialect {
    api: Api::Gemini,
    span_route: "/{version}/models/{model}:{method}",
    span_operation: "generate_content",
    span_provider: "gcp.gen_ai",
    error,
    alternative: None,
    read_request,
    prompt: PromptFields {
        preamble_alias: Some("system_instruction"),
        ..PromptFields::chat("contents", "systemInstruction")
    },
    has_token_events: true,
    usage_is_opt_in: false,
    stores_responses: false,
    framing: Framing::SseOrArray,
    read_head: |_, _| {},
    read_event: |event, state| read_response(&mut event.members(), state),
    read_body: |body, state| _ = read_response(body, state),
    is_complete: Some(chat::is_complete),
    may_end_at_finish_reason: true,
    hides_reasoning_unmarked: false,
};

const EMBED: Dialect = Dialect {
    error,
    read_request: |request| {
        request.pick([]);
        RequestFields::default()
    },
    prompt: PromptFields::plain("requests", "content"),
    read_event: |_, _| Event::Other,
    read_body: read_embeddings,
    ..embeddings::DIALECT
};

fn error(status: u16, code: &str, message: &str) -> ErrorReply {
    let name = match status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        408 | 504 => "DEADLINE_EXCEEDED",
        429 => "RESOURCE_EXHAUSTED",
        502 | 503 => "UNAVAILABLE",
        500.. => "INTERNAL",
        _ => "INVALID_ARGUMENT",
    };
    let reason = code.to_ascii_uppercase();
    let detail =
        json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "streamgauge"});
    json!({"error": {"code": status, "message": message, "status": name, "details": [detail]}}).into()
}

/// Google takes every field in camel case and in snake case.
fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    let either = |[camel, snake]: [Json<'a>; 2]| camel.or(snake);
    let config = either(request.pick(["generationConfig", "generation_config"]));
    let thinking = either(config.pick(["thinkingConfig", "thinking_config"]));
    RequestFields {
        max_tokens: either(config.pick(["maxOutputTokens", "max_output_tokens"])),
        temperature: config.get("temperature"),
        top_p: either(config.pick(["topP", "top_p"])),
        choices: either(config.pick(["candidateCount", "candidate_count"])),
        reasoning_effort: either(thinking.pick(["thinkingLevel", "thinking_level"])),
        ..RequestFields::default()
    }
}

/// An event of a stream has the shape of a whole body.
fn read_response<'a>(response: &mut Members<'a>, state: &mut StreamState) -> Event<'a> {
    let [candidates, feedback, usage, model, id, created, error] = response.pick([
        "candidates",
        "promptFeedback",
        "usageMetadata",
        "modelVersion",
        "responseId",
        "createTime",
        "error",
    ]);
    state.identify(id, model, Json::default());
    state.recognised |= candidates.is_array() || feedback.is_object() || usage.is_object();
    state.failed |= error.is_truthy();

    let mut last_text = None;
    let mut part_count = 0;
    let mut has_finish_reason = false;
    for (candidate, position) in candidates.elements().zip(0..) {
        let [index, content, reason, grounding] =
            candidate.pick(["index", "content", "finishReason", "groundingMetadata"]);
        state.usage.read_gemini_grounding(grounding);
        // Protocol buffers leave out a zero, which is the index of the first candidate.
        let choice = index.whole().unwrap_or(position);
        state.choice(choice);
        for part in content.get("parts").elements() {
            part_count += 1;
            last_text = read_part(part, choice, state);
        }
        if !reason.is_null() && reason.text().0 != b"FINISH_REASON_UNSPECIFIED" {
            has_finish_reason = true;
            state.finish(choice, reason);
        }
    }
    // A blocked prompt gets no candidate, and nothing follows it.
    let block_reason = feedback.get("blockReason").label();
    if let Some(reason) = block_reason.filter(|reason| !reason.ends_with("_UNSPECIFIED")) {
        state.finish_as(0, Outcome::ContentFilter, reason);
        state.terminal = true;
    }

    read_usage(usage, state);

    let is_only_text = part_count == 1 && !has_finish_reason && !state.failed && !state.terminal;
    let Some(text) = last_text.filter(|_| is_only_text) else { return Event::Other };
    let counts = RunningCounts {
        values: usage.pick(["candidatesTokenCount", "thoughtsTokenCount", "totalTokenCount"]),
        read: |event, state| read_usage(event.get("usageMetadata"), state),
    };
    Event::CountedText(TextEvent { noise: [created, Json::default()], ..text }, counts)
}

fn read_usage(usage: Json, state: &mut StreamState) {
    let has_counts = state.usage.read_gemini(usage);
    // Early events may count only the prompt, which says nothing about the output that they carry.
    let has_output = state.answered || !state.reasoning.is_empty();
    if has_counts && !(has_output && state.usage.counts().output == Some(0)) {
        state.counted(state.all_seen_are_finished());
    }
}

/// Gives the part's text if it holds nothing else. Signatures and the results of Google's own tools are not output.
fn read_part<'a>(part: Json<'a>, choice: u32, state: &mut StreamState) -> Option<TextEvent<'a>> {
    let [text, thought, call, code, data] =
        part.pick(["text", "thought", "functionCall", "executableCode", "inlineData"]);
    let kind = if thought.is_true() { Part::Reasoning } else { Part::Content };
    // Gemini shows only summaries of its thoughts.
    state.reasoning_withheld |= thought.is_true();
    state.output(choice, kind, text.text());
    if call.is_null() && code.is_null() && data.is_null() {
        return Some(TextEvent { choice, part: kind, text, noise: Default::default() });
    }

    let [name, arguments, partial_arguments] = call.pick(["name", "args", "partialArgs"]);
    state.output(choice, Part::Answer, name.text());
    // Few calls have an id, and clients drop it or make one up.
    state.tool_calls.made(Text::default(), name.text());
    state.whole_arguments(choice, arguments);
    for argument in partial_arguments.elements() {
        let [string, number, boolean] = argument.pick(["stringValue", "numberValue", "boolValue"]);
        state.output(choice, Part::Answer, string.text());
        state.output(choice, Part::Answer, Text(number.or(boolean).raw()));
    }
    state.output(choice, Part::Answer, code.get("code").text());

    let [media_type, bytes] = data.pick(["mimeType", "data"]);
    if media_type.text().0.starts_with(b"audio/") {
        state.media(choice, bytes);
    } else if data.is_object() {
        state.answered |= !thought.is_true();
        state.step();
    }
    None
}

/// Most embedding models report no usage, and their input is then estimated.
fn read_embeddings(body: &mut Members, state: &mut StreamState) {
    let [one, several, usage, error] = body.pick(["embedding", "embeddings", "usageMetadata", "error"]);
    state.failed |= error.is_truthy();
    state.answered = one.is_object() || several.is_array();
    state.recognised = state.answered;
    if state.answered {
        if !state.usage.read_gemini(usage) {
            state.usage.read_input_only(Json::default());
        }
        state.counted(true);
    }
}
