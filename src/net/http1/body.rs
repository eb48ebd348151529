//! Takes the framing off a body, wherever its reads happen to be cut. It keeps no bytes.

const MALFORMED: State = State::Broken("its chunked body is malformed");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// With the bytes that are left.
    Length(u64),
    UntilClose,
    /// The size of a chunk so far, if it has had a digit.
    Size(Option<u64>),
    /// Extensions and the line's end.
    AfterSize(u64),
    Chunk(u64),
    AfterChunk,
    Trailers {
        is_line_empty: bool,
    },
    Ended,
    /// Something followed the body, or the connection has closed.
    Spent,
    Broken(&'static str),
}

#[derive(Debug)]
pub struct Decoder {
    state: State,
    latest_chunks: u32,
}

impl Decoder {
    pub fn of_length(length: u64) -> Self {
        Self { state: if length == 0 { State::Ended } else { State::Length(length) }, latest_chunks: 0 }
    }

    pub fn chunked() -> Self {
        Self { state: State::Size(None), latest_chunks: 0 }
    }

    pub fn until_close() -> Self {
        Self { state: State::UntilClose, latest_chunks: 0 }
    }

    /// The body's bytes in one read. An empty read is the end of the connection.
    pub fn decode(&mut self, mut read: &[u8]) -> Vec<u8> {
        if read.is_empty() {
            self.state = match self.state {
                State::UntilClose | State::Ended | State::Spent => State::Spent,
                _ => State::Broken("the connection was closed before the body's end"),
            };
        }
        let mut data = Vec::with_capacity(read.len());
        self.latest_chunks = 0;
        while let Some((&byte, rest)) = read.split_first() {
            let (left, then): (u64, fn(u64) -> State) = match self.state {
                State::Length(left) => (left, |left| if left == 0 { State::Ended } else { State::Length(left) }),
                State::Chunk(left) => (left, |left| if left == 0 { State::AfterChunk } else { State::Chunk(left) }),
                State::UntilClose => (u64::MAX, |_| State::UntilClose),
                State::Spent | State::Broken(_) => break,
                framing => {
                    self.state = after_byte(framing, byte);
                    read = rest;
                    continue;
                }
            };
            let (taken, rest) = read.split_at(read.len().min(left.try_into().unwrap_or(usize::MAX)));
            data.extend_from_slice(taken);
            self.state = then(left - taken.len() as u64);
            read = rest;
            self.latest_chunks += 1;
        }
        data
    }

    /// `None` while more is to come.
    pub fn end(&self) -> Option<Result<(), &'static str>> {
        match self.state {
            State::Ended | State::Spent => Some(Ok(())),
            State::Broken(cause) => Some(Err(cause)),
            _ => None,
        }
    }

    pub fn has_ended_exactly(&self) -> bool {
        self.state == State::Ended
    }

    /// How many chunks the latest read had a part of.
    pub fn latest_chunks(&self) -> u32 {
        self.latest_chunks
    }
}

fn after_byte(state: State, byte: u8) -> State {
    match (state, byte) {
        (State::Size(Some(0)) | State::AfterSize(0), b'\n') => State::Trailers { is_line_empty: true },
        (State::Size(Some(size)) | State::AfterSize(size), b'\n') => State::Chunk(size),
        (State::Size(Some(size)), b'\r' | b';' | b' ' | b'\t') | (State::AfterSize(size), _) => State::AfterSize(size),
        (State::Size(size), _) => {
            let grown = char::from(byte).to_digit(16).zip(size.unwrap_or(0).checked_mul(16));
            grown.map_or(MALFORMED, |(digit, shifted)| State::Size(Some(shifted + u64::from(digit))))
        }
        (State::AfterChunk | State::Trailers { .. }, b'\r') => state,
        (State::AfterChunk, b'\n') => State::Size(None),
        (State::Trailers { is_line_empty: true }, b'\n') => State::Ended,
        (State::Trailers { .. }, _) => State::Trailers { is_line_empty: byte == b'\n' },
        (State::Ended, _) => State::Spent,
        _ => MALFORMED,
    }
}
