//! Which headers cross the proxy.

use http::{HeaderMap, HeaderName, HeaderValue, header};

use super::{access, identity};

pub const REQUEST_ID: HeaderName = HeaderName::from_static("x-streamgauge-request-id");
pub const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
pub const ACCEL_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
pub const X_API_KEY: HeaderName = HeaderName::from_static("x-api-key");

/// Where clients put keys.
pub static KEY_HEADERS: [HeaderName; 4] =
    [header::AUTHORIZATION, X_API_KEY, HeaderName::from_static("api-key"), HeaderName::from_static("x-goog-api-key")];

/// Where backends put their id for a request.
pub static BACKEND_ID_HEADERS: [HeaderName; 4] = [
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("apim-request-id"),
    HeaderName::from_static("x-amzn-requestid"),
];

/// A key, or something that belongs to the account of one.
pub fn is_credential(name: &HeaderName) -> bool {
    KEY_HEADERS.contains(name)
        || matches!(name.as_str(), "cookie" | "openai-organization" | "openai-project" | "ocp-apim-subscription-key")
}

pub fn is_checksum(name: &HeaderName) -> bool {
    matches!(name.as_str(), "content-digest" | "repr-digest" | "digest" | "content-md5")
}

pub fn is_credential_parameter(parameter: &str) -> bool {
    matches!(parameter.split('=').next(), Some("key" | "api-key" | "api_key"))
}

/// Leaves what may go on to a backend.
pub fn strip_request(headers: &mut HeaderMap) {
    static OURS: [HeaderName; 7] = [
        header::HOST,
        header::EXPECT,
        header::CONTENT_LENGTH,
        identity::TASK_ID,
        identity::TASK_TYPE,
        identity::TASK_LABELS,
        access::TENANT_KEY,
    ];
    remove_where(headers, |name| OURS.contains(name));
    // HTTP/2 splits the cookie header, and HTTP/1.1 allows only one.
    if headers.get_all(header::COOKIE).iter().count() > 1 {
        let crumbs: Vec<_> = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
        if let Ok(joined) = HeaderValue::try_from(crumbs.join(&b"; "[..])) {
            headers.insert(header::COOKIE, joined);
        }
    }
}

/// Leaves what may go on to a client.
pub fn strip_response(headers: &mut HeaderMap) {
    // A length beside chunked framing is not the body's, and another address of the backend is of no use from here.
    let is_chunked = headers.contains_key(header::TRANSFER_ENCODING);
    remove_where(headers, |name| name == header::ALT_SVC || (is_chunked && name == header::CONTENT_LENGTH));
}

/// Removes hop-by-hop headers too.
fn remove_where(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    let listed = headers.get_all(header::CONNECTION);
    let is_listed = |name: &str| {
        let mut names = listed.iter().flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        names.any(|listed| listed.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
    };
    let is_hop_by_hop = |name: &str| {
        matches!(
            name,
            "connection" | "keep-alive" | "te" | "trailer" | "transfer-encoding" | "upgrade" | "http2-settings"
        ) || name.starts_with("proxy-")
            || is_listed(name)
    };
    let unwanted: smallvec::SmallVec<[HeaderName; 6]> =
        headers.keys().filter(|name| is_unwanted(name) || is_hop_by_hop(name.as_str())).cloned().collect();
    for name in unwanted {
        headers.remove(name);
    }
}
