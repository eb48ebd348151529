//! Gives a request its trace context, and decides whether its spans are exported.

use crate::record::{Trace, TraceParent};

/// The longest `tracestate` that W3C Trace Context requires us to propagate.
const MAX_STATE_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampler {
    /// True if a request with a `traceparent` keeps its parent's decision, as with the `parentbased_*` samplers.
    pub follows_parent: bool,
    /// The share of the other requests that is sampled, from 0 to 1.
    pub ratio: f64,
}

impl Sampler {
    pub fn start_trace(&self, parent: Option<TraceParent>, state: Option<&str>) -> Trace {
        let span_id = fastrand::u64(1..);
        let Some(parent) = parent else {
            let trace_id = fastrand::u128(1..);
            // A `tracestate` without a `traceparent` belongs to some other trace, so it is dropped.
            return Trace {
                trace_id,
                span_id,
                parent_span_id: None,
                sampled: self.samples(trace_id),
                ..Trace::default()
            };
        };
        Trace {
            trace_id: parent.trace_id,
            span_id,
            parent_span_id: Some(parent.span_id),
            sampled: if self.follows_parent { parent.sampled } else { self.samples(parent.trace_id) },
            state: state.filter(|state| state.len() <= MAX_STATE_BYTES).map(str::to_owned),
            ..Trace::default()
        }
    }

    /// Decides by the id's last 64 bits, as the SDKs do, so that every replica decides alike.
    fn samples(&self, trace_id: u128) -> bool {
        (trace_id as u64 >> 1) < (self.ratio * (1_u64 << 63) as f64) as u64
    }
}
