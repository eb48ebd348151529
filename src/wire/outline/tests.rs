use http::HeaderMap;
use serde_json::{Value, json};

use super::*;
use crate::{
    record::Api,
    wire::{End, Expect, dialect, oracles::Setting},
};

const ALL: Needs = Needs { links: true, is_comparable: true, is_in_named_task: true };

fn prompt(api: Api, body: &Value, caller: &str) -> PromptOutline {
    PromptOutline::read(&Prompt::of(dialect::of(api), body.to_string().as_bytes()), &[1; 32], caller.as_bytes())
        .unwrap()
}

fn shape(api: Api, body: Value) -> PromptShape {
    prompt(api, &body, "").shape
}

fn handed_back(api: Api, body: &Value) -> CallKeys {
    prompt(api, body, "").into_outline(None, None, ALL).unwrap().handed_back
}

/// `answer` is a whole body, or a list of the events of a stream.
fn made(api: Api, body: &Value, answer: &Value) -> CallKeys {
    let (kind, text) = match answer.as_array() {
        Some(events) => ("text/event-stream", events.iter().map(|event| format!("data: {event}\n\n")).collect()),
        None => ("application/json", answer.to_string()),
    };
    let expect = Expect {
        dialect: dialect::of(api),
        streamed: answer.is_array(),
        choices: 1,
        require_finish_reason: true,
        strip_usage: false,
        is_prewarm: false,
    };
    let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, kind.parse().unwrap())]);
    let reading = Setting { expect, end: End::Clean }.read(&headers, [text.as_bytes()]).reading;
    let outline = prompt(api, body, "").into_outline(reading.made_calls.as_deref(), reading.response_id(), ALL);
    outline.unwrap().made
}

fn links(made: &CallKeys, back: &CallKeys) -> bool {
    back.keys.iter().any(|key| made.keys.contains(key))
}

struct Run {
    api: Api,
    list: &'static str,
    question: fn(&str) -> Value,
    answer: Value,
    /// The answer as the client sends it back, and the result.
    step: Value,
}

