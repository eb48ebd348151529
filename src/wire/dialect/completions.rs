//! OpenAI's older completions. Its events and endings are those of chat.

use super::{Dialect, PromptFields, RequestFields, chat};
use crate::{record::Api, wire::json::Members};

pub const DIALECT: Dialect = Dialect {
    api: Api::Completions,
    span_route: "/v1/completions",
    span_operation: "text_completion",
    read_request,
    prompt: PromptFields::plain("prompt", "suffix"),
    ..chat::DIALECT
};

fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    #[rustfmt::skip]
    let [
        model, stream, stream_options, max_tokens, max_completion_tokens, temperature, top_p, n, n_cmpl,
        reasoning_effort, prompt,
    ] = request.pick([
        "model", "stream", "stream_options", "max_tokens", "max_completion_tokens", "temperature", "top_p", "n", "n_cmpl",
        "reasoning_effort", "prompt",
    ]);
    RequestFields {
        model,
        stream,
        stream_options,
        max_tokens: max_completion_tokens.or(max_tokens),
        temperature,
        top_p,
        choices: n.or(n_cmpl),
        reasoning_effort,
        batch: prompt,
        ..RequestFields::default()
    }
}
