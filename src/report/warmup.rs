//! Warm-up traffic: the requests that are labelled `warmup=true`. A comparison leaves them out, and a scorecard says
//! that it includes them.

use super::Dimension;
use crate::ledger::summary::{Memo, Names, RequestSummary, Value};

const LABEL: &str = "warmup";

pub(super) fn dimension() -> Dimension {
    Dimension::Label(LABEL.to_owned())
}

/// True if this value of the label marks a warm-up.
pub(super) fn is_warmup(value: &str) -> bool {
    value.eq_ignore_ascii_case("true")
}

/// Tells which requests are warm-ups, reading each set of labels only once.
#[derive(Default)]
pub(super) struct WarmupDetector(Memo<bool>);

impl WarmupDetector {
    #[inline]
    pub fn is_warmup(&mut self, names: &Names, request: &RequestSummary) -> bool {
        let read = || matches!(names.label(request.labels, LABEL), Value::One(value) if is_warmup(value));
        self.0.get(names, request.labels, read)
    }
}
