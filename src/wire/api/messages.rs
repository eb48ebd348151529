//! Anthropic's Messages.

use super::Event;
use crate::wire::{
    json::{Json, Members},
    tally::{Part, Tally},
    template::Plain,
    tool_calls::CallKey,
};

pub fn read_event<'a>(event: Json<'a>, tally: &mut Tally) -> Event<'a> {
    let [kind, index, delta, content_block, message, usage, error] =
        event.pick(["type", "index", "delta", "content_block", "message", "usage", "error"]);
    tally.failed |= error.is_truthy();
    match &*kind.text().decode() {
        b"content_block_delta" => return read_delta(delta, index, tally),
        b"content_block_start" => read_block(content_block, false, tally),
        b"message_start" => {
            read_body(&mut message.members(), tally);
            // The opening output count is a placeholder.
            tally.counts_are_current = false;
        }
        b"message_delta" => {
            let stop_reason = delta.get("stop_reason");
            tally.finish(0, stop_reason);
            read_usage(usage, tally);
        }
        b"message_stop" => tally.terminal = true,
        b"error" => tally.failed = true,
        b"ping" | b"content_block_stop" => {}
        _ => return Event::Other,
    }
    tally.recognised = true;
    Event::Other
}

pub fn read_body(message: &mut Members, tally: &mut Tally) {
    let [id, model, content, stop_reason, usage, error] =
        message.pick(["id", "model", "content", "stop_reason", "usage", "error"]);
    tally.identify(id, model, Json::default());
    tally.recognised |= content.is_array();
    tally.failed |= error.is_truthy();
    for block in content.elements() {
        read_block(block, true, tally);
    }
    tally.finish(0, stop_reason);
    read_usage(usage, tally);
}

/// Signatures and citations are not generated text.
fn read_delta<'a>(delta: Json<'a>, index: Json, tally: &mut Tally) -> Event<'a> {
    tally.recognised = true;
    let [kind, text, thinking, partial_json] = delta.pick(["type", "text", "thinking", "partial_json"]);
    let (part, text) = match &*kind.text().decode() {
        b"text_delta" => (Part::Content, text),
        b"thinking_delta" => (Part::Reasoning, thinking),
        b"input_json_delta" => (Part::Arguments(CallKey::of(index.whole())), partial_json),
        _ => return Event::Other,
    };
    tally.output(0, part, text.text());
    Event::Plain(Plain { choice: 0, part, text, noise: Default::default() })
}

/// The results of the provider's own tools come as blocks too, and are not output.
fn read_block(block: Json, is_whole: bool, tally: &mut Tally) {
    let [kind, text, thinking, name, input] = block.pick(["type", "text", "thinking", "name", "input"]);
    match &*kind.text().decode() {
        b"text" => tally.output(0, Part::Content, text.text()),
        b"thinking" => {
            tally.reasoning_was_begun = true;
            tally.output(0, Part::Reasoning, thinking.text());
        }
        b"redacted_thinking" => tally.reasoning_withheld = true,
        b"tool_use" | b"server_tool_use" | b"mcp_tool_use" => {
            tally.output(0, Part::Answer, name.text());
            if is_whole {
                tally.whole_arguments(0, input);
            }
        }
        _ => {}
    }
}

fn read_usage(usage: Json, tally: &mut Tally) {
    let [tier, speed] = usage.pick(["service_tier", "speed"]);
    // Fast mode has a price of its own, and a later event may give the tier again without the speed.
    if !speed.is_null() || tally.service_tier.as_deref() != Some("fast") {
        tally.identify(Json::default(), Json::default(), if &*speed.text().decode() == b"fast" { speed } else { tier });
    }
    if tally.report.read_anthropic(usage) {
        tally.counted(tally.all_seen_are_finished());
    }
    tally.reasoning_withheld |= tally.report.has_compaction();
}
