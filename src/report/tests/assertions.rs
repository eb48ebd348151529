//! The conditions of `report --assert`.

use super::{output::scorecard, *};
use crate::report::Assertion;

fn failures(books: &Books, parameters: &str, text: &str) -> Vec<String> {
    text.parse::<Assertion>().unwrap().failures(&scorecard(books, parameters))
}

#[test]
fn each_operator_compares_numbers_money_and_flags() {
    let books = Books::of([served(0).costing("0.3")]).configured("[slo]\nttft = '1s'");
    for text in [
        "ttft_ms.p95<=100",
        " ttft_ms.p95 >= 1e2 ",
        "requests=1",
        "outcomes.timeout!=1",
        "cost_usd==0.30",
        "waste_usd.retried<0.01",
        "slo_held==true",
        "incomplete==false",
    ] {
        assert_eq!(failures(&books, "", text), [""; 0]);
    }
    for (text, figure) in [("ttft_ms.p95<100", "100"), ("cost_usd>0.3", "0.3"), ("slo_held!=true", "true")] {
        let [failure] = failures(&books, "", text).try_into().unwrap();
        assert!(failure.starts_with(&format!("{text}: it is {figure}")), "{failure}");
    }
}

#[test]
fn it_must_hold_for_every_group_unless_it_names_the_total() {
    let books = Books::of([served(0), served(0), served(0).of_model("dear").costing("4")]);
    assert_eq!(failures(&books, "by=model", "cost_usd<3"), ["cost_usd<3: it is 4 for model=dear"]);
    assert_eq!(failures(&books, "by=model", "total.cost_usd<5"), ["total.cost_usd<5: it is 6"]);
}

#[test]
fn what_is_not_known_does_not_pass() {
    assert_eq!(failures(&Books::of([served(0).unpriced()]), "", "cost_usd<1"), ["cost_usd<1: it is unknown"]);
    let partly_priced = Books::of([served(0), served(0).unpriced()]);
    assert!(failures(&partly_priced, "", "cost_usd<5")[0].contains("it is at least 1"));
    assert!(failures(&partly_priced, "", "cost_usd>0.5").is_empty());
    for by in ["", "by=model"] {
        assert!(failures(&Books::default(), by, "errors==0")[0].contains("no matching request"));
        assert_eq!(failures(&Books::default(), by, "requests>0").len(), 1);
        assert!(failures(&Books::default(), by, "requests==0").is_empty());
    }
}

#[test]
fn a_mistake_is_refused_with_what_was_probably_meant() {
    for (text, advice) in [
        ("ttft.p95<=500", "did you mean ttft_ms.p95?"),
        ("ttft_p95<=500", "did you mean ttft_ms.p95?"),
        ("ttft_ms<=500", "did you mean ttft_ms.p"),
        ("passrate>0.9", "did you mean pass_rate?"),
        ("cost_per_success<1", "did you mean cost_per_successful_task_usd?"),
        ("eror_rate 0.1", "as in 'error_rate<="),
        ("", "write a field"),
        ("ttft_ms.p95<=500ms", "milliseconds"),
        ("ttft_ms.p95<NaN", "not a plain number"),
        ("ttft_ms.p95=<500", "not a plain number"),
        ("error_rate<5", "write 5% as 0.05"),
        ("slo_held==1", "true or false"),
    ] {
        let error = text.parse::<Assertion>().unwrap_err();
        assert!(error.contains(advice), "{text}: {error}");
    }
}

#[test]
fn every_flag_of_a_group_can_be_asserted() {
    let books = Books::of([served(0)]).configured("[slo]\nttft = '1s'");
    let group = serde_json::json!(books.group(""));
    for (name, value) in group.as_object().unwrap().iter().filter(|(_, value)| value.is_boolean()) {
        assert_eq!(failures(&books, "", &format!("{name}=={value}")), [""; 0]);
    }
}
