//! One example of each way in which a provider counts, with the fields of the attempt that it must give.

use serde_json::json;

use super::*;

#[track_caller]
fn assert_reads(reader: impl FnOnce(&mut UsageReport, Json) -> bool, usage: Value, expected: Value) {
    let attempt = serde_json::to_value(read(reader, &usage)).unwrap();
    assert_eq!(attempt["unknown_usage_field"], expected["unknown_usage_field"], "{usage}");
    for (field, expected) in expected.as_object().unwrap() {
        assert_eq!(&attempt[field], expected, "{field} of {usage}");
    }
}

/// A chat usage of 1,000 and 10 tokens, with more fields.
fn chat(more: Value) -> Value {
    let mut usage = json!({"prompt_tokens": 1000, "completion_tokens": 10});
    usage.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    usage
}

#[test]
fn cache_counts_are_read_under_all_their_names() {
    let expected = json!({"input_tokens": 1000, "cached_input_tokens": 600, "output_tokens": 10});
    for more in [
        json!({"cache_read_input_tokens": 600, "total_tokens": 1010}),
        json!({"cache_read_input_tokens": 600, "prompt_tokens_details": {"cached_tokens": 0}}),
        json!({"num_cached_tokens": 600, "num_not_cached": 400}),
        json!({"prompt_cache_hit_tokens": 600, "prompt_cache_miss_tokens": 400}),
        json!({"prompt_tokens_details": {"cached_tokens": 600}, "our_name_for_cached": 600}),
    ] {
        assert_reads(UsageReport::read_openai, chat(more), expected.clone());
    }
    let split = json!({"ephemeral_5m_input_tokens": 50, "ephemeral_1h_input_tokens": 150});
    assert_reads(
        UsageReport::read_openai,
        chat(json!({"prompt_tokens_details": {"cache_creation_tokens": 200, "cache_creation_token_details": split}})),
        json!({"cache_write_tokens": 200, "cache_write_1h_tokens": 150}),
    );
    let split = json!({"ttl_30m_tokens": 50, "ttl_12h_tokens": 150});
    assert_reads(
        UsageReport::read_openai,
        chat(json!({"input_tokens_details": {"cache_write_tokens": 200, "cache_write_tokens_details": split}})),
        json!({"cache_write_tokens": 200, "extra_usage": {"cache_write_12h": 150}}),
    );
}

#[test]
fn a_cache_that_a_gateway_left_out_of_the_input_is_input_and_not_output() {
    for (more, input) in [
        (json!({"cache_read_input_tokens": 600, "cache_creation_input_tokens": 50, "total_tokens": 1660}), 1650),
        (json!({"cache_read_input_tokens": 9000}), 10_000),
    ] {
        assert_reads(UsageReport::read_openai, chat(more), json!({"input_tokens": input, "output_tokens": 10}));
    }
}

#[test]
fn what_looks_billable_and_has_no_reader_is_named() {
    for (more, field) in [
        (json!({"kvCacheHits": 600}), json!("kvCacheHits")),
        (json!({"prompt_tokens_details": {"warm_cache": 6}}), json!("prompt_tokens_details.warm_cache")),
        (json!({"cache_creation": {"ephemeral_24h": 6}}), json!("cache_creation.ephemeral_24h")),
        (json!({"server_tool_use": {"code_execution_requests": 1}}), json!("server_tool_use.code_execution_requests")),
        (json!({"seconds": 1.5}), json!("seconds")),
        (json!({"kvCacheHits": 0, "cache_hit": true, "cost": {"cache_read_cost": 2}}), Value::Null),
        (json!({"server_tool_use": {"web_fetch_requests": 3, "code_execution_requests": 0}}), Value::Null),
    ] {
        assert_reads(UsageReport::read_openai, chat(more), json!({"unknown_usage_field": field}));
    }
    let long = chat(json!({"cache ü".repeat(100): 1}));
    let name = read(UsageReport::read_openai, &long).unknown_usage_field.unwrap();
    assert!(name.len() == 100 && name.starts_with("cache???cache"), "{name}");
}

#[test]
fn hosted_tools_of_responses_are_counted() {
    let reader = |report: &mut UsageReport, response: Json| {
        report.read_hosted_tools(response.get("tool_usage"), response.get("output"));
        false
    };
    let response = |image_tokens: u32| {
        json!({
            "tool_usage": {"web_search": {"num_requests": 2}, "image_gen": {"total_tokens": image_tokens}},
            "output": [{"type": "file_search_call"}, {"type": "web_search_call"}, {"type": "message"}],
        })
    };
    assert_reads(reader, response(0), json!({"extra_usage": {"web_searches": 2, "file_searches": 1}}));
    assert_reads(reader, response(900), json!({"unknown_usage_field": "tool_usage.image_gen"}));
}

