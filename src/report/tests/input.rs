//! Times, dimensions and conditions as users write them.

use jiff::tz::TimeZone;

use super::*;
use crate::report::Window;

fn error(parameters: &str) -> String {
    Query::from_pairs(form_urlencoded::parse(parameters.as_bytes()), &Config::default(), at(0)).unwrap_err().to_string()
}

#[test]
fn a_time_is_a_length_before_now_a_date_or_rfc_3339() {
    let now = at(30 * DAY);
    let cases = [
        (None, 29 * DAY),
        (Some("15m"), 30 * DAY - HOUR / 4),
        (Some("1.5h"), 30 * DAY - 3 * HOUR / 2),
        (Some("7d"), 23 * DAY),
        (Some("2w"), 16 * DAY),
        (Some("2026-03-02"), DAY),
        (Some("2026-03-01T03:00:00.5+02:00"), HOUR + 500),
    ];
    for (since, expected) in cases {
        assert_eq!(
            Window::parse(since, None, &TimeZone::UTC, now).unwrap(),
            Window { since: at(expected), until: now },
            "{since:?}"
        );
    }
    assert_eq!(
        Window::parse(Some("99999999999999999999d"), None, &TimeZone::UTC, now).unwrap().since,
        Timestamp::UNIX_EPOCH
    );
}

#[test]
fn bad_input_is_answered_with_the_accepted_forms() {
    for time in ["someday", "5", "-5m", "1e3s", "nanh", "2026-02-30", "2026-03-01 10:00 PST", "20260301", "03/01/2026"]
    {
        assert!(error(&format!("since={time}")).contains("RFC 3339"), "{time}");
    }
    let cases = [
        ("until=2026-01-01", "by default 24h ago"),
        ("since=1h&until=2h", "is not before until"),
        ("by=model,modle", "uncached_prompt_size, concurrency or label.NAME"),
        ("by=label.", "label.NAME"),
        ("where=model", "DIM=VALUE"),
        ("where=api=chats", "chat, completions"),
        ("where=concurrency=7", "5-8"),
        ("where=day=monday", "2026-03-01"),
        ("where=month=2026-13", "2026-03"),
        ("where=hour=2026-03-01", "2026-03-01T09"),
        ("where=outcome!=fine", "ok, "),
        ("tz=Berlin", "Europe/Berlin"),
        ("profile=fast", "chat, agent, batch"),
        ("group=model", "since, until, by"),
    ];
    for (parameters, expected) in cases {
        assert!(error(parameters).contains(expected), "{parameters}: {}", error(parameters));
    }
}

fn window_in_berlin(parameters: &str) -> [String; 2] {
    let now = "2026-11-03T12:00Z".parse().unwrap();
    let pairs = form_urlencoded::parse(parameters.as_bytes());
    let window = Query::from_pairs(pairs, &config("timezone = 'Europe/Berlin'"), now).unwrap().window;
    [window.since, window.until].map(|time| time.strftime("%FT%T%.f").to_string())
}

#[test]
fn words_months_and_printed_times_are_read_in_the_zone() {
    let cases = [
        ("today", "2026-11-02T23:00:00"),
        ("Yesterday", "2026-11-01T23:00:00"),
        ("this month", "2026-10-31T23:00:00"),
        ("last-month", "2026-09-30T22:00:00"),
        ("2026-07", "2026-06-30T22:00:00"),
        ("2026-11-03T09", "2026-11-03T08:00:00"),
        ("2026-11-03 09:30:15.250", "2026-11-03T08:30:15.25"),
        ("2026-11-03 09:30 UTC", "2026-11-03T09:30:00"),
        ("2026-10-25 02:30:00 CEST", "2026-10-25T00:30:00"),
        ("2026-10-25 02:30:00 CET", "2026-10-25T01:30:00"),
        ("Nov 3 09:30:15", "2026-11-03T08:30:15"),
        ("Dec 24", "2025-12-23T23:00:00"),
        ("14:00", "2026-11-02T13:00:00"),
        ("2026-11-03&tz=Asia/Kolkata", "2026-11-02T18:30:00"),
    ];
    for (since, expected) in cases {
        assert_eq!(window_in_berlin(&format!("since={since}"))[0], expected, "{since}");
    }
}

#[test]
fn a_filter_on_time_replaces_the_default_window() {
    let cases = [
        ("where=month=2026-10", ["2026-09-30T22:00:00", "2026-10-31T23:00:00"]),
        ("where=month=2026-11", ["2026-10-31T23:00:00", "2026-11-03T12:00:00"]),
        ("where=day=2026-10-05&where=day=2026-10-01", ["2026-09-30T22:00:00", "2026-10-05T22:00:00"]),
        ("where=month=2026-10&where=hour=2026-10-25T02", ["2026-10-25T00:00:00", "2026-10-25T02:00:00"]),
        ("where=month=2026-10&since=1h", ["2026-11-03T11:00:00", "2026-11-03T12:00:00"]),
        ("where=month!=2026-10", ["2026-11-02T12:00:00", "2026-11-03T12:00:00"]),
    ];
    for (parameters, expected) in cases {
        assert_eq!(window_in_berlin(parameters), expected, "{parameters}");
    }
}
