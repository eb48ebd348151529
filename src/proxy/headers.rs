//! Which headers cross the proxy.

use http::{HeaderMap, HeaderName, HeaderValue, Version, header};

use crate::credentials::TENANT_KEY;

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-streamgauge-request-id");
pub const TASK_ID: HeaderName = HeaderName::from_static("x-task-id");
pub const TASK_TYPE: HeaderName = HeaderName::from_static("x-task-type");
pub const TASK_LABELS: HeaderName = HeaderName::from_static("x-task-labels");
pub const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");
pub const TRACESTATE: HeaderName = HeaderName::from_static("tracestate");
pub const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");

/// Where backends put their id for a request.
pub static BACKEND_ID_HEADERS: [HeaderName; 4] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("apim-request-id"),
    HeaderName::from_static("x-amzn-requestid"),
];

pub fn is_checksum(name: &HeaderName) -> bool {
    matches!(name.as_str(), "content-digest" | "repr-digest" | "digest" | "content-md5" | "x-amz-content-sha256")
}

/// Turns the headers of a client's request into those that go on to a backend.
pub fn forward_request(headers: &mut HeaderMap, received_as: Version) {
    static OURS: [HeaderName; 7] =
        [header::HOST, header::EXPECT, header::CONTENT_LENGTH, TASK_ID, TASK_TYPE, TASK_LABELS, TENANT_KEY];
    remove_where(headers, |name| OURS.contains(name));
    add_via(headers, received_as);
    // HTTP/2 splits the cookie header, and HTTP/1.1 allows only one.
    if headers.get_all(header::COOKIE).iter().count() > 1 {
        let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::try_from(crumbs.join(&b"; "[..])) {
            headers.insert(header::COOKIE, joined);
        }
    }
}

/// Turns the headers of a backend's response into those that go on to the client.
pub fn forward_response(headers: &mut HeaderMap, received_as: Version) {
    // A length beside chunked framing is not the body's, and another address of the backend is of no use from here.
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    remove_where(headers, |name| name == header::ALT_SVC || (is_chunked && name == header::CONTENT_LENGTH));
    add_via(headers, received_as);
}

/// RFC 9110, 7.6.3 has each intermediary name itself and the protocol in which it received the message.
fn add_via(headers: &mut HeaderMap, received_as: Version) {
    let via = match received_as {
        Version::HTTP_10 => "1.0 streamgauge",
        Version::HTTP_2 => "2 streamgauge",
        _ => "1.1 streamgauge",
    };
    headers.append(header::VIA, HeaderValue::from_static(via));
}

pub fn has_connection_option(headers: &HeaderMap, option: &str) -> bool {
    let mut listed =
        headers.get_all(header::CONNECTION).iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
    listed.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(option.as_bytes()))
}

/// Removes the unwanted headers, and all that are hop-by-hop.
fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let has_options = headers.contains_key(header::CONNECTION);
    let is_hop_by_hop = |name: &str| {
        matches!(
            name,
            "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade" | "http2-settings"
        ) || name.starts_with("proxy-")
            || (has_options && has_connection_option(headers, name))
    };
    let unwanted: smallvec::SmallVec<[HeaderName; 6]> =
        headers.keys().filter(|name| is_unwanted(name) || is_hop_by_hop(name.as_str())).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}