#[test]
fn gemini_counts_tool_results_as_input_and_thoughts_as_output() {
    let audio = |count: u32| json!([{"modality": "TEXT", "tokenCount": 1}, {"modality": "AUDIO", "tokenCount": count}]);
    let metadata = json!({
        "promptTokenCount": 1000, "cachedContentTokenCount": 400, "toolUsePromptTokenCount": 70,
        "candidatesTokenCount": 2, "thoughtsTokenCount": 8, "totalTokenCount": 1080, "trafficType": "ON_DEMAND_FLEX",
        "promptTokensDetails": audio(300), "cacheTokensDetails": audio(100),
    });
    let expected = json!({
        "input_tokens": 1070, "cached_input_tokens": 400, "output_tokens": 10, "reasoning_tokens": 8,
        "extra_usage": {"input_audio": 300, "cached_audio": 100}, "service_tier": "flex",
    });
    assert_reads(UsageReport::read_gemini, metadata, expected);
    assert_reads(UsageReport::read_gemini, json!({"promptTokenCount": 7}), json!({"output_tokens": 0}));
    assert_reads(UsageReport::read_gemini, json!({"trafficType": "ON_DEMAND"}), json!({"output_tokens": null}));

    let grounding = |report: &mut UsageReport, grounding: Json| {
        report.read_gemini_grounding(grounding);
        false
    };
    let expected = json!({"unknown_usage_field": "groundingMetadata.webSearchQueries"});
    assert_reads(grounding, json!({"webSearchQueries": ["tides"]}), expected);
    assert_reads(grounding, json!({"webSearchQueries": []}), json!({}));
}

#[test]
fn converse_leaves_the_cache_out_of_its_input() {
    let usage = |ttl: &str| {
        json!({
            "inputTokens": 10, "outputTokens": 3, "totalTokens": 813, "cacheReadInputTokens": 600,
            "cacheWriteInputTokens": 200, "cacheDetails": [{"ttl": ttl, "inputTokens": 150}],
        })
    };
    let expected = json!({"input_tokens": 810, "cached_input_tokens": 600, "cache_write_1h_tokens": 150});
    assert_reads(UsageReport::read_converse, usage("1h"), expected);
    assert_reads(UsageReport::read_converse, usage("7d"), json!({"unknown_usage_field": "cacheDetails.7d"}));
}

#[test]
fn ollama_gives_counts_and_times() {
    let reader = |report: &mut UsageReport, last: Json| {
        #[rustfmt::skip]
        let names = ["prompt_eval_count", "prompt_eval_cached_count", "eval_count", "prompt_eval_duration", "eval_duration"];
        report.read_ollama(last.pick(names))
    };
    assert_reads(
        reader,
        json!({"prompt_eval_count": 26, "prompt_eval_cached_count": 20, "eval_count": 3, "eval_duration": 41_500_000}),
        json!({"input_tokens": 26, "cached_input_tokens": 20, "output_tokens": 3, "engine_decode_ms": 41.5}),
    );
    assert_reads(reader, json!({"prompt_eval_count": 8}), json!({"input_tokens": 8, "output_tokens": 0}));
    assert_reads(reader, json!({}), json!({"input_tokens": null, "output_tokens": null}));
}

#[test]
fn the_turns_of_other_models_are_kept_apart() {
    let turn = |kind: &str, model: &str, input: u32, output: u32| json!({"type": kind, "model": model, "input_tokens": input, "output_tokens": output});
    let others = |category: Value, turns: &[Value]| {
        let message = json!({
            "block": {"from": {"model": "first"}, "to": {"model": "second"}, "trigger": {"category": category}},
            "usage": {"input_tokens": 412, "output_tokens": 264, "iterations": turns},
        });
        let reader = |report: &mut UsageReport, message: Json| {
            report.read_fallback(message.get("block"));
            report.read_anthropic(message.get("usage"))
        };
        let attempt = read(reader, &message);
        assert_eq!((attempt.usage.input, attempt.served_model.as_deref()), (Some(412), Some("second")));
        let describe = |other: OtherModel| (other.model.unwrap(), other.declined, other.usage.input.unwrap());
        attempt.other_models.into_iter().map(describe).collect::<Vec<_>>()
    };
    let served = turn("fallback_message", "second", 400, 200);
    let after_output = [turn("message", "first", 535, 9), turn("message", "second", 12, 64), served.clone()];
    assert_eq!(others(json!("cyber"), &after_output), [("first".into(), true, 535)]);
    let before_output = [turn("message", "first", 535, 0), served];
    assert_eq!(others(json!("bio"), &before_output), [("first".into(), true, 535)]);
    assert_eq!(others(json!("cyber"), &before_output), [("first".into(), true, 0)]);
    let advised = [turn("message", "second", 412, 264), turn("advisor_message", "wise", 823, 1612)];
    assert_eq!(others(Value::Null, &advised), [("wise".into(), false, 823)]);

    let many = json!({"iterations": vec![advised[1].clone(); 33]});
    assert_reads(UsageReport::read_anthropic, many, json!({"unknown_usage_field": "iterations"}));
    let new_kind = json!({"iterations": [turn("judge", "wise", 1, 1)]});
    assert_reads(UsageReport::read_anthropic, new_kind, json!({"unknown_usage_field": "iterations.judge"}));
}

#[test]
fn only_a_region_that_was_chosen_is_kept() {
    for (region, expected) in [("us", json!("us")), ("global", Value::Null), ("not_available", Value::Null)] {
        assert_reads(UsageReport::read_anthropic, json!({"inference_geo": region}), json!({"region": expected}));
    }
}

#[test]
fn a_cost_in_a_header_must_be_a_positive_amount() {
    let cost = |text: &str| {
        let headers = [("x-litellm-response-cost".parse().unwrap(), text.parse().unwrap())].into_iter().collect();
        cost_in_headers(&headers).map(|cost| cost.to_string())
    };
    assert_eq!(cost("2.1500000000000004e-05").as_deref(), Some("0.0000215"));
    for text in ["0", "0.0", "None", "-1", "nan", "inf", "1e9", ""] {
        assert_eq!(cost(text), None, "{text}");
    }
}
