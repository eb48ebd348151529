use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::{EngineSummary, Level, expire, insert, summaries};
use crate::{
    engines::{Figures, Mean, Sample, Stale},
    ledger::{Ledger, tests::Site},
    record::Endpoint,
};

fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + SignedDuration::from_secs(seconds)
}

fn sample(seconds: i64, instance: &str, figures: Result<Figures, Stale>) -> Sample {
    let endpoint = Endpoint { backend: "gpu".into(), instance: Some(instance.into()) };
    Sample { endpoint, at: at(seconds), since: None, interval: Duration::from_secs(5), figures }
}

fn figures(waiting: f64, queue_seconds: f64, requests: f64) -> Result<Figures, Stale> {
    let queue_seconds = Some(Mean { sum: queue_seconds, count: requests });
    let decode_seconds = Some(Mean::default());
    Ok(Figures { waiting: Some(waiting), preemptions: Some(1.0), queue_seconds, decode_seconds, ..Figures::default() })
}

fn ledger_with(batches: &[&[Sample]]) -> (Ledger, Site) {
    let site = Site::new();
    let mut ledger = site.open();
    for samples in batches {
        insert(&mut ledger, samples).unwrap();
    }
    (ledger, site)
}

#[test]
fn a_window_weighs_means_by_requests_and_keeps_what_is_absent_absent() {
    let (mut ledger, _site) = ledger_with(&[&[
        sample(0, "a", figures(1.0, 3.0, 1.0)),
        sample(0, "b", Err(Stale::TimedOut)),
        sample(5, "b", figures(5.0, 1.0, 7.0)),
        sample(10, "a", Err(Stale::Status(404))),
    ]]);
    let expected = EngineSummary {
        backend: "gpu".into(),
        engine: Some("vllm".into()),
        instances: 2,
        samples: 3,
        stale_samples: 1,
        waiting: Some(Level { mean: 3.0, max: 5.0 }),
        preemptions: Some(2),
        queue_ms: Some(500.0),
        ..EngineSummary::default()
    };
    assert_eq!(summaries(&mut ledger, at(0), at(10)).unwrap(), [expected]);
    let later = summaries(&mut ledger, at(10), at(20)).unwrap().remove(0);
    assert_eq!((later.stale, later.waiting, later.preemptions), (true, None, None));
    assert!(later.stale_reason.unwrap().contains("404"));
    assert_eq!(summaries(&mut ledger, at(20), at(30)).unwrap(), []);
}

#[test]
fn replicas_that_read_one_engine_count_it_once_and_a_good_reading_wins() {
    let good = sample(1, "a", figures(1.0, 1.0, 1.0));
    let stale = sample(2, "a", Err(Stale::TimedOut));
    let together = [stale.clone(), good.clone(), good, stale];
    for batches in [together.chunks(1).collect(), vec![&together[..]]] {
        let (mut ledger, _site) = ledger_with(&batches);
        let summary = summaries(&mut ledger, at(0), at(5)).unwrap().remove(0);
        assert_eq!((summary.samples, summary.stale, summary.preemptions), (1, false, Some(1)));
    }
}

#[test]
fn old_readings_go_in_steps() {
    let samples: Vec<_> = (0..3000).map(|slot| sample(slot * 5, "a", figures(0.0, 0.0, 0.0))).collect();
    let (mut ledger, _site) = ledger_with(&[&samples]);
    assert!(expire(&mut ledger, at(2990 * 5)).unwrap());
    assert!(!expire(&mut ledger, at(2990 * 5)).unwrap());
    assert_eq!(summaries(&mut ledger, at(0), at(99_999)).unwrap()[0].samples, 10);
}

#[test]
fn a_reading_after_failed_ones_leaves_out_what_another_replica_stored_meanwhile() {
    let catching_up = Figures { preemptions: Some(3.0), ..figures(0.0, 9.0, 6.0).unwrap() };
    let (mut ledger, _site) = ledger_with(&[
        &[sample(0, "a", figures(0.0, 1.0, 2.0)), sample(5, "a", figures(0.0, 1.0, 2.0))],
        &[sample(10, "a", Err(Stale::TimedOut)), Sample { since: Some(at(0)), ..sample(15, "a", Ok(catching_up)) }],
    ]);
    let summary = summaries(&mut ledger, at(0), at(20)).unwrap().remove(0);
    assert_eq!((summary.preemptions, summary.queue_ms), (Some(4), Some(1250.0)));
}
