//! Gives a request its place in a trace, and decides whether it is exported.

use crate::record::{Trace, TraceParent};

/// The longest `tracestate` that W3C Trace Context asks to have passed on.
const MAX_STATE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    pub follows_parent: bool,
    pub ratio: f64,
}

impl Sampler {
    pub fn start(&self, parent: Option<TraceParent>, state: Option<&str>) -> Trace {
        let trace_id = parent.map_or_else(|| fastrand::u128(1..), |parent| parent.trace_id);
        Trace {
            trace_id,
            span_id: fastrand::u64(1..),
            parent_span_id: parent.map(|parent| parent.span_id),
            sampled: parent.filter(|_| self.follows_parent).map_or(self.takes(trace_id), |parent| parent.sampled),
            // A state without a parent belongs to some other trace.
            state: parent.and(state).filter(|state| state.len() <= MAX_STATE_BYTES).map(str::to_owned),
        }
    }

    /// Goes by the id's last 64 bits, as the SDKs do, so that every replica decides alike.
    fn takes(&self, trace_id: u128) -> bool {
        (trace_id as u64 >> 1) < (self.ratio * (1_u64 << 63) as f64) as u64
    }
}
