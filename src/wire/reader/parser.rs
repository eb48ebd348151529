//! Turns the decoded bytes of a response into a tally.

use memchr::memmem;

use crate::{
    record::Api,
    wire::{
        api::{self, Event},
        json::{Document, Invalid, Json, has_valid_escapes},
        reading::{End, Extent},
        sse::{Frame, Framer, Kind},
        tally::Tally,
        template::Template,
    },
};

/// The types and codes of errors that are the client's fault.
const BAD_REQUEST: [&str; 3] = ["invalid_request_error", "context_length_exceeded", "BadRequestError"];

#[derive(Debug)]
pub struct Parser {
    api: Api,
    pub tally: Tally,
    /// `None` where the response is not a stream.
    pub framer: Option<Framer>,
    body: Document,
    template: Template,
    /// An event held an object, of this API or not.
    has_data: bool,
}

impl Parser {
    pub fn new(api: Api, is_stream: bool) -> Self {
        let (tally, body, template) = Default::default();
        Self { api, tally, framer: is_stream.then(Framer::default), body, template, has_data: false }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.framer.is_none() {
            return self.body.push(bytes);
        }
        let mut rest = bytes;
        while !rest.is_empty() && self.next_frame(&mut rest).is_some() {
            self.tally.event_ends_at(bytes.len() - rest.len());
        }
    }

    /// Reads up to the end of a frame, and says whether it is a usage event. `None` if the input ends first.
    pub fn next_frame(&mut self, input: &mut &[u8]) -> Option<bool> {
        self.framer.as_mut()?.next(input, |frame| {
            self.has_data |= frame.kind != Kind::Ping && frame.data.starts_with(b"{");
            read_frame(self.api, &frame, &mut self.tally, &mut self.template)
        })
    }

    pub fn finish(mut self, end: End) -> (Tally, Extent) {
        let extent = match &self.framer {
            Some(framer) => {
                self.tally.has_loss |= framer.has_loss();
                Extent::Events { has_cut_event: framer.has_cut_event() }
            }
            None => self.read_body(end),
        };
        let is_foreign = !self.tally.recognised && !self.tally.failed && (self.has_data || extent == Extent::WholeBody);
        self.tally.has_loss |= is_foreign;
        (self.tally, extent)
    }

    fn read_body(&mut self, end: End) -> Extent {
        let Some(text) = self.body.text().map(|text| text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text)) else {
            self.tally.has_loss = true;
            return Extent::Nothing;
        };
        // Reading an object also checks it, which saves a pass. What a bad one said is thrown away.
        let mut members = Json::unchecked(text).members();
        self.tally.is_abridged = self.body.is_abridged();
        api::read_body(self.api, &mut members, &mut self.tally);
        if members.closing().is_some() && has_valid_escapes(text) {
            (self.tally.terminal, self.tally.counts_are_closing) = (true, true);
            self.tally.has_bad_encoding |= !text.is_ascii() && str::from_utf8(text).is_err();
            return Extent::WholeBody;
        }
        self.tally = Tally::default();
        match Json::parse(text) {
            // Gemini wraps its errors in an array.
            Ok(other) if other.elements().any(|first| first.get("error").is_truthy()) => self.tally.failed = true,
            Err(Invalid::Cut) => self.tally.has_loss = end == End::Clean && self.body.is_abridged(),
            _ => self.tally.has_loss = true,
        }
        Extent::Nothing
    }
}

fn read_frame(api: Api, frame: &Frame, tally: &mut Tally, template: &mut Template) -> bool {
    tally.begin_event();
    tally.has_loss |= frame.has_loss;
    tally.failed |= frame.kind == Kind::Error;
    tally.is_abridged = frame.is_abridged;
    let data = frame.data.trim_ascii();
    if data.is_empty() || frame.kind == Kind::Ping {
        return false;
    }
    if let Some((choice, part, text)) = template.read(data) {
        tally.output(choice, part, text);
        return false;
    }
    template.forget();
    if data.starts_with(b"[DONE]") {
        tally.terminal = true;
        return false;
    }
    let Some(event) = Json::parse(data).ok().filter(|event| event.is_object()) else {
        tally.has_loss |= frame.kind != Kind::Error;
        return false;
    };
    tally.has_bad_encoding |= str::from_utf8(data).is_err();
    let event = api::read_event(api, event, tally);
    tally.blames_request |=
        tally.failed && BAD_REQUEST.iter().any(|name| memmem::find(data, name.as_bytes()).is_some());
    match event {
        Event::Plain(plain) if !plain.text.text().is_empty() => template.learn(data, plain),
        Event::UsageOnly => return frame.kind == Kind::Message,
        _ => {}
    }
    false
}
