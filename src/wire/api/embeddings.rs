//! OpenAI's embeddings.

use crate::wire::{
    json::{Json, Members},
    tally::Tally,
};

pub fn read(body: &mut Members, tally: &mut Tally) {
    let [id, model, usage, error] = body.pick(["id", "model", "usage", "error"]);
    tally.identify(id, model, Json::default());
    tally.failed |= error.is_truthy();
    tally.recognised = true;
    if !tally.failed {
        tally.answered = true;
        tally.report.read_embeddings(usage);
        tally.counted(true);
    }
}
