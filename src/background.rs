//! The one way to start a thread: it has a name, and its death is logged and fails the health probes.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::mpsc,
    thread,
    time::Instant,
};

use anyhow::Context;
use parking_lot::Mutex;

/// The names of the threads and tasks that have panicked.
static DEAD: Mutex<Vec<&'static str>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// For threads that a client waits for.
    Normal,
    /// The thread does not take the core from a stream when it wakes. Its share of the core is unchanged.
    Low,
}

/// A running thread. Dropping this leaves it running.
pub struct Thread {
    handle: thread::JoinHandle<()>,
    /// Disconnects when the thread ends.
    running: mpsc::Receiver<()>,
}

pub fn spawn(name: &'static str, priority: Priority, work: impl FnOnce() + Send + 'static) -> anyhow::Result<Thread> {
    let (is_running, running) = mpsc::channel();
    let handle = thread::Builder::new().name(name.into()).spawn(move || {
        let _is_running = is_running;
        let _vital = Vital(name);
        if priority == Priority::Low {
            lower_priority();
        }
        work();
    });
    Ok(Thread { handle: handle.with_context(|| format!("cannot start the {name} thread"))?, running })
}

impl Thread {
    /// An error means that the thread had panicked.
    pub fn join(self) -> thread::Result<()> {
        self.handle.join()
    }

    /// Waits no longer than `deadline`, and says whether the thread has ended.
    pub fn ends_by(&self, deadline: Instant) -> bool {
        let timeout = deadline.saturating_duration_since(Instant::now());
        self.running.recv_timeout(timeout) != Err(mpsc::RecvTimeoutError::Timeout)
    }
}

/// Marks the named work as dead if a panic drops it. An async task that must live as long as the server holds one, since
/// its runtime would catch the panic and go on without it.
pub struct Vital(pub &'static str);

impl Drop for Vital {
    fn drop(&mut self) {
        if thread::panicking() {
            DEAD.lock().push(self.0);
            tracing::error!(name = self.0, "a background thread has died, so /readyz fails; restart streamgauge");
        }
    }
}

/// The names of the threads and vital tasks that have died.
pub fn dead() -> Vec<&'static str> {
    DEAD.lock().clone()
}

/// Runs one piece of work whose failure must not end its thread. `None` if it panicked.
pub fn survive<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).ok()
}

#[cfg(target_os = "linux")]
fn lower_priority() {
    // SAFETY: all zeroes is a valid `sched_param`, and the call only reads it.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

#[cfg(not(target_os = "linux"))]
fn lower_priority() {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_or_a_vital_task_is_dead_only_if_it_panicked() {
        spawn("ends", Priority::Low, || assert_eq!(survive(|| panic!("caught")), None::<()>)).unwrap().join().unwrap();
        spawn("panics", Priority::Low, || panic!("not caught")).unwrap().join().unwrap_err();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let task = runtime.spawn(async {
            let _vital = Vital("task");
            tokio::task::yield_now().await;
            panic!("caught by the runtime");
        });
        runtime.block_on(task).unwrap_err();
        assert_eq!(["ends", "panics", "task"].map(|name| dead().contains(&name)), [false, true, true]);
    }
}
