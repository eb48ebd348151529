//! Charges beside plain tokens, from the response to the report.

use serde_json::json;

use super::*;
use crate::support::chunk;

fn message(model: &str) -> Request {
    Request::post("/v1/messages", json!({"model": model, "stream": true, "max_tokens": 9, "messages": []}))
}

fn claude_answer(model: &str, first_block: Value, usage: Value) -> Reply {
    Reply::stream()
        .event(json!({"type": "message_start", "message": {"model": model, "content": [], "usage": {"input_tokens": 1000}}}))
        .event(json!({"type": "content_block_start", "index": 0, "content_block": first_block}))
        .event(json!({"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "Low"}}))
        .event(json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage}))
        .event(json!({"type": "message_stop"}))
}

#[test]
fn a_charge_with_no_price_is_a_lower_bound_until_reprice_gives_it_one() {
    let usage = json!({"output_tokens": 500, "server_tool_use": {"web_search_requests": 5}});
    let backend = Backend::always(claude_answer("m", json!({"type": "text"}), usage));
    let mut gauge = Gauge::with_config(&config(&backend, PRICES));
    for _ in 0..2 {
        gauge.record(&gauge.ask(message("m").header("x-task-id", "t")));
    }
    gauge.stop();
    assert_eq!(gauge.log().matches("per_1k_web_searches").count(), 1);
    let setup = gauge.setup.clone();
    let costs = || {
        let rows =
            [exported(&setup, &["requests"]).remove(0), exported(&setup, &["tasks"]).remove(0), scorecard(&setup)];
        Value::from_iter(rows.map(|row| json!([row["cost_usd"], row["cost_is_partial"]])))
    };
    assert_eq!(costs(), json!([["0.002", true], ["0.004", true], ["0.004", true]]));
    assert_eq!(scorecard(&setup)["unpriced_requests"], 0);
    let report = setup.run(&["report"]).ok();
    assert!(report.contains("at least") && report.contains("Partly priced: 2 attempts"), "{report}");

    let corrected = setup.clone().file("new.toml", config(&backend, &format!("{PRICES}per_1k_web_searches = 10")));
    let output = corrected.run(&["reprice", "--config", "new.toml", "--since", "1h"]).ok();
    assert!(output.contains("after   $0.104 (configured: input 1, output 2, per_1k_web_searches 10)"), "{output}");
    assert_eq!(costs(), json!([["0.052", false], ["0.104", false], ["0.104", false]]));
}

#[test]
fn a_fallback_is_billed_to_both_models_and_stored_whole() {
    let block = json!({"type": "fallback", "from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-4-8"}});
    let turns = json!([
        {"type": "message", "model": "claude-fable-5", "input_tokens": 1000, "output_tokens": 50},
        {"type": "fallback_message", "model": "claude-opus-4-8", "input_tokens": 50_000, "output_tokens": 200},
    ]);
    let usage = json!({"input_tokens": 50_000, "output_tokens": 200, "inference_geo": "us", "iterations": turns});
    let backend = Backend::always(claude_answer("claude-fable-5", block, usage));
    let gauge = Gauge::with_config(&config(&backend, "provider = 'anthropic'"));
    let attempt = gauge.record(&gauge.ask(message("claude-fable-5")))["attempts"][0].clone();
    let fields = ["served_model", "region", "cost_usd", "other_models_cost_usd"].map(|name| &attempt[name]);
    assert_eq!(fields, ["claude-opus-4-8", "us", "0.29425", "0.01375"]);
    assert_eq!(attempt["other_models"][0]["output_tokens"], 50);
    assert!(gauge.run(&["reprice", "--since", "1h"]).ok().contains("0 with a new price"));
}

#[test]
fn a_usage_inside_a_choice_is_read_and_its_unknown_field_is_logged_once() {
    let mut last = chunk(json!({}), Some("stop"));
    last["choices"][0]["usage"] = json!({"prompt_tokens": 1000, "completion_tokens": 500, "warm_cache_tokens": 7});
    let backend = Backend::always(Reply::stream().token("Low").event(last).event("[DONE]"));
    let mut gauge = Gauge::with_config(&config(&backend, PRICES));
    for _ in 0..2 {
        let record = gauge.record(&gauge.ask(Request::chat("m")));
        assert_eq!((&record["cost_usd"], &record["cost_is_partial"]), (&"0.002".into(), &true.into()));
    }
    gauge.stop();
    assert_eq!(gauge.log().matches("warm_cache_tokens").count(), 1);
}

#[test]
fn litellms_header_is_the_cost_of_an_answer_that_is_not_streamed() {
    let replies = [Reply::completion(1000, 500), answer(1000, 500)];
    let backend = Backend::sequence(replies.map(|reply| reply.header("x-litellm-response-cost", "1.5e-05")));
    let gauge = Gauge::in_front_of(&backend);
    let whole = gauge.record(&gauge.ask(Request::chat("m").with("stream", false)));
    assert_eq!([&whole["cost_usd"], &whole["cost_source"]], ["0.000015", "backend"]);
    assert_eq!(gauge.record(&gauge.ask(Request::chat("m")))["cost_source"], "unpriced");
}
