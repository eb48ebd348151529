//! Lets work that writes for a long time take turns with a server's own writes.

use std::{
    thread,
    time::{Duration, Instant},
};

/// SQLite has no queue for its write lock, so a writer that waits tries again this often.
pub const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(4);

const LONGEST_PAUSE: Duration = Duration::from_millis(120);

/// Returns how long to leave the write lock free after a transaction that took `length`. A waiting writer gets the lock
/// during the pause.
pub fn pause_after(length: Duration) -> Duration {
    (length / 4).clamp(2 * LOCK_POLL_INTERVAL, LONGEST_PAUSE)
}

/// Runs `transaction`, and then pauses.
pub fn take_turn<T>(transaction: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = transaction();
    thread::sleep(pause_after(began.elapsed()));
    result
}
