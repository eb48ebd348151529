//! Just enough HTTP/1.1 for both ends of a test. It is not hyper, so that tests see what is really on the wire.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, Read},
};

/// Names are in lower case. The values of a repeated header are joined by ", ".
pub type Headers = BTreeMap<String, String>;

/// The words of the first line, and the headers.
pub fn read_head(reader: &mut impl BufRead) -> io::Result<(Vec<String>, Headers)> {
    let first = read_line(reader)?.split(' ').map(str::to_owned).collect();
    let mut headers = Headers::new();
    while let Some((name, value)) = read_line(reader)?.split_once(':') {
        let joined = headers.entry(name.to_ascii_lowercase()).and_modify(|joined| *joined += ", ").or_default();
        *joined += value.trim();
    }
    Ok((first, headers))
}

pub fn write_head(first: &str, headers: &[(String, String)]) -> Vec<u8> {
    let lines: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    format!("{first}\r\n{lines}\r\n").into_bytes()
}

/// Replaces the header of that name, if there is one.
pub fn set_header(headers: &mut Vec<(String, String)>, name: &str, value: impl ToString) {
    headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
    headers.push((name.to_owned(), value.to_string()));
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    let line = line.strip_suffix(b"\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(line).into_owned())
}

/// What is left of a body.
#[derive(Clone, Copy, Debug)]
pub enum Framing {
    Length(usize),
    /// With what is left of the current chunk, if one has begun.
    Chunked(Option<usize>),
    UntilClose,
}

impl Framing {
    pub fn of(headers: &Headers) -> Option<Self> {
        if headers.get("transfer-encoding").is_some_and(|codings| codings.contains("chunked")) {
            return Some(Self::Chunked(None));
        }
        headers.get("content-length").map(|length| Self::Length(length.parse().unwrap()))
    }

    /// Adds the next bytes of the body. False at its proper end.
    pub fn read(&mut self, reader: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<bool> {
        if let Self::Chunked(left @ (None | Some(0))) = self {
            if left.is_some() {
                read_line(reader)?;
            }
            *left = Some(usize::from_str_radix(&read_line(reader)?, 16).map_err(io::Error::other)?);
            if *left == Some(0) {
                while !read_line(reader)?.is_empty() {}
                *self = Self::Length(0);
            }
        }
        let mut unlimited = usize::MAX;
        let left = match self {
            Self::Length(0) => return Ok(false),
            Self::Length(left) | Self::Chunked(Some(left)) => left,
            _ => &mut unlimited,
        };
        let length = reader.fill_buf()?.len().min(*left);
        *left -= reader.take(length as u64).read_to_end(body)?;
        match self {
            Self::UntilClose => Ok(length > 0),
            _ if length == 0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(true),
        }
    }
}
