//! A tenant's `max_in_flight` and `requests_per_minute`.

use std::time::{Duration, Instant};

use crate::config::TenantLimits;

const MINUTE: Duration = Duration::from_mins(1);

/// What one tenant has under way on this replica. Each `admit` that succeeds needs a `release`.
///
/// The rate is a token bucket that holds a minute's requests and refills evenly. A refused request takes no token.
#[derive(Debug, Default)]
pub struct TenantLoad {
    in_flight: usize,
    /// When the bucket will be full again.
    full_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TenantRefusal {
    InFlight { limit: usize },
    Rate { limit: u32, retry_after: Duration },
}

impl TenantLoad {
    pub fn admit(&mut self, limits: TenantLimits, now: Instant) -> Result<(), TenantRefusal> {
        if let Some(limit) = limits.max_in_flight
            && self.in_flight >= limit
        {
            return Err(TenantRefusal::InFlight { limit });
        }
        if let Some(limit) = limits.requests_per_minute {
            let full_at = self.full_at.map_or(now, |at| at.max(now)) + MINUTE / limit;
            let retry_after = full_at.saturating_duration_since(now + MINUTE);
            if !retry_after.is_zero() {
                return Err(TenantRefusal::Rate { limit, retry_after });
            }
            self.full_at = Some(full_at);
        }
        self.in_flight += 1;
        Ok(())
    }

    pub fn release(&mut self) {
        self.in_flight -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_minutes_requests_may_come_at_once_and_then_they_come_evenly() {
        let limits = TenantLimits { max_in_flight: None, requests_per_minute: Some(6) };
        let start = Instant::now();
        let mut load = TenantLoad::default();
        let mut admitted_at = |seconds| {
            let now = start + Duration::from_secs(seconds);
            let count = (0..100).take_while(|_| load.admit(limits, now).is_ok()).count();
            let Err(TenantRefusal::Rate { retry_after, .. }) = load.admit(limits, now) else { panic!("admitted") };
            (count, retry_after.as_secs())
        };
        assert_eq!([0, 4, 10, 35, 3600].map(&mut admitted_at), [(6, 10), (0, 6), (1, 10), (2, 5), (6, 10)]);
    }

    #[test]
    fn a_request_over_max_in_flight_takes_nothing_from_the_rate() {
        let limits = TenantLimits { max_in_flight: Some(1), requests_per_minute: Some(2) };
        let now = Instant::now();
        let mut load = TenantLoad::default();
        assert_eq!(load.admit(limits, now), Ok(()));
        assert_eq!(load.admit(limits, now), Err(TenantRefusal::InFlight { limit: 1 }));
        load.release();
        assert_eq!(load.admit(limits, now), Ok(()));
    }
}
