//! Lengths of time as records hold them.

use std::{iter::Sum, ops, time::Duration};

use jiff::{SignedDuration, Timestamp};
use serde::{Serialize, Serializer};

/// A duration in whole microseconds, which JSON shows as fractional milliseconds. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Elapsed(u64);

impl Elapsed {
    pub const ZERO: Self = Self(0);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1000))
    }

    /// Returns `None` for a value that is negative, NaN or over a year.
    pub fn from_millis_f64(millis: f64) -> Option<Self> {
        if !(0.0..3.2e10).contains(&millis) {
            return None;
        }
        Some(Self((millis * 1e3).round() as u64))
    }

    pub const fn micros(self) -> u64 {
        self.0
    }

    pub fn millis(self) -> f64 {
        self.0 as f64 / 1e3
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        let length = SignedDuration::from_micros(i64::try_from(self.0).unwrap_or(i64::MAX));
        start.checked_add(length).unwrap_or(Timestamp::MAX)
    }

    /// Returns zero if `end` is not after `start`.
    pub fn between(start: Timestamp, end: Timestamp) -> Self {
        Self(u64::try_from(end.as_microsecond() - start.as_microsecond()).unwrap_or(0))
    }
}

impl From<Duration> for Elapsed {
    fn from(duration: Duration) -> Self {
        Self(duration.as_secs().saturating_mul(1_000_000).saturating_add(duration.subsec_micros().into()))
    }
}

impl From<Elapsed> for Duration {
    fn from(elapsed: Elapsed) -> Self {
        Self::from_micros(elapsed.0)
    }
}

impl ops::Add for Elapsed {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl ops::Sub for Elapsed {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Sum for Elapsed {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::ZERO, ops::Add::add)
    }
}

impl Serialize for Elapsed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.millis())
    }
}
