//! Anthropic's family, and its Messages.

use super::{
    Dialect, Ending, Event, FamilySpec, KeyContext, PromptFields, RequestFields, error, openai, other,
    route::{Mount, Route},
};
use crate::{
    record::Api,
    wire::{
        framing::Framing,
        json::{Json, Members},
        state::{End, Part, StreamState},
        template::TextEvent,
        tool_calls::CallKey,
    },
};

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[Mount { prefixes: &["/v1"], routes: &[Route::paid("/messages", &DIALECT)] }],
    other: &Dialect { error: error::anthropic, ..other::DIALECT },
    marker_header: Some("anthropic-version"),
    provider: Some("anthropic"),
    key_headers,
    probe_headers: &[("anthropic-version", "2023-06-01")],
    ..openai::FAMILY
};

pub const DIALECT: Dialect = Dialect {
    api: Api::Messages,
    span_route: "/v1/messages",
    span_operation: "chat",
    span_provider: "anthropic",
    error: error::anthropic,
    alternative: None,
    read_request,
    prompt: PromptFields::chat("messages", "system"),
    has_token_events: true,
    usage_is_opt_in: false,
    stores_responses: false,
    framing: Framing::Sse,
    read_head: |_, _| {},
    read_event,
    read_body,
    is_complete: Some(is_complete),
    may_end_at_finish_reason: false,
    hides_reasoning_unmarked: true,
};

/// vLLM and SGLang read only `Authorization`, and many gateways only `x-api-key`. So both are sent, except to the hosts
/// that are known to want `x-api-key` and may refuse a request that has both.
fn key_headers(context: KeyContext) -> &'static [&'static str] {
    let hosts_claude = matches!(context.provider, Some("anthropic" | "aws" | "azure"))
        || [".anthropic.com", ".api.aws", ".amazonaws.com", ".azure.com"].iter().any(|end| context.host.ends_with(end));
    if hosts_claude { &["x-api-key"] } else { &["x-api-key", "authorization"] }
}

fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    let [model, stream, max_tokens, temperature, top_p, output_config] =
        request.pick(["model", "stream", "max_tokens", "temperature", "top_p", "output_config"]);
    let reasoning_effort = output_config.get("effort");
    RequestFields { model, stream, max_tokens, temperature, top_p, reasoning_effort, ..RequestFields::default() }
}

/// The backend must send `message_stop`, but a client need not wait for it once it has the stop reason.
fn is_complete(state: &StreamState, ending: Ending) -> bool {
    state.all_seen_are_finished() && (state.terminal || matches!(ending.end, End::ClientLeft | End::Interrupted))
}

fn read_event<'a>(event: Json<'a>, state: &mut StreamState) -> Event<'a> {
    let [kind, index, delta, content_block, message, usage, error] =
        event.pick(["type", "index", "delta", "content_block", "message", "usage", "error"]);
    state.failed |= error.is_truthy();
    match &*kind.text().decode() {
        b"content_block_delta" => return read_delta(delta, index, state),
        b"content_block_start" => read_block(content_block, false, state),
        b"message_start" => {
            read_body(&mut message.members(), state);
            // The opening output count is a placeholder.
            state.counts_are_current = false;
        }
        b"message_delta" => {
            read_stop_reason(delta.get("stop_reason"), state);
            read_usage(usage, state);
        }
        b"message_stop" => state.terminal = true,
        b"error" => state.failed = true,
        b"ping" | b"content_block_stop" => {}
        _ => return Event::Other,
    }
    state.recognised = true;
    Event::Other
}

fn read_body(message: &mut Members, state: &mut StreamState) {
    let [id, model, content, stop_reason, usage, error] =
        message.pick(["id", "model", "content", "stop_reason", "usage", "error"]);
    state.identify(id, model, Json::default());
    state.recognised |= content.is_array();
    state.failed |= error.is_truthy();
    for block in content.elements() {
        read_block(block, true, state);
    }
    read_stop_reason(stop_reason, state);
    read_usage(usage, state);
}

fn read_stop_reason(stop_reason: Json, state: &mut StreamState) {
    state.compacted |= stop_reason.text().0 == b"compaction";
    state.finish(0, stop_reason);
}

/// Signatures and citations are not generated text.
fn read_delta<'a>(delta: Json<'a>, index: Json, state: &mut StreamState) -> Event<'a> {
    state.recognised = true;
    let [kind, text, thinking, partial_json] = delta.pick(["type", "text", "thinking", "partial_json"]);
    let (part, text) = match &*kind.text().decode() {
        b"text_delta" => (Part::Content, text),
        b"thinking_delta" => (Part::Reasoning, thinking),
        b"input_json_delta" => (Part::Arguments(CallKey::of(index.whole())), partial_json),
        b"compaction_delta" => {
            state.step();
            return Event::Other;
        }
        _ => return Event::Other,
    };
    state.output(0, part, text.text());
    Event::Text(TextEvent { choice: 0, part, text, noise: Default::default() })
}

/// The results of the provider's own tools come as blocks too, and are not output.
fn read_block(block: Json, is_whole: bool, state: &mut StreamState) {
    let [kind, text, thinking, id, name, input] = block.pick(["type", "text", "thinking", "id", "name", "input"]);
    match &*kind.text().decode() {
        b"text" => state.output(0, Part::Content, text.text()),
        b"thinking" => {
            state.reasoning_was_begun = true;
            state.output(0, Part::Reasoning, thinking.text());
        }
        b"compaction" => state.step(),
        b"fallback" => state.usage.read_fallback(block),
        b"redacted_thinking" => state.reasoning_withheld = true,
        kind @ (b"tool_use" | b"server_tool_use" | b"mcp_tool_use") => {
            if kind == b"tool_use" {
                state.tool_calls.made(id.text(), name.text());
            }
            state.output(0, Part::Answer, name.text());
            if is_whole {
                state.whole_arguments(0, input);
            }
        }
        _ => {}
    }
}

fn read_usage(usage: Json, state: &mut StreamState) {
    let [tier, speed] = usage.pick(["service_tier", "speed"]);
    // Fast mode has a price of its own, and a later event may give the tier again without the speed.
    if !speed.is_null() || state.service_tier.as_deref() != Some("fast") {
        state.identify(Json::default(), Json::default(), if &*speed.text().decode() == b"fast" { speed } else { tier });
    }
    if state.usage.read_anthropic(usage) {
        state.counted(state.all_seen_are_finished());
    }
    state.reasoning_withheld |= state.usage.has_compaction();
}
