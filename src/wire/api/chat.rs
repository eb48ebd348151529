//! OpenAI's chat completions and the older completions, which differ only in where a choice has its text.

use super::Event;
use crate::wire::{
    json::{Json, Members},
    tally::{Part, Tally},
    template::Plain,
    tool_calls::CallKey,
};

/// A chunk of a stream, or a whole body.
pub fn read<'a>(chunk: &mut Members<'a>, tally: &mut Tally) -> Event<'a> {
    #[rustfmt::skip]
    let [id, object, created, model, choices, usage, service_tier, obfuscation, timings, x_groq, error] = chunk.pick([
        "id", "object", "created", "model", "choices", "usage", "service_tier", "obfuscation", "timings", "x_groq", "error",
    ]);
    let [groq_usage, groq_error] = x_groq.pick(["usage", "error"]);
    let is_error = error.is_truthy() || groq_error.is_truthy() || object.text().0 == b"error";
    tally.identify(id, model, service_tier);
    tally.recognised |= choices.is_array() || usage.is_object();
    tally.failed |= is_error;

    let mut reader = Chunk { tally, choice: 0, actions: 0, last_text: None };
    let choice_count = choices.elements().zip(0..).map(|(choice, position)| reader.choice(choice, position)).count();
    let Chunk { choice, actions, last_text, .. } = reader;

    // Where an event has several kinds of counts, the last one read is the one to trust.
    let is_per_choice = tally.report.read_timings(timings);
    if is_per_choice | tally.report.read_openai(groq_usage) | tally.report.read_openai(usage) {
        let is_of_one_choice = is_per_choice && choice_count <= 1 && tally.seen_choices > 1;
        tally.counted(is_error || (choice_count == 0 && !is_of_one_choice));
        let output = tally.report.counts().output.filter(|_| is_per_choice && choice_count <= 1);
        let counted = if choice_count == 0 { tally.last_finished } else { choice };
        if let Some(counted) = tally.choices.get_mut(counted as usize) {
            counted.output_tokens = output.and_then(|output| output.try_into().ok());
        }
    }

    let has_counts = usage.is_object() || timings.is_object() || groq_usage.is_object();
    match last_text {
        _ if is_error => Event::Other,
        Some((part, text)) if choice_count == 1 && actions == 1 && !has_counts => {
            Event::Plain(Plain { choice, part, text, noise: [created, obfuscation] })
        }
        _ if choice_count == 0 && usage.is_object() => Event::UsageOnly,
        _ => Event::Other,
    }
}

struct Chunk<'a, 't> {
    tally: &'t mut Tally,
    choice: u32,
    /// How many things it did to the tally that would not be the same if done twice.
    actions: u32,
    last_text: Option<(Part, Json<'a>)>,
}

impl<'a> Chunk<'a, '_> {
    fn choice(&mut self, choice: Json<'a>, position: u32) {
        let [index, delta, message, text, finish_reason, error] =
            choice.pick(["index", "delta", "message", "text", "finish_reason", "error"]);
        self.choice = index.whole().unwrap_or(position);
        self.tally.choice(self.choice);
        self.tally.failed |= error.is_truthy();
        match delta.or(message) {
            message if message.is_object() => self.message(message, delta.is_null()),
            _ => self.text(Part::Answer, text),
        }
        self.tally.finish(self.choice, finish_reason);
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
            self.tally.reasoning_withheld |= matches!(kind.text().0, b"reasoning.summary" | b"reasoning.encrypted");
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
            self.tally.media(self.choice, sound);
        }
        self.tally.answered |= images.is_truthy();
        for call in tool_calls.elements() {
            let [index, id, function, custom] = call.pick(["index", "id", "function", "custom"]);
            self.function(function, index, id, is_whole);
            for text in custom.pick(["name", "input"]) {
                self.text(Part::Answer, text);
            }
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
        self.text(Part::Answer, name);
        if is_whole || arguments.is_object() {
            self.actions += 2;
            return self.tally.whole_arguments(self.choice, arguments);
        }
        let call = CallKey::of((self.choice, index.whole().unwrap_or(0)));
        if !name.text().is_empty() {
            self.actions += 1;
            self.tally.tool_calls.named(call, id.text(), arguments.text());
        }
        self.text(Part::Arguments(call), arguments);
    }

    fn text(&mut self, part: Part, text: Json<'a>) {
        if !text.text().is_empty() {
            self.tally.output(self.choice, part, text.text());
            self.actions += 1;
            self.last_text = Some((part, text));
        }
    }
}
