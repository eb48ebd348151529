//! Lets a command that writes for a long time take turns with running servers.

use std::{
    thread,
    time::{Duration, Instant},
};

/// A writer that waits for SQLite's lock tries again at least every 100 ms.
const LONGEST_PAUSE: Duration = Duration::from_millis(120);

/// Runs `transaction`, and then leaves the write lock free for about as long as that took.
///
/// SQLite has no queue for its lock. A waiting server polls for it, at intervals that are no longer than it has waited
/// so far, so it gets the lock during the pause.
pub fn take_turn<T>(transaction: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let result = transaction();
    thread::sleep(began.elapsed().min(LONGEST_PAUSE));
    result
}
