//! Lets work that writes for a long time take turns with a server's own writes.

use std::{
    thread,
    time::{Duration, Instant},
};

/// A writer that waits for SQLite's lock tries again at least every 100 ms.
const LONGEST_PAUSE: Duration = Duration::from_millis(120);

/// Returns how long to leave the write lock free after a transaction that took `length`.
///
/// SQLite has no queue for its lock. A waiting server polls for it, at intervals that are no longer than it has waited
/// so far, so it gets the lock during the pause.
pub fn pause_after(length: Duration) -> Duration {
    length.min(LONGEST_PAUSE)
}

/// Runs `transaction`, and then pauses.
pub fn take_turn<T>(transaction: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = transaction();
    thread::sleep(pause_after(began.elapsed()));
    result
}
