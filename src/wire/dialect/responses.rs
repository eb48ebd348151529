//! OpenAI's Responses. Events go by the `type` in their data, since some backends send no event names.

use super::{Dialect, Event, PromptFields, RequestFields, error};
use crate::{
    record::{Api, Outcome},
    wire::{
        framing::Framing,
        json::{Json, Members},
        state::{Part, StreamState},
        template::TextEvent,
        tool_calls::CallKey,
    },
};

pub const DIALECT: Dialect = Dialect {
    api: Api::Responses,
    span_route: "/v1/responses",
    span_operation: "chat",
    span_provider: "openai",
    error: error::openai,
    alternative: None,
    read_request,
    prompt: PromptFields::chat("input", "instructions"),
    has_token_events: true,
    usage_is_opt_in: false,
    stores_responses: true,
    framing: Framing::Sse,
    read_head: |_, _| {},
    read_event,
    read_body: |response, state| read_response(response, "", state),
    is_complete: Some(|state, _| state.all_seen_are_finished()),
    may_end_at_finish_reason: true,
    hides_reasoning_unmarked: false,
};

fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    #[rustfmt::skip]
    let [
        model, stream, max_output_tokens, max_tokens, temperature, top_p, reasoning,
        cache_options, previous_response_id, conversation,
    ] = request.pick([
        "model", "stream", "max_output_tokens", "max_tokens", "temperature", "top_p", "reasoning",
        "prompt_cache_options", "previous_response_id", "conversation",
    ]);
    RequestFields {
        model,
        stream,
        max_tokens: max_output_tokens.or(max_tokens),
        temperature,
        top_p,
        reasoning_effort: reasoning.get("effort"),
        prewarm: cache_options.get("prewarm"),
        continues: previous_response_id.or(conversation.get("id")).or(conversation),
        ..RequestFields::default()
    }
}

fn read_event<'a>(event: Json<'a>, state: &mut StreamState) -> Event<'a> {
    #[rustfmt::skip]
    let [kind, delta, item_id, output_index, sequence_number, obfuscation, item, response, timings, error] = event.pick([
        "type", "delta", "item_id", "output_index", "sequence_number", "obfuscation", "item", "response", "timings", "error",
    ]);
    let kind = kind.text().decode();
    state.failed |= error.is_truthy() || *kind == *b"error";
    let Some(kind) = kind.strip_prefix(b"response.") else { return Event::Other };
    state.recognised = true;
    let part = match kind {
        b"output_text.delta" => Part::Content,
        b"reasoning_text.delta" | b"reasoning.delta" => Part::Reasoning,
        b"reasoning_summary_text.delta" => {
            state.reasoning_withheld = true;
            Part::Reasoning
        }
        // llama.cpp has no `output_index`.
        b"function_call_arguments.delta" | b"mcp_call_arguments.delta" => {
            Part::Arguments(CallKey::of(output_index.or(item_id).raw()))
        }
        b"refusal.delta"
        | b"custom_tool_call_input.delta"
        | b"code_interpreter_call_code.delta"
        | b"shell_call_command.delta"
        | b"audio.transcript.delta" => Part::Answer,
        _ => {
            read_other(kind, [delta, item, response, timings], state);
            return Event::Other;
        }
    };
    state.output(0, part, delta.text());
    Event::Text(TextEvent { choice: 0, part, text: delta, noise: [sequence_number, obfuscation] })
}

/// The `.done` events repeat the deltas, and other deltas are the output of tools.
fn read_other(kind: &[u8], [delta, item, response, timings]: [Json; 4], state: &mut StreamState) {
    match kind {
        b"audio.delta" => state.media(0, delta),
        b"output_item.added" => {
            let [kind, name] = item.pick(["type", "name"]);
            state.reasoning_was_begun |= *kind.text().decode() == *b"reasoning";
            state.output(0, Part::Answer, name.text());
            note_compaction(kind, state);
            note_call(item, state);
        }
        b"output_item.done" => {
            note_compaction(item.get("type"), state);
            note_call(item, state);
        }
        _ if kind.starts_with(b"compaction.") || kind.ends_with(b".partial_image") => state.step(),
        b"created" | b"queued" | b"in_progress" => {
            let [id, model, service_tier] = response.pick(["id", "model", "service_tier"]);
            state.identify(id, model, service_tier);
        }
        b"completed" | b"incomplete" | b"failed" | b"cancelled" => {
            // What the last event repeats is looked at only where no delta showed it, and is no token event.
            let tokens = state.tokens.len();
            state.usage.read_timings(timings);
            read_response(&mut response.members(), &String::from_utf8_lossy(kind), state);
            state.tokens.truncate(tokens);
            state.terminal = true;
        }
        _ => {}
    }
}

