//! OpenAI's chat completions. The older completions share its events, and only keep a choice's text elsewhere.

use super::{Dialect, Ending, Event, PromptFields, RequestFields, error};
use crate::{
    record::Api,
    wire::{
        framing::Framing,
        json::{Json, Members, Text},
        state::{Part, StreamState},
        template::TextEvent,
        tool_calls::CallKey,
    },
};

pub const DIALECT: Dialect = Dialect {
    api: Api::Chat,
    span_route: "/v1/chat/completions",
    span_operation: "chat",
    span_provider: "openai",
    error: error::openai,
    alternative: None,
    read_request,
    prompt: PromptFields::chat("messages", "system"),
    has_token_events: true,
    usage_is_opt_in: true,
    stores_responses: false,
    framing: Framing::Sse,
    read_head: |_, _| {},
    read_event: |event, state| read_chunk(&mut event.members(), state),
    read_body: |body, state| _ = read_chunk(body, state),
    is_complete: Some(is_complete),
    may_end_at_finish_reason: true,
    hides_reasoning_unmarked: false,
};

/// Gateways and engines accept several spellings of the same settings here.
fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    #[rustfmt::skip]
    let [
        model, stream, stream_options, max_tokens, max_completion_tokens, max_output_tokens,
        temperature, top_p, n, n_cmpl, reasoning_effort, reasoning, output_config, cache_options,
    ] = request.pick([
        "model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens",
        "temperature", "top_p", "n", "n_cmpl", "reasoning_effort", "reasoning", "output_config", "prompt_cache_options",
    ]);
    RequestFields {
        model,
        stream,
        stream_options,
        max_tokens: max_completion_tokens.or(max_output_tokens).or(max_tokens),
        temperature,
        top_p,
        choices: n.or(n_cmpl),
        reasoning_effort: reasoning_effort.or(reasoning.get("effort")).or(output_config.get("effort")),
        prewarm: cache_options.get("prewarm"),
        ..RequestFields::default()
    }
}

/// A backend that ignores `n` sends fewer choices, so only its own ending tells that there are no more.
pub(super) fn is_complete(state: &StreamState, ending: Ending) -> bool {
    state.all_seen_are_finished() && (ending.is_proper || state.seen_choices >= ending.expected_choices)
}

/// Reads a chunk of a stream, or a whole body.
fn read_chunk<'a>(chunk: &mut Members<'a>, state: &mut StreamState) -> Event<'a> {
    #[rustfmt::skip]
    let [id, object, created, model, choices, usage, service_tier, obfuscation, timings, x_groq, error] = chunk.pick([
        "id", "object", "created", "model", "choices", "usage", "service_tier", "obfuscation", "timings", "x_groq", "error",
    ]);
    let [groq_usage, groq_error] = x_groq.pick(["usage", "error"]);
    let is_error = error.is_truthy() || groq_error.is_truthy() || object.text().0 == b"error";
    state.identify(id, model, service_tier);
    state.recognised |= choices.is_array() || usage.is_object();
    state.failed |= is_error;

    let mut reader = Chunk { state, choice: 0, actions: 0, last_text: None, usage: Json::default() };
    let mut choice_count = 0;
    for choice in choices.elements() {
        reader.choice(choice, choice_count);
        choice_count += 1;
    }
    let Chunk { choice, actions, last_text, usage: usage_in_choice, .. } = reader;
    let usage = usage.or(usage_in_choice);

    // Where an event has several kinds of counts, the last one read is the one to trust.
    let is_per_choice = state.usage.read_timings(timings);
    if is_per_choice | state.usage.read_openai(groq_usage) | state.usage.read_openai(usage) {
        let is_of_one_choice = is_per_choice && choice_count <= 1 && state.seen_choices > 1;
        state.counted(is_error || (choice_count == 0 && !is_of_one_choice));
        let output = state.usage.counts().output.filter(|_| is_per_choice && choice_count <= 1);
        let counted = if choice_count == 0 { state.last_finished } else { choice };
        if let Some(counted) = state.choices.get_mut(counted as usize) {
            counted.output_tokens = output.and_then(|output| output.try_into().ok());
        }
    }

    let has_counts = usage.is_object() || timings.is_object() || groq_usage.is_object();
    match last_text {
        _ if is_error => Event::Other,
        Some((part, text)) if choice_count == 1 && actions == 1 && !has_counts => {
            Event::Text(TextEvent { choice, part, text, noise: [created, obfuscation] })
        }
        _ if choice_count == 0 && usage.is_object() => Event::UsageOnly,
        _ => Event::Other,
    }
}

