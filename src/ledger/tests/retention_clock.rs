use super::*;
use crate::ledger::RetentionClock;

const HOUR: u64 = 3_600_000;
const DAY: u64 = 24 * HOUR;

/// Runs for `hours`, with a wall clock that starts at `wall`. Returns the retention clock's time at the end.
fn run(clock: &mut RetentionClock, wall: u64, hours: u64) -> Timestamp {
    clock.advance(at(wall), Elapsed::ZERO);
    for hour in 1..=hours {
        clock.advance(at(wall + hour * HOUR), Elapsed::from_millis(HOUR));
    }
    clock.now()
}

fn clock_at(millis: u64) -> RetentionClock {
    Site::new().open().retention_clock(at(millis)).unwrap()
}

#[test]
fn a_jump_that_is_corrected_within_a_day_is_never_followed() {
    let mut clock = clock_at(0);
    assert_eq!(run(&mut clock, 500 * DAY, 23), at(23 * HOUR));
    assert_eq!(run(&mut clock, 23 * HOUR, 1), at(DAY));
    assert_eq!(run(&mut clock, 500 * DAY, 23), at(47 * HOUR));
}

#[test]
fn each_jump_is_followed_once_it_has_been_kept_for_a_day() {
    let mut clock = clock_at(0);
    assert_eq!(run(&mut clock, 10 * DAY, 23), at(23 * HOUR));
    assert_eq!(run(&mut clock, 500 * DAY, 1), at(11 * DAY));
    assert_eq!(run(&mut clock, 500 * DAY + HOUR, 24), at(501 * DAY + HOUR));
}

#[test]
fn a_small_jump_or_one_backwards_is_followed_at_once() {
    let mut clock = clock_at(DAY);
    assert_eq!(run(&mut clock, DAY + 50_000, 0), at(DAY + 50_000));
    assert_eq!(run(&mut clock, 0, 1), at(HOUR));
}

#[test]
fn a_server_that_runs_eight_hours_a_day_still_catches_up() {
    let site = Site::new();
    let mut ledger = site.open();
    for day in 0..40 {
        let mut clock = ledger.retention_clock(at(day * DAY)).unwrap();
        let reached = run(&mut clock, day * DAY, 8);
        assert!(Elapsed::between(reached, at(day * DAY)) < Elapsed::from_millis(4 * DAY), "day {day}");
        ledger.save_retention_clock(clock).unwrap();
    }
}

#[test]
fn a_ledger_with_no_saved_clock_counts_from_its_last_write() {
    let site = Site::new();
    let mut server = site.replica();
    server.tick(5000);
    let mut clock = server.ledger.retention_clock(at(500 * DAY)).unwrap();
    assert_eq!(run(&mut clock, 500 * DAY, 1), at(5000 + HOUR));
}
