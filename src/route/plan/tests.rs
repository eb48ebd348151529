use std::path::Path;

use super::*;
use crate::record::{
    Endpoint,
    Family::{Anthropic, OpenAi},
};

fn plans(backends: &[(&str, &str)], routes: &str) -> Plans {
    let tables =
        backends.iter().map(|(name, keys)| format!("[backends.{name}]\nurl = 'http://127.0.0.1:1/v1'\n{keys}\n"));
    Plans::new(&Config::parse(&(tables.collect::<String>() + routes), Path::new("test.toml")).unwrap())
}

/// The backends of each tier, as in `a b > c`.
fn shown(plan: Option<&Arc<Plan>>) -> String {
    let tiers = plan.iter().flat_map(|plan| &plan.tiers).filter(|tier| !tier.backends.is_empty());
    tiers.map(|tier| tier.backends.join(" ")).collect::<Vec<_>>().join(" > ")
}

const ROUTES: &str = "[[routes]]\nmodel = 'claude*'\nbackends = ['claude']\n\
    [[routes]]\nmodel = 'llama*'\nbackends = ['gpu']\nfallbacks = ['gpt']\n\
    [[routes]]\nmodel = 'gpt*'\nbackends = ['gpt']\n";

#[test]
fn a_request_goes_only_to_backends_that_serve_its_family() {
    let plans = plans(&[("claude", "apis = ['anthropic']"), ("gpu", ""), ("gpt", "apis = ['openai']")], ROUTES);
    for (family, model, expected) in [
        (Anthropic, "claude-1", "claude"),
        (OpenAi, "claude-1", ""),
        (OpenAi, "llama-1", "gpu > gpt"),
        (Anthropic, "llama-1", "gpu"),
        (OpenAi, "unknown", ""),
    ] {
        assert_eq!(shown(plans.for_request(family, RequestKind::Measured, Some(model))), expected, "{family} {model}");
    }
}

#[test]
fn a_call_with_no_model_prefers_a_provider_of_its_family_and_then_the_order_of_the_routes() {
    for (keys, expected) in [
        (["provider = 'anthropic'", "", "provider = 'openai'"], ["gpt", "claude"]),
        (["provider = 'anthropic'", "", ""], ["gpu", "claude"]),
        (["provider = 'groq'", "", ""], ["claude", "gpu"]),
        (["", "", ""], ["claude", "claude"]),
    ] {
        let plans = plans(&[("claude", keys[0]), ("gpu", keys[1]), ("gpt", keys[2])], ROUTES);
        for kind in [RequestKind::Free, RequestKind::Measured] {
            let homes = [OpenAi, Anthropic].map(|family| shown(plans.for_request(family, kind, None)));
            assert_eq!(homes, expected, "{keys:?} {kind:?}");
        }
    }
}

#[test]
fn a_paid_call_with_no_model_takes_the_route_for_all_unless_a_backend_is_of_its_family() {
    let routes = "[[routes]]\nmodel = 'llama*'\nbackends = ['a']\n[[routes]]\nbackends = ['b', 'c']";
    for (keys, expected) in [("", "b c"), ("provider = 'openai'", "a")] {
        let plans = plans(&[("a", keys), ("b", ""), ("c", "")], routes);
        assert_eq!(shown(plans.for_request(OpenAi, RequestKind::Unmeasured, None)), expected);
    }
}

#[test]
fn a_family_that_no_backend_serves_has_no_plan() {
    let plans = plans(&[("gpt", "apis = ['openai']")], "");
    assert_eq!([plans.serve(OpenAi), plans.serve(Anthropic)], [true, false]);
    assert!(plans.for_request(Anthropic, RequestKind::Free, None).is_none());
    assert!(plans.for_request(Anthropic, RequestKind::Measured, Some("m")).is_none());
    assert!(plans.for_stored(OpenAi, None).is_none());
}

#[test]
fn a_stored_response_follows_its_route_or_is_looked_for_wherever_it_could_be() {
    let plans = plans(&[("claude", "provider = 'anthropic'"), ("gpu", ""), ("gpt", "provider = 'openai'")], ROUTES);
    let held = |backend: &str, model: &str| {
        let holder =
            Holder { endpoint: Endpoint { backend: backend.into(), instance: None }, model: Some(model.into()) };
        shown(plans.for_stored(OpenAi, Some(&holder)))
    };
    assert_eq!([held("gpu", "llama-1"), held("gpu", "gpt-1")], ["gpu > gpt", "gpt > gpu"]);
    assert_eq!(shown(plans.for_stored(OpenAi, None)), "gpt > gpu");
}
