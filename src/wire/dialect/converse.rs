//! Bedrock's Converse. An event's name is in a header of its frame, but its keys tell the same, so only those are read.

use super::{Dialect, Event, PromptFields, RequestFields, bedrock};
use crate::{
    record::Api,
    wire::{
        framing::Framing,
        json::{Json, Members},
        state::{Part, StreamState},
        template::TextEvent,
        tool_calls::CallKey,
    },
};

pub const DIALECT: Dialect = Dialect {
    api: Api::Converse,
    span_route: "/model/{model}/{operation}",
    span_operation: "chat",
    span_provider: "aws.bedrock",
    error: bedrock::error,
    alternative: None,
    read_request,
    prompt: PromptFields { tools: "toolConfig", ..PromptFields::chat("messages", "system") },
    has_token_events: true,
    usage_is_opt_in: false,
    stores_responses: false,
    framing: Framing::AwsEvents,
    read_head: |_, _| {},
    read_event: |event, state| read_members(&mut event.members(), state),
    read_body: |body, state| _ = read_members(body, state),
    is_complete: Some(|state, _| state.all_seen_are_finished()),
    may_end_at_finish_reason: true,
    hides_reasoning_unmarked: true,
};

fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    let [config, output_config] = request.pick(["inferenceConfig", "outputConfig"]);
    let [max_tokens, temperature, top_p] = config.pick(["maxTokens", "temperature", "topP"]);
    let reasoning_effort = output_config.get("effort");
    RequestFields { max_tokens, temperature, top_p, reasoning_effort, ..RequestFields::default() }
}

/// A whole body has the keys of the last two events, `messageStop` and `metadata`, beside its `output`.
fn read_members<'a>(members: &mut Members<'a>, state: &mut StreamState) -> Event<'a> {
    #[rustfmt::skip]
    let [delta, index, padding, role, start, output, stop_reason, usage, service_tier, trace] = members.pick([
        "delta", "contentBlockIndex", "p", "role", "start", "output", "stopReason", "usage", "serviceTier", "trace",
    ]);
    state.recognised |= [delta, index, role, stop_reason].iter().any(|value| value.is_present());
    if delta.is_object() {
        return match read_delta(delta, index, state) {
            Some((part, text)) => Event::Text(TextEvent { choice: 0, part, text, noise: [padding, Json::default()] }),
            None => Event::Other,
        };
    }
    read_block(start, state);
    for block in output.get("message").get("content").elements() {
        read_block(block, state);
    }
    state.finish(0, stop_reason);
    // Only a prompt router says which model answered.
    state.identify(Json::default(), trace.get("promptRouter").get("invokedModelId"), service_tier.get("type"));
    if state.usage.read_converse(usage) {
        state.counted(true);
        state.terminal |= state.all_seen_are_finished();
    }
    Event::Other
}

/// A delta holds one kind of thing. Signatures, citations and the results of tools are not generated text.
fn read_delta<'a>(delta: Json<'a>, index: Json, state: &mut StreamState) -> Option<(Part, Json<'a>)> {
    let [text, tool_use, reasoning, image] = delta.pick(["text", "toolUse", "reasoningContent", "image"]);
    let (part, text) = if tool_use.is_object() {
        (Part::Arguments(CallKey::of(index.whole())), tool_use.get("input"))
    } else if reasoning.is_object() {
        note_reasoning(reasoning, state);
        (Part::Reasoning, reasoning.get("text"))
    } else if image.is_object() {
        note_image(state);
        return None;
    } else {
        (Part::Content, text)
    };
    state.output(0, part, text.text());
    Some((part, text))
}

/// Reads a whole block, or the start of a streamed one.
fn read_block(block: Json, state: &mut StreamState) {
    let [text, tool_use, reasoning, cited, image] =
        block.pick(["text", "toolUse", "reasoningContent", "citationsContent", "image"]);
    note_reasoning(reasoning, state);
    state.output(0, Part::Reasoning, reasoning.get("reasoningText").get("text").text());
    state.output(0, Part::Content, text.text());
    for piece in cited.get("content").elements() {
        state.output(0, Part::Content, piece.get("text").text());
    }
    let [id, kind, name, input] = tool_use.pick(["toolUseId", "type", "name", "input"]);
    if kind.text().0 != b"server_tool_use" {
        state.tool_calls.made(id.text(), name.text());
    }
    state.output(0, Part::Answer, name.text());
    if input.is_object() {
        state.whole_arguments(0, input);
    }
    if image.is_object() {
        note_image(state);
    }
}

fn note_reasoning(reasoning: Json, state: &mut StreamState) {
    state.reasoning_was_begun |= reasoning.is_object();
    state.reasoning_withheld |= reasoning.get("redactedContent").is_truthy();
}

fn note_image(state: &mut StreamState) {
    state.answered = true;
    state.step();
}
