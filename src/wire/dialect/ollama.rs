//! Ollama's family, and its own chat, generation and embeddings. The paths that manage its models are left out.

use serde_json::json;

use super::{
    Dialect, ErrorReply, Event, FamilySpec, ModelList, PromptFields, RequestFields, embeddings, openai, other,
    route::{Mount, Route},
};
use crate::{
    record::{Api, Outcome},
    wire::{
        framing::Framing,
        json::{Json, Members, Text},
        state::{Part, StreamState},
        template::TextEvent,
    },
};

pub const FAMILY: FamilySpec = FamilySpec {
    mounts: &[Mount {
        prefixes: &["/api"],
        routes: &[
            Route::paid("/chat", &DIALECT),
            Route::paid("/generate", &GENERATE),
            Route::paid("/embed", &EMBED),
            Route::paid("/embeddings", &EMBED),
            Route::model_list("/tags"),
            Route::free_for_model("/show"),
            Route::free("GET", "/version"),
            Route::free("GET", "/ps"),
        ],
    }],
    other: &Dialect { error, read_request: read_model_or_name, ..other::DIALECT },
    provider: None,
    probe: "/api/tags",
    model_list: ModelList {
        models_key: "models",
        name_of: |model| model["model"].as_str().or(model["name"].as_str()),
        cursor_parameter: "",
        limit_parameters: &[],
        next_cursor: |_| None,
        entry: |name| json!({"name": name, "model": name, "size": 0, "digest": "", "details": {}}),
        page: |models| json!({"models": models}),
    },
    ..openai::FAMILY
};

pub const DIALECT: Dialect = Dialect {
    api: Api::Ollama,
    span_route: "/api/{operation}",
    span_operation: "chat",
    span_provider: "ollama",
    error,
    alternative: None,
    read_request,
    prompt: PromptFields::chat("messages", "system"),
    has_token_events: true,
    usage_is_opt_in: false,
    stores_responses: false,
    framing: Framing::Lines,
    read_head: |_, _| {},
    read_event: |line, state| read_line(&mut line.members(), state),
    read_body: |body, state| _ = read_line(body, state),
    is_complete: Some(|state, _| state.all_seen_are_finished()),
    may_end_at_finish_reason: true,
    hides_reasoning_unmarked: false,
};

const GENERATE: Dialect = Dialect { prompt: PromptFields::chat("prompt", "system"), ..DIALECT };

const EMBED: Dialect = Dialect {
    error,
    prompt: PromptFields::plain("input", "prompt"),
    read_event: |_, _| Event::Other,
    read_body: read_embeddings,
    ..embeddings::DIALECT
};

fn error(_: u16, code: &str, message: &str) -> ErrorReply {
    json!({"error": message, "code": code}).into()
}

/// Older clients ask `/api/show` for a `name`.
fn read_model_or_name<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    let [model, name] = request.pick(["model", "name"]);
    RequestFields { model: model.or(name), ..RequestFields::default() }
}

fn read_request<'a>(request: &mut Members<'a>) -> RequestFields<'a> {
    let [model, stream, options, think, messages, prompt] =
        request.pick(["model", "stream", "options", "think", "messages", "prompt"]);
    let [max_tokens, temperature, top_p] = options.pick(["num_predict", "temperature", "top_p"]);
    // A request with no prompt only loads or unloads its model.
    let has_prompt = messages.is_truthy() || prompt.is_truthy();
    RequestFields {
        model,
        stream: stream.or(Json::TRUE),
        max_tokens,
        temperature,
        top_p,
        reasoning_effort: think,
        prewarm: if has_prompt { Json::default() } else { Json::TRUE },
        ..RequestFields::default()
    }
}

/// Chat has its output in `message`, and generation at the top. A whole body is like a last line with all the text.
fn read_line<'a>(line: &mut Members<'a>, state: &mut StreamState) -> Event<'a> {
    #[rustfmt::skip]
    let [model, created, message, response, top_thinking, image, steps_done, done, reason, error] = line.pick([
        "model", "created_at", "message", "response", "thinking", "image", "completed", "done", "done_reason", "error",
    ]);
    let [content, thinking, tool_calls] = message.pick(["content", "thinking", "tool_calls"]);
    let answer = content.or(response);
    let thinking = thinking.or(top_thinking);
    state.identify(Json::default(), model, Json::default());
    state.recognised |= done.is_present();
    state.failed |= error.is_truthy();

    state.output(0, Part::Reasoning, thinking.text());
    state.output(0, Part::Content, answer.text());
    for call in tool_calls.elements() {
        let [name, arguments] = call.get("function").pick(["name", "arguments"]);
        state.output(0, Part::Answer, name.text());
        // Only newer versions give a call an id, and most clients drop it.
        state.tool_calls.made(Text::default(), name.text());
        state.whole_arguments(0, arguments);
    }
    let is_drawing = image.is_truthy() || steps_done.is_truthy();
    if is_drawing {
        state.answered |= image.is_truthy();
        state.step();
    }
    if done.is_true() {
        read_ending(line.object(), reason, state);
    }

    let text = |part, text| Event::Text(TextEvent { choice: 0, part, text, noise: [created, Json::default()] });
    match (thinking.text().is_empty(), answer.text().is_empty()) {
        _ if done.is_true() || is_drawing || tool_calls.is_truthy() || state.failed => Event::Other,
        (true, false) => text(Part::Content, answer),
        (false, true) => text(Part::Reasoning, thinking),
        _ => Event::Other,
    }
}

fn read_ending(line: Json, reason: Json, state: &mut StreamState) {
    state.terminal = true;
    match reason.label() {
        Some(reason) if matches!(reason.as_str(), "load" | "unload") => {
            state.finish_as(0, Outcome::Ok, reason);
            // No token was read, so none must be estimated.
            read_usage(Json::unchecked(br#"{"prompt_eval_count": 0}"#), state);
            state.counted(true);
        }
        Some(_) => state.finish(0, reason),
        // Older versions give no reason.
        None => state.finish_as(0, Outcome::Ok, "done".into()),
    }
    if read_usage(line, state) {
        state.counted(true);
    }
}

fn read_usage(line: Json, state: &mut StreamState) -> bool {
    let keys = ["prompt_eval_count", "prompt_eval_cached_count", "eval_count", "prompt_eval_duration", "eval_duration"];
    state.usage.read_ollama(line.pick(keys))
}

/// The older `/api/embeddings` gives one `embedding` and no count.
fn read_embeddings(body: &mut Members, state: &mut StreamState) {
    let [model, several, one, error] = body.pick(["model", "embeddings", "embedding", "error"]);
    state.identify(Json::default(), model, Json::default());
    state.failed |= error.is_truthy();
    state.answered = several.or(one).is_array();
    state.recognised = state.answered;
    if state.answered {
        if !read_usage(body.object(), state) {
            state.usage.read_input_only(Json::default());
        }
        state.counted(true);
    }
}