struct Chunk<'a, 't> {
    state: &'t mut StreamState,
    choice: u32,
    /// Counts its changes to the state. Only a chunk that made one change, a piece of text, can become a template.
    actions: u32,
    last_text: Option<(Part, Json<'a>)>,
    /// Moonshot puts the usage inside a choice.
    usage: Json<'a>,
}

impl<'a> Chunk<'a, '_> {
    fn choice(&mut self, choice: Json<'a>, position: u32) {
        let [index, delta, message, text, finish_reason, usage, error] =
            choice.pick(["index", "delta", "message", "text", "finish_reason", "usage", "error"]);
        self.usage = usage.or(self.usage);
        self.choice = index.whole().unwrap_or(position);
        self.state.choice(self.choice);
        self.state.failed |= error.is_truthy();
        match delta.or(message) {
            message if message.is_object() => self.message(message, delta.is_null()),
            _ => self.text(Part::Answer, text),
        }
        self.state.finish(self.choice, finish_reason);
    }

    fn message(&mut self, message: Json<'a>, is_whole: bool) {
        #[rustfmt::skip]
        let [content, reasoning, reasoning_content, details, refusal, tool_calls, function_call, audio, images] = message.pick([
            "content", "reasoning", "reasoning_content", "reasoning_details", "refusal", "tool_calls", "function_call", "audio", "images",
        ]);
        // Backends that have several fields for reasoning put the same text in each.
        let reasoning = if reasoning.text().is_empty() { reasoning_content } else { reasoning };
        self.text(Part::Reasoning, reasoning);
        for detail in details.elements() {
            let [kind, text, summary] = detail.pick(["type", "text", "summary"]);
            self.state.reasoning_withheld |= matches!(kind.text().0, b"reasoning.summary" | b"reasoning.encrypted");
            if reasoning.text().is_empty() {
                self.text(Part::Reasoning, text.or(summary));
            }
        }
        self.text(Part::Content, content);
        for part in content.elements() {
            self.content_part(part);
        }
        self.text(Part::Answer, refusal);
        let [transcript, sound] = audio.pick(["transcript", "data"]);
        self.text(Part::Answer, transcript);
        if !sound.text().is_empty() {
            self.actions += 2;
            self.state.media(self.choice, sound);
        }
        if images.is_truthy() {
            self.actions += 2;
            self.state.answered = true;
            self.state.step();
        }
        for call in tool_calls.elements() {
            let [index, id, function, custom] = call.pick(["index", "id", "function", "custom"]);
            let [name, input] = custom.pick(["name", "input"]);
            self.state.tool_calls.made(id.text(), name.text());
            self.function(function, index, id, is_whole);
            self.text(Part::Answer, name);
            self.text(Part::Answer, input);
        }
        self.function(function_call, Json::default(), Json::default(), is_whole);
    }

    /// Mistral's content is an array of parts while the model thinks.
    fn content_part(&mut self, part: Json<'a>) {
        let [text, thinking] = part.pick(["text", "thinking"]);
        self.text(Part::Reasoning, thinking);
        for thought in thinking.elements() {
            self.text(Part::Reasoning, thought.get("text"));
        }
        self.text(Part::Answer, text);
    }

    fn function(&mut self, function: Json<'a>, index: Json, id: Json, is_whole: bool) {
        if !function.is_object() {
            return;
        }
        let [name, arguments] = function.pick(["name", "arguments"]);
        self.state.tool_calls.made(Text::default(), name.text());
        self.text(Part::Answer, name);
        if is_whole || arguments.is_object() {
            self.actions += 2;
            return self.state.whole_arguments(self.choice, arguments);
        }
        let call = CallKey::of((self.choice, index.whole().unwrap_or(0)));
        if !name.text().is_empty() {
            self.actions += 1;
            self.state.tool_calls.named(call, id.text(), arguments.text());
        }
        self.text(Part::Arguments(call), arguments);
    }

    fn text(&mut self, part: Part, text: Json<'a>) {
        if !text.text().is_empty() {
            self.state.output(self.choice, part, text.text());
            self.actions += 1;
            self.last_text = Some((part, text));
        }
    }
}
