//! The notes on inferred verdicts, warm-ups, unstreamed answers and the reach of a load curve.

use super::{output::scorecard, *};
use crate::record::Api;

fn note(books: &Books, parameters: &str, kind: &str) -> Option<String> {
    scorecard(books, parameters).notes.into_iter().find(|note| note.kind == kind).map(|note| note.message)
}

#[test]
fn a_pass_rate_that_only_means_an_answer_arrived_says_so() {
    let books = Books::of(["x", "y", "z"].map(|id| served(0).in_task(id)));
    assert!(note(&books, "", "inferred_verdicts").unwrap().starts_with("No verdict was reported, so the pass rate"));
    let books = books.reporting("x", Verdict::Success).reporting("y", Verdict::Failure);
    assert!(note(&books, "", "inferred_verdicts").unwrap().contains("for 1 of 2 successful tasks"));
    assert_eq!(note(&books.reporting("z", Verdict::Success), "", "inferred_verdicts"), None);
}

#[test]
fn warm_ups_are_pointed_out_unless_the_query_names_them() {
    let books = Books::of([served(0).labelled("warmup", "True"), served(0).labelled("warmup", "no"), served(0)]);
    assert!(note(&books, "by=model", "warmups").unwrap().starts_with("Warm-ups are included: 1 of 3 requests."));
    for parameters in ["by=label.warmup", "where=model=other"] {
        assert_eq!(note(&books, parameters, "warmups"), None, "{parameters}");
    }
}

#[test]
fn a_missing_ttft_is_explained_where_answers_could_have_been_streamed() {
    let whole = || Record { streamed: false, first_token: None, ..served(0) }.of_model("whole");
    assert!(note(&Books::of([whole()]), "", "unstreamed").unwrap().starts_with("Not streamed: 1 answer."));
    let mostly_streamed = Books::of([whole(), served(0), served(0)]);
    assert_eq!(["", "by=model"].map(|by| note(&mostly_streamed, by, "unstreamed").is_some()), [false, true]);
    assert_eq!(note(&Books::of([Record { api: Api::Embeddings, ..whole() }]), "", "unstreamed"), None);
}

#[test]
fn a_load_that_never_broke_the_slo_is_not_taken_for_the_limit() {
    for (ttfts, is_reached) in [([100, 100], false), ([900, 100], false), ([100, 900], true), ([900, 900], true)] {
        let at_level = |level: usize| {
            stream(level as u64 * HOUR, &[ttfts[level], 1000 - level as u64])
                .with_attempt(|attempt| attempt.concurrency = level as u32 + 1)
        };
        let books = Books::of([0, 1].map(at_level));
        assert_eq!(scorecard(&books, "").load[0].slo_limit_reached, None);
        let books = books.configured("[slo]\nttft = '500ms'");
        assert_eq!(scorecard(&books, "").load[0].slo_limit_reached, Some(is_reached), "{ttfts:?}");
        assert_eq!(note(&books, "", "slo_limit_not_reached").is_none(), is_reached, "{ttfts:?}");
    }
}
