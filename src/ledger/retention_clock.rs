//! The time by which retention judges the age of rows.
//!
//! Deleting cannot be undone, so retention does not take the wall clock's word for a jump forward. Its own clock runs
//! at the pace of the monotonic clock, and follows a jump only after the wall clock has kept it for a day of running
//! time. The ledger stores this clock, so the same holds for a server that starts with a wrong wall clock. Time in which
//! no server ran looks like a jump too, and only delays deletion.

use anyhow::Result;
use jiff::Timestamp;

use super::Ledger;
use crate::record::Elapsed;

pub const SCHEMA: &str = "
    CREATE TABLE retention_clock (
        id BIGINT NOT NULL PRIMARY KEY, trusted BIGINT NOT NULL, jump BIGINT NOT NULL, jump_age BIGINT NOT NULL);
";

/// A jump up to this size is followed at once.
const TOLERANCE: Elapsed = Elapsed::from_millis(60_000);
/// How long the wall clock must keep a larger jump before it is followed.
const PROBATION: Elapsed = Elapsed::from_millis(86_400_000);

/// A clock that is never ahead of the wall clock. Load it from the ledger, and `advance` and save it before each
/// `expire`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetentionClock {
    trusted: Timestamp,
    /// The least that the wall clock has been ahead during `jump_age`. It is zero while the clocks agree.
    jump: Elapsed,
    jump_age: Elapsed,
}

impl RetentionClock {
    fn at(trusted: Timestamp) -> Self {
        Self { trusted, jump: Elapsed::ZERO, jump_age: Elapsed::ZERO }
    }

    pub fn now(&self) -> Timestamp {
        self.trusted
    }

    /// `elapsed` is the monotonic time since the last call.
    pub fn advance(&mut self, wall: Timestamp, elapsed: Elapsed) {
        self.trusted = elapsed.after(self.trusted);
        let lead = Elapsed::between(self.trusted, wall);
        if lead <= TOLERANCE {
            *self = Self::at(wall);
            return;
        }
        if self.jump == Elapsed::ZERO {
            self.jump = lead;
            return;
        }
        // A further jump has not been kept for as long, so it waits for a probation of its own.
        self.jump = self.jump.min(lead);
        self.jump_age = self.jump_age + elapsed;
        if self.jump_age >= PROBATION {
            *self = Self::at(self.jump.after(self.trusted));
        }
    }
}

impl Ledger {
    /// Returns the clock that was saved last. Without one, it starts at the last write of a server, or else at `wall`.
    pub fn retention_clock(&mut self, wall: Timestamp) -> Result<RetentionClock> {
        let saved = self.sql.row("SELECT trusted, jump, jump_age FROM retention_clock", &[], |row| {
            let length = |column| row.int(column).map(|micros| Elapsed::from_micros(micros.max(0) as u64));
            Ok(RetentionClock { trusted: row.time(0)?, jump: length(1)?, jump_age: length(2)? })
        })?;
        if let Some(saved) = saved {
            return Ok(saved);
        }
        let last_write = self.sql.row("SELECT MAX(seen_at) FROM runs", &[], |row| row.optional_time(0))?;
        Ok(RetentionClock::at(last_write.flatten().unwrap_or(wall)))
    }

    pub fn save_retention_clock(&mut self, clock: RetentionClock) -> Result<()> {
        let RetentionClock { trusted, jump, jump_age } = clock;
        let row = [0_i64.into(), trusted.into(), (jump.micros() as i64).into(), (jump_age.micros() as i64).into()];
        let update = "ON CONFLICT (id) DO UPDATE SET trusted = excluded.trusted, jump = excluded.jump, \
            jump_age = excluded.jump_age";
        self.write(|ledger| ledger.sql.insert("retention_clock", update, &[row]))
    }
}
