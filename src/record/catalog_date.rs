//! The day on which a price catalog was current.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

const SECONDS_PER_DAY: i64 = 86_400;
/// Providers change prices and add models every few weeks, so an older catalog gets a warning.
const MAX_FRESH_DAYS: u64 = 45;

/// A day in UTC, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct CatalogDate(pub u16);

impl CatalogDate {
    pub fn of(time: Timestamp) -> Self {
        Self((time.as_second() / SECONDS_PER_DAY).clamp(0, u16::MAX.into()) as u16)
    }

    /// The catalog's age at a time that is given in seconds since 1970. It is 0 for a catalog from a later day.
    pub fn age_in_days(self, second: i64) -> u64 {
        (second / SECONDS_PER_DAY - i64::from(self.0)).max(0) as u64
    }

    pub fn is_old_at(self, second: i64) -> bool {
        self.age_in_days(second) > MAX_FRESH_DAYS
    }
}

impl fmt::Display for CatalogDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let midnight = Timestamp::from_second(i64::from(self.0) * SECONDS_PER_DAY).map_err(|_| fmt::Error)?;
        midnight.strftime("%F").fmt(f)
    }
}

/// JSON shows the date as text. Only the binary form, which is the number, is read back.
impl Serialize for CatalogDate {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_u16(self.0) }
    }
}
