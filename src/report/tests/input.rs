//! Times, dimensions and conditions as users write them.

use super::*;
use crate::report::Window;

fn error(parameters: &str) -> String {
    Query::from_pairs(form_urlencoded::parse(parameters.as_bytes()), at(0)).unwrap_err().to_string()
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
        assert_eq!(Window::parse(since, None, now).unwrap(), Window { since: at(expected), until: now }, "{since:?}");
    }
    assert_eq!(Window::parse(Some("99999999999999999999d"), None, now).unwrap().since, Timestamp::UNIX_EPOCH);
}

#[test]
fn bad_input_is_answered_with_the_accepted_forms() {
    for time in ["yesterday", "5", "-5m", "1e3s", "nanh", "2026-02-30", "2026-03-01T10:00:00", "03/01/2026"] {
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
        ("profile=fast", "chat, agent, batch"),
        ("group=model", "since, until, by"),
    ];
    for (parameters, expected) in cases {
        assert!(error(parameters).contains(expected), "{parameters}: {}", error(parameters));
    }
}
