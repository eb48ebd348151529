//! Turns the decoded bytes of a response into a `StreamState`.

use memchr::memmem;

use crate::wire::{
    dialect::{Dialect, Event},
    framing::sse::{Frame, Framer, Kind},
    json::{Document, Invalid, Json, has_valid_escapes},
    reading::Extent,
    state::{End, StreamState},
    template::Template,
};

/// The types and codes of errors that are the client's fault.
const BAD_REQUEST: [&str; 3] = ["invalid_request_error", "context_length_exceeded", "BadRequestError"];
const BOM: &[u8] = b"\xef\xbb\xbf";

/// Whether a body is a stream of events or one JSON document. It is only probable until its first byte that is not blank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Events,
    ProbablyEvents,
    ProbablyDocument,
    Document,
}

impl Format {
    pub fn is_stream(self) -> bool {
        matches!(self, Self::Events | Self::ProbablyEvents)
    }
}

#[derive(Debug)]
pub struct Parser {
    pub dialect: &'static Dialect,
    pub state: StreamState,
    pub format: Format,
    pub framer: Framer,
    body: Document,
    template: Template,
    /// An event held an object, of this API or not.
    has_data: bool,
}

impl Parser {
    pub fn new(dialect: &'static Dialect, format: Format) -> Self {
        Self {
            dialect,
            state: StreamState::default(),
            format,
            framer: Framer::default(),
            body: Document::default(),
            template: Template::default(),
            has_data: false,
        }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.detect_format(bytes);
        self.push_in_format(bytes);
    }

    /// Like `push`, for bytes that `detect_format` has seen.
    pub fn push_in_format(&mut self, bytes: &[u8]) {
        if self.format == Format::Document {
            return self.body.push(bytes);
        }
        let mut rest = bytes;
        while !rest.is_empty() && self.next_frame(&mut rest).is_some() {
            self.state.event_ends_at(bytes.len() - rest.len());
        }
    }

    /// Settles the format at the body's first byte that is not blank. Until then both formats get the bytes.
    #[inline]
    pub fn detect_format(&mut self, bytes: &[u8]) {
        if matches!(self.format, Format::Events | Format::Document) {
            return;
        }
        let first = bytes.iter().find(|byte| !byte.is_ascii_whitespace() && !BOM.contains(byte));
        self.format = match first {
            None => return self.body.push(bytes),
            Some(b'{' | b'[') => Format::Document,
            // These begin a comment and the fields `data`, `event`, `id` and `retry`. None of them can begin JSON.
            Some(b':' | b'd' | b'e' | b'i' | b'r') => Format::Events,
            Some(_) if self.format.is_stream() => Format::Events,
            Some(_) => Format::Document,
        };
        if self.format == Format::Document {
            // Lines of spaces are faults in a stream, but they are allowed before a document.
            self.state.has_loss = false;
        }
    }

    /// Reads up to the end of a frame, and says whether it is a usage event. `None` if the input ends first.
    pub fn next_frame(&mut self, input: &mut &[u8]) -> Option<bool> {
        self.framer.next(input, |frame| {
            self.has_data |= frame.kind != Kind::Ping && frame.data.starts_with(b"{");
            read_frame(self.dialect, &frame, &mut self.state, &mut self.template)
        })
    }

    pub fn finish(mut self, end: End) -> (StreamState, Extent) {
        let extent = if self.format.is_stream() {
            self.state.has_loss |= self.framer.has_loss();
            Extent::Events { has_cut_event: self.framer.has_cut_event() }
        } else {
            self.read_body(end)
        };
        let is_foreign = !self.state.recognised && !self.state.failed && (self.has_data || extent == Extent::WholeBody);
        self.state.has_loss |= is_foreign;
        (self.state, extent)
    }

    fn read_body(&mut self, end: End) -> Extent {
        let Some(text) = self.body.text().map(|text| text.strip_prefix(BOM).unwrap_or(text)) else {
            self.state.has_loss = true;
            return Extent::Nothing;
        };
        // Reading an object also checks it, which saves a pass. What a bad one said is thrown away.
        let mut members = Json::unchecked(text).members();
        self.state.is_abridged = self.body.is_abridged();
        (self.dialect.read_body)(&mut members, &mut self.state);
        if members.closing().is_some() && has_valid_escapes(text) {
            self.state.terminal = true;
            self.state.counts_are_closing = true;
            self.state.has_bad_encoding |= !text.is_ascii() && str::from_utf8(text).is_err();
            return Extent::WholeBody;
        }
        self.state = StreamState::default();
        match Json::parse(text) {
            // Gemini wraps its errors in an array.
            Ok(other) if other.elements().any(|first| first.get("error").is_truthy()) => self.state.failed = true,
            Err(Invalid::Cut) => self.state.has_loss = end == End::Clean && self.body.is_abridged(),
            _ => self.state.has_loss = true,
        }
        Extent::Nothing
    }
}

/// Adds a frame to the state, and says whether it is a usage event.
fn read_frame(dialect: &Dialect, frame: &Frame, state: &mut StreamState, template: &mut Template) -> bool {
    state.begin_event();
    state.has_loss |= frame.has_loss;
    state.failed |= frame.kind == Kind::Error;
    state.is_abridged = frame.is_abridged;
    let data = frame.data.trim_ascii();
    if data.is_empty() || frame.kind == Kind::Ping {
        return false;
    }
    if let Some((choice, part, text)) = template.read(data) {
        state.output(choice, part, text);
        return false;
    }
    template.forget();
    if data.starts_with(b"[DONE]") {
        state.terminal = true;
        return false;
    }
    let Some(event) = Json::parse(data).ok().filter(|event| event.is_object()) else {
        state.has_loss |= frame.kind != Kind::Error;
        return false;
    };
    state.has_bad_encoding |= str::from_utf8(data).is_err();
    let event = (dialect.read_event)(event, state);
    state.blames_request |=
        state.failed && BAD_REQUEST.iter().any(|name| memmem::find(data, name.as_bytes()).is_some());
    match event {
        Event::Text(text_event) if !text_event.text.text().is_empty() => template.learn(data, text_event),
        Event::UsageOnly => return frame.kind == Kind::Message,
        _ => {}
    }
    false
}
