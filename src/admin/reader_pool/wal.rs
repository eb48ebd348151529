//! Keeps overlapping reads from making SQLite's write-ahead log (WAL) grow without bound.
//!
//! A writer can start the log again from its beginning only at a moment when nobody reads from it. With enough viewers
//! there is no such moment, so the pool makes one whenever the log has become large.

use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::{
    sync::{Mutex, RwLock},
    task,
};

/// This must be more than the size to which the ledger truncates a log that it starts again, which is 32 MiB.
pub const MAX_SIZE: u64 = 40 << 20;

/// A writer needs two commits: one to checkpoint the log, and the next to start it again.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Every read holds its gate in shared mode, so that holding it exclusively keeps reads out.
pub type Gate = Arc<RwLock<()>>;

/// Watches the size of one ledger's log. Call [`check`](Self::check) after each read.
pub struct WalWatch {
    ledger_file: PathBuf,
    /// They are closed in this order, each once the reads behind the one before have ended.
    gates: [Gate; 2],
    /// The size of the log after the last pause. The lock is held during a pause.
    size_after_pause: Arc<Mutex<u64>>,
}

impl WalWatch {
    pub fn new(ledger_file: PathBuf, gates: [Gate; 2]) -> Arc<Self> {
        Arc::new(Self { ledger_file, gates, size_after_pause: Arc::default() })
    }

    /// Starts a pause, on another thread, if one is due. It asks the file system, so it may block.
    pub fn check(self: &Arc<Self>) {
        let Ok(mut size_after_pause) = self.size_after_pause.clone().try_lock_owned() else { return };
        let size = self.size();
        // A log that has shrunk since then has been started again.
        if size < *size_after_pause {
            *size_after_pause = 0;
        }
        if is_pause_due(size, *size_after_pause) {
            let watch = self.clone();
            task::spawn_blocking(move || *size_after_pause = watch.pause_reads());
        }
    }

    /// Keeps all reads out until the log has shrunk, or for `LONGEST_PAUSE`. Returns the size of the log after that.
    fn pause_reads(&self) -> u64 {
        let _closed = self.gates.each_ref().map(|gate| gate.blocking_write());
        let deadline = Instant::now() + LONGEST_PAUSE;
        loop {
            let size = self.size();
            if size <= MAX_SIZE || Instant::now() >= deadline {
                return size;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns 0 if there is no log.
    fn size(&self) -> u64 {
        // SQLite keeps the log beside the target of a symbolic link.
        let Ok(mut path) = fs::canonicalize(&self.ledger_file) else { return 0 };
        path.as_mut_os_string().push("-wal");
        fs::metadata(path).map_or(0, |log| log.len())
    }
}

/// A pause does not help while another process reads, or nothing is written. So after one that left the log large, the
/// next waits until the log has grown by as much again.
fn is_pause_due(size: u64, size_after_pause: u64) -> bool {
    let baseline = if size_after_pause > MAX_SIZE { size_after_pause } else { 0 };
    size > baseline + MAX_SIZE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_that_did_not_help_is_repeated_only_after_more_growth() {
        let is_due = |size: u64, after_pause: u64| is_pause_due(size << 20, after_pause << 20);
        assert_eq!([is_due(32, 0), is_due(41, 0), is_due(41, 32)], [false, true, true]);
        assert_eq!([is_due(100, 100), is_due(140, 100), is_due(141, 100)], [false, false, true]);
    }
}