/// A compaction has no deltas: its one item holds the summary, encrypted.
fn note_compaction(item_type: Json, state: &mut StreamState) {
    if item_type.text().0.starts_with(b"compaction") {
        state.compacted = true;
        state.step();
    }
}

/// Only the calls that the client has to answer have a `call_id`. A request for approval is answered by its own id.
fn note_call(item: Json, state: &mut StreamState) {
    let [kind, id, call_id, name] = item.pick(["type", "id", "call_id", "name"]);
    match kind.text().0 {
        b"mcp_approval_request" => state.tool_calls.made(id.text(), name.text()),
        kind if kind.ends_with(b"_call") && !call_id.is_null() => state.tool_calls.made(call_id.text(), name.text()),
        _ => {}
    }
}

/// vLLM ends with `response.completed` whatever the status, so the worse of the two counts.
fn read_response(response: &mut Members, event: &str, state: &mut StreamState) {
    #[rustfmt::skip]
    let [id, object, model, service_tier, status, incomplete_details, output, usage, tool_usage, error] = response.pick([
        "id", "object", "model", "service_tier", "status", "incomplete_details", "output", "usage", "tool_usage", "error",
    ]);
    state.identify(id, model, service_tier);
    state.recognised |= output.is_array();
    state.failed |= error.is_truthy();
    if object.text().0 == b"response.compaction" {
        // The answer of `/responses/compact` has no status, and its messages are the client's own.
        state.compacted = true;
        state.finish_as(0, Outcome::Ok, "compaction".into());
    } else if !state.answered {
        let reasoning_was_shown = !state.reasoning.is_empty();
        for item in output.elements() {
            read_item(item, reasoning_was_shown, state);
        }
    }
    for item in output.elements() {
        note_call(item, state);
    }
    for status in [event, &status.label().unwrap_or_default()] {
        match status {
            "" => {}
            "queued" | "in_progress" => state.deferred = event.is_empty(),
            "incomplete" => {
                let reason = incomplete_details.get("reason").label().unwrap_or_else(|| status.to_owned());
                let outcome = match state.outcome_of(&reason) {
                    Outcome::Ok => Outcome::Length,
                    outcome => outcome,
                };
                state.finish_as(0, outcome, reason);
            }
            _ => state.finish_as(0, state.outcome_of(status), status.to_owned()),
        }
    }
    state.usage.read_hosted_tools(tool_usage, output);
    if state.usage.read_openai(usage) {
        state.counted(true);
    }
}

fn read_item(item: Json, skip_reasoning: bool, state: &mut StreamState) {
    let [kind, content, summary, name, arguments, input] =
        item.pick(["type", "content", "summary", "name", "arguments", "input"]);
    note_compaction(kind, state);
    match &*kind.text().decode() {
        b"message" => {
            for part in content.elements() {
                let [text, refusal] = part.pick(["text", "refusal"]);
                state.output(0, Part::Content, text.or(refusal).text());
            }
        }
        b"reasoning" if !skip_reasoning => {
            for part in content.elements().chain(summary.elements()) {
                state.output(0, Part::Reasoning, part.get("text").text());
            }
        }
        kind if kind.ends_with(b"_call") || kind == b"mcp_approval_request" => {
            state.answered = true;
            state.output(0, Part::Answer, name.text());
            state.output(0, Part::Answer, input.text());
            state.whole_arguments(0, arguments);
        }
        _ => {}
    }
}
