//! Counts the measurements that each sink has dropped, for `streamgauge_dropped_total`.

use std::collections::BTreeMap;

use parking_lot::Mutex;

pub const SPANS: &str = "spans";
pub const ACCESS_LOG: &str = "access_log";

pub struct Drops(Mutex<BTreeMap<&'static str, u64>>);

impl Default for Drops {
    /// Every sink is shown from the start, so that Prometheus sees its first drop as an increase from 0.
    fn default() -> Self {
        Self(Mutex::new(["ledger", "pipeline", SPANS, ACCESS_LOG].map(|sink| (sink, 0)).into()))
    }
}

impl Drops {
    pub fn add(&self, sink: &'static str, count: u64) {
        *self.0.lock().entry(sink).or_default() += count;
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = self.0.lock().clone();
        counts.insert("log", crate::logging::dropped_lines());
        counts
    }
}
