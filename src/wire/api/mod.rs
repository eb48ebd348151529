//! One file for each API says what its events and bodies mean.

mod chat;
mod embeddings;
mod messages;
mod responses;

use super::{
    json::{Json, Members},
    tally::Tally,
    template::Plain,
};
use crate::record::Api;

/// What else the reader must know of an event.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Plain(Plain<'a>),
    /// What `include_usage` brings: usage, and no choices.
    UsageOnly,
    Other,
}

pub fn read_event<'a>(api: Api, event: Json<'a>, tally: &mut Tally) -> Event<'a> {
    match api {
        Api::Chat | Api::Completions => chat::read(&mut event.members(), tally),
        Api::Responses => responses::read_event(event, tally),
        Api::Messages => messages::read_event(event, tally),
        Api::Embeddings => {
            embeddings::read(&mut event.members(), tally);
            Event::Other
        }
    }
}

/// A response that is not streamed.
pub fn read_body(api: Api, body: &mut Members, tally: &mut Tally) {
    match api {
        Api::Chat | Api::Completions => _ = chat::read(body, tally),
        Api::Responses => responses::read_body(body, tally),
        Api::Messages => messages::read_body(body, tally),
        Api::Embeddings => embeddings::read(body, tally),
    }
}
