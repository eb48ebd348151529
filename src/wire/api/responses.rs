//! OpenAI's Responses. Events go by the `type` in their data, since some backends send no event names.

use super::Event;
use crate::{
    record::Outcome,
    wire::{
        json::{Json, Members},
        tally::{Part, Tally, outcome_of},
        template::Plain,
        tool_calls::CallKey,
    },
};

pub fn read_event<'a>(event: Json<'a>, tally: &mut Tally) -> Event<'a> {
    #[rustfmt::skip]
    let [kind, delta, item_id, output_index, sequence_number, obfuscation, item, response, timings, error] = event.pick([
        "type", "delta", "item_id", "output_index", "sequence_number", "obfuscation", "item", "response", "timings", "error",
    ]);
    let kind = kind.text().decode();
    tally.failed |= error.is_truthy() || *kind == *b"error";
    let Some(kind) = kind.strip_prefix(b"response.") else { return Event::Other };
    tally.recognised = true;
    let part = match kind {
        b"output_text.delta" => Part::Content,
        b"reasoning_text.delta" | b"reasoning.delta" => Part::Reasoning,
        b"reasoning_summary_text.delta" => {
            tally.reasoning_withheld = true;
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
            read_other(kind, [delta, item, response, timings], tally);
            return Event::Other;
        }
    };
    tally.output(0, part, delta.text());
    Event::Plain(Plain { choice: 0, part, text: delta, noise: [sequence_number, obfuscation] })
}

/// The `.done` events repeat the deltas, and other deltas are the output of tools.
fn read_other(kind: &[u8], [delta, item, response, timings]: [Json; 4], tally: &mut Tally) {
    match kind {
        b"audio.delta" => tally.media(0, delta),
        b"output_item.added" => {
            let [kind, name] = item.pick(["type", "name"]);
            tally.reasoning_was_begun |= *kind.text().decode() == *b"reasoning";
            tally.output(0, Part::Answer, name.text());
        }
        b"created" | b"queued" | b"in_progress" => {
            let [id, model, service_tier] = response.pick(["id", "model", "service_tier"]);
            tally.identify(id, model, service_tier);
        }
        b"completed" | b"incomplete" | b"failed" | b"cancelled" => {
            // What the last event repeats is looked at only where no delta showed it, and is no token event.
            let tokens = tally.tokens.len();
            tally.report.read_timings(timings);
            read_response(&mut response.members(), &String::from_utf8_lossy(kind), tally);
            tally.tokens.truncate(tokens);
            tally.terminal = true;
        }
        _ => {}
    }
}

pub fn read_body(response: &mut Members, tally: &mut Tally) {
    read_response(response, "", tally);
}

/// vLLM ends with `response.completed` whatever the status, so the worse of the two counts.
fn read_response(response: &mut Members, event: &str, tally: &mut Tally) {
    let [id, model, service_tier, status, incomplete_details, output, usage, error] =
        response.pick(["id", "model", "service_tier", "status", "incomplete_details", "output", "usage", "error"]);
    tally.identify(id, model, service_tier);
    tally.recognised |= output.is_array();
    tally.failed |= error.is_truthy();
    if !tally.answered {
        let reasoning_was_shown = !tally.reasoning.is_empty();
        output.elements().for_each(|item| read_item(item, reasoning_was_shown, tally));
    }
    for status in [event, &status.label().unwrap_or_default()] {
        match status {
            "" => {}
            "queued" | "in_progress" => tally.deferred = event.is_empty(),
            "incomplete" => {
                let reason = incomplete_details.get("reason").label().unwrap_or_else(|| status.to_owned());
                let outcome = Some(outcome_of(&reason)).filter(|&outcome| outcome != Outcome::Ok);
                tally.finish_as(0, outcome.unwrap_or(Outcome::Length), reason);
            }
            _ => tally.finish_as(0, outcome_of(status), status.to_owned()),
        }
    }
    if tally.report.read_openai(usage) {
        tally.counted(true);
    }
}

fn read_item(item: Json, skip_reasoning: bool, tally: &mut Tally) {
    let [kind, content, summary, name, arguments, input] =
        item.pick(["type", "content", "summary", "name", "arguments", "input"]);
    match &*kind.text().decode() {
        b"message" => {
            for part in content.elements() {
                let [text, refusal] = part.pick(["text", "refusal"]);
                tally.output(0, Part::Content, text.or(refusal).text());
            }
        }
        b"reasoning" if !skip_reasoning => {
            for part in content.elements().chain(summary.elements()) {
                tally.output(0, Part::Reasoning, part.get("text").text());
            }
        }
        kind if kind.ends_with(b"_call") || kind == b"mcp_approval_request" => {
            tally.answered = true;
            tally.output(0, Part::Answer, name.text());
            tally.output(0, Part::Answer, input.text());
            tally.whole_arguments(0, arguments);
        }
        _ => {}
    }
}
