//! Works out what format 1 did not store.

use crate::record::Record;

/// Completes a record that was read from a row or a spool entry of format 1.
pub fn upgrade(record: &mut Record) {
    record.reasoning_hidden = record.usage().reasoning > Some(0) && was_all_reasoning_streamed(record) != Some(true);
}

/// The events held all of the reasoning, a summary of it, or none. TPOT tells which, because it is measured from the
/// first token only in the first case.
fn was_all_reasoning_streamed(record: &Record) -> Option<bool> {
    if record.first_answer == record.first_token {
        return Some(false);
    }
    let streaming_time = record.last_token? - record.first_token?;
    let tpot_if_all_streamed = streaming_time.micros().checked_div(record.usage().output?.saturating_sub(1))?;
    Some(record.tpot?.micros().abs_diff(tpot_if_all_streamed) <= 1)
}
