//! Inflates a copy of a compressed request body, so that it can be routed and measured. The original is what is sent on.

use std::io::{self, Read};

use bytes::Bytes;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::{HeaderMap, StatusCode, header};

use super::buffer::{Allowance, BodyBuffer};
use crate::proxy::local::refusal::Refusal;

const READ_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coding {
    Gzip,
    Deflate,
    Zstd,
    /// Another coding, or several on top of each other.
    Unsupported,
}

#[derive(Debug)]
pub enum InflateError {
    /// The inflated body is past a limit, so the request is refused.
    Limit(Refusal),
    /// The request is refused only if routing needs its model.
    Unreadable(Refusal),
}

impl Coding {
    /// `None` for a body that is not compressed.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        let lists = headers.get_all(header::CONTENT_ENCODING).iter();
        let names = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii);
        let mut names = names.filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
        let coding = match &names.next()?.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Self::Gzip,
            b"deflate" => Self::Deflate,
            b"zstd" => Self::Zstd,
            _ => Self::Unsupported,
        };
        Some(if names.next().is_some() { Self::Unsupported } else { coding })
    }
}

/// Stops as soon as the output passes a limit, however much more the input would give.
pub fn inflate(coding: Coding, body: &[u8], allowance: Allowance) -> Result<Bytes, InflateError> {
    let mut decoder: Box<dyn Read> = match coding {
        Coding::Gzip => Box::new(MultiGzDecoder::new(body)),
        Coding::Deflate if has_zlib_header(body) => Box::new(ZlibDecoder::new(body)),
        Coding::Deflate => Box::new(DeflateDecoder::new(body)),
        Coding::Zstd => Box::new(zstd::Decoder::with_buffer(body).map_err(corrupt)?),
        Coding::Unsupported => return Err(unsupported()),
    };
    let mut inflated = BodyBuffer::new(allowance, None);
    let mut piece = vec![0; READ_SIZE];
    loop {
        let length = decoder.read(&mut piece).map_err(corrupt)?;
        if length == 0 {
            return Ok(inflated.freeze());
        }
        if let Err(mut refusal) = inflated.append(&piece[..length]) {
            refusal.message.push_str(", once inflated");
            return Err(InflateError::Limit(refusal));
        }
    }
}

/// `deflate` means zlib's format, but RFC 9110, 8.4.1.2 notes that some clients leave out its wrapper.
fn has_zlib_header(body: &[u8]) -> bool {
    matches!(*body, [method, flags, ..] if method & 0x0f == 8 && u16::from_be_bytes([method, flags]).is_multiple_of(31))
}

pub fn corrupt(error: io::Error) -> InflateError {
    let message = format!("the body is corrupt for its content-encoding ({error}), so its model cannot be read");
    InflateError::Unreadable(Refusal::bad_request(message))
}

fn unsupported() -> InflateError {
    let message = "the body's content-encoding is not one of gzip, deflate and zstd, so its model cannot be read";
    InflateError::Unreadable(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_content_encoding", message))
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, atomic::Ordering::Relaxed};

    use flate2::{
        Compression,
        read::{DeflateEncoder, GzEncoder, ZlibEncoder},
    };

    use super::*;

    fn compressed(plain: &[u8]) -> [(Coding, Vec<u8>); 4] {
        let whole = |mut encoder: Box<dyn Read + '_>| {
            let mut bytes = Vec::new();
            encoder.read_to_end(&mut bytes).unwrap();
            bytes
        };
        [
            (Coding::Gzip, whole(Box::new(GzEncoder::new(plain, Compression::fast())))),
            (Coding::Deflate, whole(Box::new(ZlibEncoder::new(plain, Compression::fast())))),
            (Coding::Deflate, whole(Box::new(DeflateEncoder::new(plain, Compression::fast())))),
            (Coding::Zstd, zstd::encode_all(plain, 1).unwrap()),
        ]
    }

    #[test]
    fn every_coding_is_read_up_to_the_limit_and_a_cut_body_is_unreadable() {
        let plain = "When is low tide? ".repeat(9000);
        for (coding, body) in compressed(plain.as_bytes()) {
            let allowance = Allowance::new(plain.len(), 1 << 30, Arc::default());
            assert_eq!(inflate(coding, &body, allowance.clone()).unwrap(), plain, "{coding:?}");
            let too_large = inflate(coding, &body, Allowance { max_body: plain.len() - 1, ..allowance.clone() });
            assert!(matches!(too_large, Err(InflateError::Limit(refusal)) if refusal.status == 413), "{coding:?}");
            let cut = inflate(coding, &body[..body.len() / 2], allowance.clone());
            assert!(matches!(cut, Err(InflateError::Unreadable(refusal)) if refusal.status == 400), "{coding:?}");
            assert_eq!(allowance.buffered.load(Relaxed), 0);
        }
    }

    #[test]
    fn the_coding_is_read_in_any_case_and_beside_identity() {
        let coding =
            |value: &str| Coding::of(&[(header::CONTENT_ENCODING, value.parse().unwrap())].into_iter().collect());
        assert_eq!(["", "identity"].map(coding), [None; 2]);
        assert_eq!(["GZip", "x-gzip", "identity, gzip"].map(coding), [Some(Coding::Gzip); 3]);
        assert_eq!(["br", "gzip, zstd"].map(coding), [Some(Coding::Unsupported); 2]);
    }
}