fn runs(id: &str) -> Vec<Run> {
    let plain: fn(&str) -> Value = |text| json!({"role": "user", "content": text});
    let (arguments, rewritten) = (json!({"port": "Brest", "day": 3}), r#"{ "day": 3, "port": "Brest" }"#);
    let chat_step = json!([
        {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "tide", "arguments": rewritten}}]},
        {"role": "tool", "tool_call_id": id, "content": "Noon"},
    ]);
    let piece = |call| json!({"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]});
    let chat = |answer| Run { api: Api::Chat, list: "messages", question: plain, answer, step: chat_step.clone() };
    let tool_use = json!({"type": "tool_use", "id": id, "name": "tide", "input": arguments});
    let result = json!({"type": "tool_result", "tool_use_id": id, "content": "Noon"});
    let reminder = json!({"type": "text", "text": "<system-reminder>Be brief.</system-reminder>"});
    let messages_step =
        json!([{"role": "assistant", "content": [tool_use]}, {"role": "user", "content": [result, reminder]}]);
    let messages =
        |answer| Run { api: Api::Messages, list: "messages", question: plain, answer, step: messages_step.clone() };
    let item = json!({"type": "function_call", "call_id": id, "name": "tide", "arguments": arguments.to_string()});
    let responses_step = json!([{"type": "reasoning", "summary": []}, item, {"type": "function_call_output", "call_id": id, "output": "Noon"}]);
    let responses =
        |answer| Run { api: Api::Responses, list: "input", question: plain, answer, step: responses_step.clone() };
    let gemini = json!({"role": "model", "parts": [{"functionCall": {"name": "tide", "args": arguments}}]});
    let converse =
        json!({"role": "assistant", "content": [{"toolUse": {"toolUseId": id, "name": "tide", "input": arguments}}]});
    let ollama = json!({"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": arguments}}]});
    vec![
        chat(json!({"choices": [{"message": chat_step[0], "finish_reason": "tool_calls"}]})),
        chat(json!([
            piece(json!({"index": 0, "id": id, "function": {"name": "tide", "arguments": ""}})),
            piece(json!({"index": 0, "function": {"arguments": "{\"port\":\"Br"}})),
            piece(json!({"index": 0, "function": {"arguments": "est\",\"day\":3}"}})),
        ])),
        messages(json!({"content": [tool_use], "stop_reason": "tool_use"})),
        messages(json!([
            {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "id": id, "name": "tide", "input": {}}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": rewritten}},
        ])),
        responses(json!({"id": "resp_1", "status": "completed", "output": [item]})),
        responses(json!([
            {"type": "response.output_item.added", "output_index": 0, "item": item},
            {"type": "response.function_call_arguments.delta", "output_index": 0, "delta": rewritten},
            {"type": "response.completed", "response": {"id": "resp_1", "status": "completed", "output": [item]}},
        ])),
        Run {
            api: Api::Gemini,
            list: "contents",
            question: |text| json!({"role": "user", "parts": [{"text": text}]}),
            answer: json!({"candidates": [{"content": gemini, "finishReason": "STOP"}]}),
            step: json!([gemini, {"role": "user", "parts": [{"functionResponse": {"id": id, "name": "tide", "response": {}}}]}]),
        },
        Run {
            api: Api::Converse,
            list: "messages",
            question: |text| json!({"role": "user", "content": [{"text": text}]}),
            answer: json!({"output": {"message": converse}, "stopReason": "tool_use"}),
            step: json!([converse, {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": "Noon"}]}}]}]),
        },
        Run {
            api: Api::Ollama,
            list: "messages",
            question: plain,
            answer: json!({"message": ollama, "done": true}),
            step: json!([ollama, {"role": "tool", "tool_name": "tide", "content": "Noon"}]),
        },
    ]
}

impl Run {
    fn first(&self, question: &str) -> Value {
        json!({self.list: [(self.question)(question)]})
    }

    fn second(&self, question: &str, more: &[Value]) -> Value {
        json!({self.list: ([&[(self.question)(question)], &self.step.as_array().unwrap()[..], more].concat())})
    }
}

#[test]
fn an_answer_and_its_next_step_meet_on_every_api() {
    for run in ["call_0", "call_Zq81xKw04Lm7"].into_iter().flat_map(runs) {
        let Run { api, answer, .. } = &run;
        let made = made(*api, &run.first("When?"), answer);
        let next = run.second("When?", &[]);
        let back = handed_back(*api, &next);
        assert!(links(&made, &back), "{api} {answer}");
        assert_eq!(made.likeness, back.likeness, "{api} {answer}");

        let of_a_stranger = prompt(*api, &next, "another").into_outline(None, None, ALL).unwrap().handed_back;
        assert!(!links(&made, &of_a_stranger), "{api}");
        let new_turn = handed_back(*api, &run.second("When?", &[(run.question)("And tomorrow?")]));
        assert_eq!(new_turn, CallKeys::default(), "{api}");
    }
}

#[test]
fn only_a_random_id_links_across_another_history() {
    for (id, is_random) in [("call_0", false), ("functions.look_up_tides:0", false), ("call_Zq81xKw04Lm7", true)] {
        for run in runs(id) {
            let has_ids = !matches!(run.api, Api::Gemini | Api::Ollama);
            let made = made(run.api, &run.first("When?"), &run.answer);
            let back = handed_back(run.api, &run.second("Where?", &[]));
            assert_eq!(links(&made, &back), is_random && has_ids, "{} {id}", run.api);
        }
    }
}

#[test]
fn a_stored_response_stands_for_the_history() {
    let run = runs("call_0").into_iter().find(|run| run.api == Api::Responses).unwrap();
    let made = made(run.api, &json!({"input": "When?"}), &run.answer);
    let after = |id: &str| handed_back(run.api, &json!({"previous_response_id": id, "input": [run.step[2]]}));
    assert!(links(&made, &after("resp_1")));
    assert!(!links(&made, &after("resp_2")));
    assert!(links(&made, &handed_back(run.api, &run.second("When?", &[]))), "a string is one message of the user");
}

#[test]
fn a_providers_own_tool_awaits_no_result() {
    let search =
        json!({"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}});
    let answer = json!({"content": [search], "stop_reason": "end_turn"});
    assert_eq!(made(Api::Messages, &json!({"messages": []}), &answer), CallKeys::default());
}

#[test]
fn a_moving_cache_marker_changes_no_part() {
    let marker = json!({"type": "ephemeral", "ttl": "1h"});
    let marked = |text| json!([{"type": "text", "text": text, "cache_control": marker}]);
    let plain = shape(
        Api::Messages,
        json!({"system": "Be brief.", "tools": [{"name": "tide"}], "messages": [{"role": "user", "content": "When?"}]}),
    );
    let tools = json!([{"name": "tide", "cache_control": marker}]);
    let messages = json!([{"role": "user", "content": marked("When?")}]);
    let with_markers =
        shape(Api::Messages, json!({"system": marked("Be brief."), "tools": tools, "messages": messages}));
    assert!(!plain.has_cache_marker);
    assert_eq!(with_markers, PromptShape { has_cache_marker: true, cache_minutes: Some(60), ..plain });
}

#[test]
fn each_part_has_its_own_hash() {
    let of = |tool: &str, system: &str, question: &str| {
        let messages = json!([{"role": "system", "content": system}, {"role": "user", "content": question}]);
        shape(Api::Chat, json!({"tools": [{"function": {"parameters": {tool: {}}}}], "messages": messages}))
    };
    let base = of("a", "a", "a");
    let changed =
        |other: PromptShape| [other.tools != base.tools, other.system != base.system, other.messages != base.messages];
    assert_eq!(changed(of("b", "a", "a")), [true, false, false]);
    assert_eq!(changed(of("a", "b", "a")), [false, true, false]);
    assert_eq!(changed(of("a", "a", "b")), [false, false, true]);
    assert_eq!((base.leading_messages, base.message_count), (1, 1));
}

#[test]
fn odd_and_huge_lists_keep_a_bounded_outline() {
    let result = |index| json!({"role": "tool", "tool_call_id": format!("call_{index}")});
    let deep = (0..50).fold(json!("x"), |inner, _| json!({"content": [inner]}));
    let odd = [json!(null), json!(7), json!([[]]), json!({"role": 1, "content": {}}), deep];
    let messages: Vec<_> = odd.into_iter().chain((0..50_000).map(result)).collect();
    let outline = prompt(Api::Chat, &json!({"messages": messages}), "").into_outline(None, None, ALL).unwrap();
    let shape = outline.prompt.unwrap();
    assert_eq!((shape.messages.len(), shape.message_count), (PromptShape::MAX_MESSAGES, 50_005));
    assert_eq!(outline.handed_back.keys.len(), 2);

    let calls: Vec<_> =
        (0..5000).map(|index| json!({"id": format!("call_{}", index % 100), "function": {"name": "a"}})).collect();
    let answer = json!({"choices": [{"message": {"tool_calls": calls}, "finish_reason": "tool_calls"}]});
    assert_eq!(made(Api::Chat, &json!({"messages": []}), &answer).keys.len(), 8);
}

#[test]
fn a_request_that_nothing_can_follow_keeps_nothing() {
    let body = json!({"messages": [{"role": "user", "content": "When?"}]});
    let outline = |needs| prompt(Api::Chat, &body, "").into_outline(None, None, needs);
    assert_eq!(outline(Needs { is_in_named_task: false, ..ALL }), None);
    assert_eq!(outline(Needs { is_comparable: false, ..ALL }), None);
}
