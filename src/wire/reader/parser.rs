//! Turns the decoded bytes of a response into a `StreamState`.

use memchr::memmem;

use crate::wire::{
    dialect::{Dialect, Event},
    framing::{BOM, Frame, Framer, Framing, Kind},
    json::{Document, Invalid, Json, has_valid_escapes},
    reading::Extent,
    reported_error::ReportedError,
    state::{End, StreamState},
    template::Template,
};

/// The types and codes of errors that are the client's fault.
const BAD_REQUEST: [&str; 4] =
    ["invalid_request_error", "context_length_exceeded", "BadRequestError", "INVALID_ARGUMENT"];

/// Whether a body is a stream of events or one JSON document. It is only probable until its first bytes have shown it.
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
            framer: Framer::new(dialect.framing),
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

    /// Settles the format as soon as the body's first bytes show it. Until then both formats get the bytes.
    #[inline]
    pub fn detect_format(&mut self, bytes: &[u8]) {
        if matches!(self.format, Format::Events | Format::Document) {
            return;
        }
        let detected = match self.dialect.framing {
            Framing::Lines => self.format_by_first_line(bytes),
            _ => self.format_by_first_byte(bytes),
        };
        let Some(format) = detected else { return self.body.push(bytes) };
        self.format = format;
        match format {
            // Lines of spaces are faults in a stream, but they are allowed before a document.
            Format::Document => self.state.has_loss = false,
            _ => self.body = Document::default(),
        }
    }

    fn format_by_first_byte(&mut self, bytes: &[u8]) -> Option<Format> {
        let first = bytes.iter().find(|byte| !byte.is_ascii_whitespace() && !BOM.contains(byte))?;
        Some(match (first, self.dialect.framing) {
            (b'[', Framing::SseOrArray) if self.format.is_stream() => {
                self.framer = Framer::Array(Box::default());
                self.state.has_loss = false;
                Format::Events
            }
            (b'{' | b'[', _) => Format::Document,
            // These begin a comment and the fields `data`, `event`, `id` and `retry`. None of them can begin JSON.
            (b':' | b'd' | b'e' | b'i' | b'r', _) => Format::Events,
            // This is the high byte of a message's length.
            (0, Framing::AwsEvents | Framing::AwsChunks) => Format::Events,
            _ if self.format.is_stream() => Format::Events,
            _ => Format::Document,
        })
    }

    /// Lines and a document both begin with `{`. But a document is either one line with no line end, or is spread over
    /// lines of which the first leaves that brace open.
    fn format_by_first_line(&self, bytes: &[u8]) -> Option<Format> {
        let last_part = &bytes[..memchr::memchr(b'\n', bytes)?];
        let line = self.body.text().unwrap_or_default().iter().chain(last_part);
        let last = line.rev().find(|byte| !byte.is_ascii_whitespace());
        Some(if matches!(last, None | Some(b'}')) { Format::Events } else { Format::Document })
    }

    /// Reads up to the end of a frame, and says whether it is a usage event. `None` if the input ends first.
    pub fn next_frame(&mut self, input: &mut &[u8]) -> Option<bool> {
        self.framer.next(input, |frame| {
            self.has_data |= frame.kind != Kind::Ping && frame.data.starts_with(b"{");
            read_frame(self.dialect, &frame, &mut self.state, &mut self.template)
        })
    }

    /// What has been pushed of a body that is not a stream.
    pub fn body(&self) -> &[u8] {
        self.body.text().unwrap_or_default()
    }

    /// The error that a stream has described so far.
    pub fn stream_error(&self) -> Option<ReportedError> {
        let error = self.state.error.as_deref().cloned();
        match self.framer.exception() {
            Some(kind) => Some(error.unwrap_or_default().named(kind)),
            None => error,
        }
    }

    pub fn finish(mut self, end: End) -> (StreamState, Extent) {
        let extent = if self.format.is_stream() {
            self.framer.last(|frame| read_frame(self.dialect, &frame, &mut self.state, &mut self.template));
            self.template.forget(&mut self.state);
            self.state.error = self.stream_error().map(Box::new);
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
            self.state.find_error_in(text);
            self.state.terminal = true;
            self.state.counts_are_closing = true;
            self.state.has_bad_encoding |= !text.is_ascii() && str::from_utf8(text).is_err();
            return Extent::WholeBody;
        }
        self.state = StreamState::default();
        match Json::parse(text) {
            // Gemini wraps its errors in an array.
            Ok(other) if other.elements().any(|first| first.get("error").is_truthy()) => {
                self.state.failed = true;
                self.state.find_error_in(text);
            }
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
    let is_error = matches!(frame.kind, Kind::Error | Kind::Rejection);
    state.failed |= is_error;
    state.blames_request |= frame.kind == Kind::Rejection;
    state.terminal |= frame.kind == Kind::End;
    state.is_abridged = frame.is_abridged;
    let data = frame.data.trim_ascii();
    if data.is_empty() || frame.kind == Kind::Ping {
        return false;
    }
    if is_error && state.error.is_none() {
        state.error = Some(Box::new(ReportedError::of_error_event(data)));
    }
    if let Some((choice, part, text)) = template.read(data) {
        state.output(choice, part, text);
        return false;
    }
    template.forget(state);
    if data.starts_with(b"[DONE]") {
        state.terminal = true;
        return false;
    }
    let Some(event) = Json::parse(data).ok().filter(|event| event.is_object()) else {
        state.has_loss |= !is_error;
        return false;
    };
    state.has_bad_encoding |= str::from_utf8(data).is_err();
    let event = (dialect.read_event)(event, state);
    state.find_error_in(data);
    state.blames_request |=
        state.failed && BAD_REQUEST.iter().any(|name| memmem::find(data, name.as_bytes()).is_some());
    match event {
        Event::Text(text_event) if !text_event.text.text().is_empty() => template.learn(data, text_event, None),
        Event::CountedText(text_event, counts) if !text_event.text.text().is_empty() => {
            template.learn(data, text_event, Some(counts))
        }
        Event::UsageOnly => return frame.kind == Kind::Message,
        _ => {}
    }
    false
}
