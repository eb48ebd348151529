//! Calls that may cost money but have no reader of their own, such as images, audio and reranking.
//!
//! Only the model and an ordinary `usage` object are read. Free calls are read by it too, to find their model.

use super::{Dialect, Event, PromptFields, RequestFields, error};
use crate::{
    record::Api,
    wire::{
        framing::Framing,
        json::{Json, Members},
        state::StreamState,
    },
};

pub const DIALECT: Dialect = Dialect {
    api: Api::Other,
    span_route: "/v1/{path}",
    span_operation: "other",
    span_provider: "openai",
    error: error::openai,
    alternative: None,
    read_request: |request| RequestFields { model: request.pick(["model"])[0], ..RequestFields::default() },
    prompt: PromptFields::plain("prompt", "input"),
    has_token_events: false,
    usage_is_opt_in: false,
    stores_responses: false,
    framing: Framing::Sse,
    read_head: |_, _| {},
    read_event,
    read_body,
    is_complete: None,
    may_end_at_finish_reason: false,
    hides_reasoning_unmarked: false,
};

fn read_event<'a>(event: Json<'a>, state: &mut StreamState) -> Event<'a> {
    read_body(&mut event.members(), state);
    // Streams of images and audio end with such an event, and a client may hang up as soon as it has it.
    let kind = event.get("type").text().0;
    state.terminal |= state.counts_are_current && (kind.ends_with(b".completed") || kind.ends_with(b".done"));
    Event::Other
}

fn read_body(body: &mut Members, state: &mut StreamState) {
    let [id, model, service_tier, usage, meta, result] =
        body.pick(["id", "model", "service_tier", "usage", "meta", "result"]);
    // Cohere and Cloudflare keep the usage elsewhere.
    let usage = usage.or(meta).or(result.get("usage"));
    state.identify(id, model, service_tier);
    let counts = usage.get("billed_units").or(usage);
    let has_output = counts.pick(["output_tokens", "completion_tokens"]).iter().any(|count| !count.is_null());
    if has_output {
        state.usage.read_openai(usage);
    } else if usage.is_object() {
        state.usage.read_input_only(usage);
    }
    if state.usage.counts().input.is_some() {
        state.counted(true);
    }
}
