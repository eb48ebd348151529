//! The head of a response, and what it says about where the body ends.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, Version, header, response::Parts};

use super::body::Decoder;

const MAX_HEAD: usize = 256 << 10;
const MAX_FIELDS: usize = 200;
/// For those that the proxy adds.
const SPARE_FIELDS: usize = 4;
const NOT_HTTP: &str = "its answer is not valid HTTP/1.1";

pub struct Head {
    pub parts: Parts,
    pub body: Decoder,
    pub keeps_alive: bool,
}

/// Takes the final head off the start of `unread`, once it is whole. Interim ones are dropped.
pub fn take(unread: &mut Vec<u8>, wants_head_only: bool) -> Result<Option<Head>, &'static str> {
    loop {
        let mut fields = [const { MaybeUninit::uninit() }; MAX_FIELDS];
        let mut parsed = httparse::Response::new(&mut []);
        // RFC 9112, section 5.1, tells a proxy to remove a space before a colon, and not to refuse the response.
        let outcome = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut parsed, unread, &mut fields);
        let httparse::Status::Complete(length) = outcome.map_err(|_| NOT_HTTP)? else {
            return if unread.len() > MAX_HEAD { Err("the head of its answer is over 256 KiB") } else { Ok(None) };
        };
        let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
        let status = status.filter(|status| *status != StatusCode::SWITCHING_PROTOCOLS).ok_or(NOT_HTTP)?;
        let is_http_1_1 = parsed.version == Some(1);
        let mut headers = header_map(parsed.headers, &unread[..length])?;
        unread.drain(..length);
        if status.is_informational() {
            continue;
        }
        let has_no_body = wants_head_only || matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let body = if has_no_body { Decoder::of_length(0) } else { decoder(&mut headers)? };
        let keeps_alive = is_http_1_1 && !will_close(&headers);
        let (mut parts, ()) = Response::new(()).into_parts();
        parts.status = status;
        parts.version = if is_http_1_1 { Version::HTTP_11 } else { Version::HTTP_10 };
        parts.headers = headers;
        return Ok(Some(Head { parts, body, keeps_alive }));
    }
}

/// All values share one copy of `head`, which the fields are slices of.
fn header_map(fields: &[httparse::Header<'_>], head: &[u8]) -> Result<HeaderMap, &'static str> {
    let copy = Bytes::copy_from_slice(head);
    let mut headers = HeaderMap::with_capacity(fields.len() + SPARE_FIELDS);
    for field in fields {
        let start = field.value.first().and_then(|first| head.element_offset(first)).unwrap_or(0);
        let value = HeaderValue::from_maybe_shared(copy.slice(start..start + field.value.len()));
        headers.append(HeaderName::try_from(field.name).map_err(|_| NOT_HTTP)?, value.map_err(|_| NOT_HTTP)?);
    }
    Ok(headers)
}

fn decoder(headers: &mut HeaderMap) -> Result<Decoder, &'static str> {
    if headers.contains_key(header::TRANSFER_ENCODING) {
        let mut codings =
            members(headers, header::TRANSFER_ENCODING).filter(|coding| !coding.eq_ignore_ascii_case(b"identity"));
        return match (codings.next(), codings.next()) {
            (None, _) => Ok(Decoder::until_close()),
            (Some(coding), None) if coding.eq_ignore_ascii_case(b"chunked") => Ok(Decoder::chunked()),
            // The header does not cross the proxy, so the client could not undo the coding.
            _ => Err("its answer has a transfer-encoding other than chunked"),
        };
    }
    let lengths = || members(headers, header::CONTENT_LENGTH);
    let Some(first) = lengths().next() else { return Ok(Decoder::until_close()) };
    let is_sound = first.iter().all(u8::is_ascii_digit) && lengths().all(|other| other == first);
    let length = str::from_utf8(first).ok().filter(|_| is_sound).and_then(|digits| digits.parse::<u64>().ok());
    let length = length.ok_or("its answer has an invalid content-length")?;
    if lengths().count() > 1 {
        headers.insert(header::CONTENT_LENGTH, length.into());
    }
    Ok(Decoder::of_length(length))
}

fn will_close(headers: &HeaderMap) -> bool {
    // It closes after every stream, though it says `keep-alive`, and the next request would race that.
    let is_llama_cpp_stream = headers.get(header::SERVER).is_some_and(|server| server == "llama.cpp")
        && headers.contains_key(header::TRANSFER_ENCODING);
    is_llama_cpp_stream || members(headers, header::CONNECTION).any(|option| option.eq_ignore_ascii_case(b"close"))
}

fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    headers
        .get_all(name)
        .into_iter()
        .flat_map(|list| list.as_bytes().split(|byte| *byte == b','))
        .map(<[u8]>::trim_ascii)
}
