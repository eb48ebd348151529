//! The time in which an hourly backend was configured, and no replica ran.

use std::ops::Range;

use super::{ledger::Writer, *};
use crate::{
    ledger::{Batch, HourlyReading},
    pipeline::meter::Meter,
    record::Endpoint,
    report::{Format, render},
};

/// The readings of a replica that has `backend` in these seconds of March.
pub fn watching(backend: &str, price: Option<&str>, seconds: Range<u64>) -> Vec<HourlyReading> {
    let reading = |second| HourlyReading {
        endpoint: Endpoint { backend: backend.into(), instance: None },
        hourly_price: price.map(usd),
        from: at(second * 1000),
        length: ms(1000),
        ..HourlyReading::default()
    };
    seconds.map(reading).collect()
}

/// It costs a dollar a second.
fn gpu(seconds: Range<u64>) -> Vec<HourlyReading> {
    watching("gpu", Some("3600"), seconds)
}

fn writer_with(readings: &[Vec<HourlyReading>]) -> Writer {
    let mut writer = Writer::new(None);
    writer.turn(at(HOUR), Batch { hourly_readings: readings.concat(), ..Batch::default() }, &[], None);
    writer
}

fn unwatched(readings: &[Vec<HourlyReading>], window: Range<u64>, now: u64) -> String {
    let window = at(window.start * 1000)..at(window.end * 1000);
    let gaps = writer_with(readings).ledger.hourly_use_and_gaps(window, at(now * 1000), |_| {}).unwrap();
    gaps.iter().map(|gap| gap.cost()).sum::<Usd>().to_string()
}

#[test]
fn time_is_unwatched_from_a_backends_first_second_until_a_replica_runs_without_it() {
    let other = |seconds| watching("other", None, seconds);
    let one_of_two = |name: &str, seconds| {
        let endpoint = Endpoint { backend: "gpu".into(), instance: Some(name.into()) };
        Vec::from_iter(gpu(seconds).into_iter().map(|reading| HourlyReading { endpoint: endpoint.clone(), ..reading }))
    };
    let scaled_to_zero = Meter::new(at(130_000)).read(&[], &[], at(140_000));
    for (case, readings, expected) in [
        ("stopped for good", vec![gpu(100..130), other(100..130)], "870"),
        ("restarted", vec![gpu(100..130), gpu(145..400), gpu(600..1000)], "215"),
        ("removed by a reload", vec![gpu(100..130), other(100..200)], "0"),
        ("removed at the end of a minute", vec![gpu(100..120), other(100..200)], "0"),
        ("removed while stopped", vec![gpu(100..130), other(500..510)], "370"),
        ("removed and added again", vec![gpu(100..130), other(100..140), gpu(900..950)], "50"),
        ("no longer hourly", vec![gpu(100..130), watching("gpu", None, 130..140)], "0"),
        ("scaled to zero", vec![gpu(100..130), scaled_to_zero], "0"),
        ("at its last price", vec![gpu(100..130), watching("gpu", Some("7200"), 130..140)], "1720"),
        (
            "with its last instances",
            vec![one_of_two("a", 0..900), one_of_two("b", 5..900), one_of_two("c", 0..9)],
            "200",
        ),
    ] {
        assert_eq!(unwatched(&readings, 0..1000, 9000), expected, "{case}");
        let parts = [0..135, 135..700, 700..1000].map(|window| usd(&unwatched(&readings, window, 9000)));
        assert_eq!(parts.into_iter().sum::<Usd>(), usd(expected), "{case}, in parts");
    }
}

#[test]
fn the_seconds_that_a_running_replica_has_yet_to_store_are_not_unwatched() {
    let readings = [gpu(3500..3598)];
    assert_eq!(unwatched(&readings, 0..9000, 3605), "0");
    assert_eq!(unwatched(&readings, 0..9000, 3700), "102");
}

#[test]
fn a_report_says_at_least_and_shows_a_tenant_only_its_own_share() {
    let mut writer = writer_with(&[watching("a", Some("3600"), 0..100)]);
    let of_tenant = |name: &str, share| Record { tenant: Some(name.into()), ..served(0).hourly(share) };
    writer.store(at(HOUR), vec![of_tenant("x", "1"), of_tenant("y", "3")]);
    let mut table = |parameters: &str| {
        let card = writer.card(&query(&format!("until=2026-03-01T00:15:00Z&{parameters}")));
        render(&card, Format::Table).unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    let whole = table("by=tenant");
    assert!(whole.contains("no replica running: a for 13.3 min ($800.00)"), "{whole}");
    assert!(whole.contains("at least $52.00 per success"), "{whole}");
    assert!(whole.contains("Total $4.00 at least $100.00 at least $104.00"), "{whole}");

    let own = table("where=tenant=x");
    assert!(own.contains("$1.00 $25.00 $200.00") && !own.contains("$100.00") && !own.contains("$800"), "{own}");
    assert!(!table("where=tenant=z").contains('$'));
}
