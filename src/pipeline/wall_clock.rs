//! Notices steps of the wall clock, by comparing it with the monotonic clock.

use std::time::Instant;

use jiff::{SignedDuration, Timestamp};

use crate::record::Elapsed;

/// A smaller difference between the clocks may be a delay between reading one and reading the other.
pub const MIN_STEP: Elapsed = Elapsed::from_millis(1000);

/// Holds the last reading of both clocks.
pub struct WallClock {
    wall: Timestamp,
    monotonic: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClockReading {
    pub at: Timestamp,
    /// The time that has really passed since the last reading.
    pub elapsed: Elapsed,
    /// How far the wall clock has jumped since the last reading, to the nearest second. Backwards is negative.
    pub step: Option<SignedDuration>,
}

impl Default for WallClock {
    fn default() -> Self {
        Self { wall: Timestamp::now(), monotonic: Instant::now() }
    }
}

impl WallClock {
    pub fn read(&mut self, wall: Timestamp, monotonic: Instant) -> ClockReading {
        let elapsed = Elapsed::from(monotonic.duration_since(self.monotonic));
        let micros = wall.as_microsecond() - elapsed.after(self.wall).as_microsecond();
        *self = Self { wall, monotonic };
        let mut step = None;
        if micros.unsigned_abs() > MIN_STEP.micros() {
            step = Some(SignedDuration::from_secs((micros as f64 / 1e6).round() as i64));
        }
        ClockReading { at: wall, elapsed, step }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::ledger::tests::at;

    #[test]
    fn a_step_in_either_direction_is_seen_once_and_a_pause_is_none() {
        let start = Instant::now();
        let mut clock = WallClock { wall: at(0), monotonic: start };
        let readings = [(200, 200), (60_000, 60_300), (3_660_200, 60_500), (3_660_400, 60_700), (60_600, 60_900)];
        let steps = readings.map(|(wall, monotonic)| {
            let reading = clock.read(at(wall), start + Duration::from_millis(monotonic));
            reading.step.map(|step| step.as_secs())
        });
        assert_eq!(steps, [None, None, Some(3600), None, Some(-3600)]);
    }
}
