//! What a response's head says about retrying, and how long to pause before the same instance is asked again.

use std::time::Duration;

use http::{HeaderMap, HeaderName};
use jiff::{Timestamp, fmt::rfc2822};

use crate::config::Retry;

pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");

pub fn is_retryable_status(status: u16) -> bool {
    matches!(status, 408 | 429 | 500..)
}

/// True if the backend says that asking again is of no use.
pub fn forbids_retry(headers: &HeaderMap) -> bool {
    headers.get(SHOULD_RETRY).is_some_and(|value| value.as_bytes().trim_ascii().eq_ignore_ascii_case(b"false"))
}

/// True if a failure that the proxy has already retried should tell the client not to retry. A pause that was too long
/// for the proxy to wait out is still left to the client.
pub fn stops_client_retries(retry: &Retry, status: u16, headers: &HeaderMap, now: Timestamp) -> bool {
    retry.stop_client_retries && is_retryable_status(status) && retry_after(headers, now) <= Some(retry.max_backoff)
}

/// The pause that a response asks for, read as the official SDKs read it.
pub fn retry_after(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number =
        |name: &str, per_second: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? / per_second).ok();
    let date = || {
        let date = rfc2822::DateTimeParser::new().parse_timestamp(text("retry-after")?).ok()?;
        Some(date.duration_since(now).try_into().unwrap_or_default())
    };
    number("retry-after-ms", 1e3).or_else(|| number("retry-after", 1.0)).or_else(date)
}

/// The pause before an instance that has failed `failures` times is asked again; `None` if it asked for too long a
/// one. `jitter` is between 0 and 1.
pub fn backoff(retry: &Retry, failures: u32, asked: Option<Duration>, jitter: f64) -> Option<Duration> {
    let ceiling = retry.backoff.saturating_mul(1 << failures.saturating_sub(1).min(16)).min(retry.max_backoff);
    match asked {
        Some(asked) if asked > retry.max_backoff => None,
        Some(asked) => Some(asked + ceiling.mul_f64(jitter / 2.0)),
        None => Some(ceiling.mul_f64(0.5 + jitter / 2.0)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    const fn ms(millis: u64) -> Option<Duration> {
        Some(Duration::from_millis(millis))
    }

    #[test]
    fn retry_after_is_read_in_every_form() {
        let now = "2026-01-01T00:00:00Z".parse().unwrap();
        let read = |fields: &[(&'static str, &str)]| {
            let fields = fields.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            retry_after(&fields.collect(), now)
        };
        assert_eq!(read(&[("retry-after", "2")]), ms(2000));
        assert_eq!(read(&[("retry-after", "2"), ("retry-after-ms", "250")]), ms(250));
        assert_eq!(read(&[("retry-after", "Thu, 01 Jan 2026 00:00:03 GMT")]), ms(3000));
        assert_eq!(read(&[("retry-after", "Wed, 31 Dec 2025 00:00:00 GMT")]), ms(0));
        for junk in ["-1", "NaN", "1e400", "soon"] {
            assert_eq!(read(&[("retry-after", junk)]), None, "{junk}");
        }
    }

    #[test]
    fn clients_are_stopped_only_if_that_is_configured_and_no_long_pause_is_left_to_them() {
        let stops = |stop_client_retries, status, pause: &str| {
            let headers = [(http::header::RETRY_AFTER, pause.parse().unwrap())].into_iter().collect();
            let retry = Retry { stop_client_retries, ..Config::default().retry };
            stops_client_retries(&retry, status, &headers, Timestamp::UNIX_EPOCH)
        };
        assert_eq!([stops(true, 503, ""), stops(true, 429, "5")], [true; 2]);
        assert_eq!([stops(false, 503, ""), stops(true, 429, "6"), stops(true, 400, "")], [false; 3]);
    }

    #[test]
    fn backoff_doubles_with_jitter_and_never_undercuts_retry_after() {
        let retry = Config::default().retry;
        assert_eq!(backoff(&retry, 1, None, 0.0), ms(50));
        assert_eq!(backoff(&retry, 1, None, 1.0), ms(100));
        assert_eq!(backoff(&retry, 3, None, 1.0), ms(400));
        assert_eq!(backoff(&retry, 99, None, 1.0), ms(5000));
        assert_eq!(backoff(&retry, 1, ms(2000), 0.0), ms(2000));
        assert_eq!(backoff(&retry, 1, ms(6000), 0.0), None);
    }
}
