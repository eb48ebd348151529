//! OpenAI's embeddings.

use crate::wire::{json::Json, tally::Tally};

pub fn read(body: Json, tally: &mut Tally) {
    let [id, model, usage, error] = body.pick(["id", "model", "usage", "error"]);
    tally.identify(id, model, Json::default());
    tally.failed |= error.is_truthy();
    tally.recognised |= body.is_object() || body.is_array();
    if !tally.failed {
        tally.answered = true;
        tally.report.read_embeddings(usage);
        tally.counted(true);
    }
}
