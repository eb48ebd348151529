use jiff::tz::TimeZone;

use super::*;

fn labels(axis: &Axis) -> Vec<&str> {
    axis.ticks.iter().map(|(_, label)| label.as_str()).collect()
}

#[test]
fn a_linear_axis_starts_at_zero_and_has_round_ticks_in_one_unit() {
    assert_eq!(labels(&Axis::linear([12.0, 1340.0], Unit::Millis)), ["0", "0.5 s", "1 s", "1.5 s"]);
    assert_eq!(labels(&Axis::linear([0.0006], Unit::Usd)), ["0", "$0.0002", "$0.0004", "$0.0006"]);
    assert_eq!(labels(&Axis::linear([2.0], Unit::Count)), ["0", "1", "2"]);
    assert_eq!(labels(&Axis::linear([f64::NAN, f64::INFINITY], Unit::Usd)), ["0", "$0.5", "$1"]);
    assert_eq!(Axis::linear([190.0], Unit::Millis).position(50.0), 25.0);
}

#[test]
fn a_logarithmic_axis_gives_each_power_of_ten_the_same_room() {
    let axis = Axis::logarithmic(1.5, 9000.0);
    assert_eq!(labels(&axis), ["1 ms", "10 ms", "100 ms", "1 s", "10 s"]);
    assert!((axis.position(100.0) - 50.0).abs() < 1e-9);
    assert_eq!(axis.position(0.0), 0.0);
    assert!(Axis::logarithmic(0.0, 0.0).position(0.0).is_finite());
}

#[test]
fn a_clock_axis_ticks_at_round_times() {
    let clock = |since: &str, until: &str| Axis::clock(since.parse().unwrap(), until.parse().unwrap(), &TimeZone::UTC);
    let day = clock("2026-03-01T13:20:00Z", "2026-03-02T13:20:00Z");
    assert_eq!(labels(&day), ["18:00", "Mar 2", "06:00", "12:00"]);
    assert_eq!(labels(&clock("2026-03-01T13:20:01Z", "2026-03-01T13:20:14Z")), ["13:20:05", "13:20:10"]);
    assert!(clock("1970-01-01T00:00:00Z", "9000-01-01T00:00:00Z").ticks.len() <= 5);
}

#[test]
fn a_clock_axis_follows_its_zone_through_a_change_of_the_clocks() {
    let berlin = crate::config::parse_timezone("Europe/Berlin").unwrap();
    let axis = Axis::clock("2026-03-28T20:00Z".parse().unwrap(), "2026-03-29T12:00Z".parse().unwrap(), &berlin);
    assert_eq!(labels(&axis), ["Mar 29", "06:00", "12:00"]);
    assert_eq!(axis.ticks.iter().map(|(at, _)| axis.position(*at)).collect::<Vec<_>>(), [18.75, 50.0, 87.5]);
}

#[test]
fn a_line_breaks_where_nothing_was_measured() {
    let mut plot = Plot::new("test", Axis::linear([4.0], Unit::Count), Axis::linear([4.0], Unit::Count));
    let points = [(0.0, Some(0.0)), (1.0, Some(1.0)), (2.0, None), (3.0, Some(4.0))];
    plot.line(Color::Blue, &points.map(|(x, y)| Point { x, y, has_few_samples: false }));
    assert!(plot.draw().0.contains(r#"d="M0.00 100.00L25.00 75.00M75.00 0.00""#));
}
