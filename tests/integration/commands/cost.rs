use super::*;
use crate::support::number;

#[test]
fn a_cheap_model_that_retries_and_fails_is_dearer_for_a_success() {
    let backend = Backend::start(|request| match request.header("x-stainless-retry-count") {
        Some("0" | "1") => Reply::stream().role().token("Low").finish("error", 1000, 500),
        _ => answer(1000, 500),
    });
    let prices = "[prices.cheap]\ninput = 1\noutput = 2\n[prices.dear]\ninput = 4\noutput = 8";
    let mut gauge = Gauge::with_config(&config(&backend, prices));
    for (task, verdict) in ["success", "failure", "success", "failure"].into_iter().enumerate() {
        let (cheap, dear) = (format!("cheap-{task}"), format!("dear-{task}"));
        for count in 0..3 {
            gauge.ask(Request::chat("cheap").header("x-task-id", &cheap).header("x-stainless-retry-count", count));
        }
        gauge.ask(Request::chat("dear").header("x-task-id", &dear));
        gauge.ask(Request::verdict(&cheap, verdict));
        gauge.ask(Request::verdict(&dear, "success"));
    }
    gauge.stop();

    let figures = |model: &str| {
        let group = groups(&gauge.setup, &["--where", &format!("model={model}")]).remove(0);
        ["cost_usd", "wasted_cost_usd", "cost_per_successful_task_usd"].map(|name| number(&group[name]))
    };
    assert_eq!(figures("cheap"), [0.024, 0.02, 0.012]);
    assert_eq!(figures("dear"), [0.032, 0.0, 0.008]);
}

#[test]
fn an_unknown_price_is_loud_and_an_http_error_is_not_one() {
    let backend = Backend::start(|request| {
        if request.json()["model"] == "gone" { Reply::error(404) } else { answer(1000, 500).echoing_model(request) }
    });
    let gauge = Gauge::with_config(&config(&backend, PRICES));
    for model in ["m", "gone"] {
        gauge.record(&gauge.ask(Request::chat(model)));
    }
    let card = scorecard(&gauge.setup);
    assert_eq!((&card["cost_usd"], &card["cost_is_partial"]), (&"0.002".into(), &false.into()));

    let record = gauge.record(&gauge.ask(Request::chat("gpt-5")));
    assert_eq!((&record["cost_usd"], &record["cost_source"]), (&Value::Null, &"unpriced".into()));
    let card = scorecard(&gauge.setup);
    assert_eq!((&card["unpriced_requests"], &card["cost_is_partial"]), (&1.into(), &true.into()));
    assert!(gauge.run(&["report"]).ok().contains("at least"));
    gauge.wait_for_log("no price is known");
}

#[test]
fn absurd_counts_leave_the_sum_of_costs_sane() {
    let usage = |counts: &str| {
        let event =
            format!(r#"{{"choices":[{{"index":0,"delta":{{}},"finish_reason":"stop"}}],"usage":{{{counts}}}}}"#);
        Reply::stream().token("Low").event(event).event("[DONE]")
    };
    let replies = [
        usage(r#""prompt_tokens":-5,"completion_tokens":-1"#),
        usage(r#""prompt_tokens":18446744073709551615,"completion_tokens":1e300"#),
        usage(r#""prompt_tokens":1,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":1000}"#),
    ];
    let backend = Backend::sequence(replies);
    let gauge = Gauge::with_config(&config(&backend, PRICES));
    run_tasks(&gauge, &["a", "a", "a"]);
    assert!((1e-6..0.001).contains(&number(&scorecard(&gauge.setup)["cost_usd"])));
}
