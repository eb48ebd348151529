//! OpenAI's embeddings.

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
    api: Api::Embeddings,
    span_route: "/v1/embeddings",
    span_operation: "embeddings",
    span_provider: "openai",
    error: error::openai,
    alternative: None,
    read_request: |request| RequestFields { model: request.pick(["model"])[0], ..RequestFields::default() },
    prompt: PromptFields::plain("input", "instruction"),
    has_token_events: false,
    usage_is_opt_in: false,
    stores_responses: false,
    framing: Framing::Sse,
    read_head: |_, _| {},
    read_event,
    read_body,
    is_complete: Some(|state, _| state.recognised),
    may_end_at_finish_reason: true,
    hides_reasoning_unmarked: false,
};

fn read_event<'a>(event: Json<'a>, state: &mut StreamState) -> Event<'a> {
    read_body(&mut event.members(), state);
    Event::Other
}

fn read_body(body: &mut Members, state: &mut StreamState) {
    let [id, model, usage, error] = body.pick(["id", "model", "usage", "error"]);
    state.identify(id, model, Json::default());
    state.failed |= error.is_truthy();
    state.recognised = true;
    if !state.failed {
        state.answered = true;
        state.usage.read_input_only(usage);
        state.counted(true);
    }
}
