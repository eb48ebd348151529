//! Who may use the proxy: tenants by their keys, and pages by their origin.

use std::borrow::Cow;

use http::{HeaderMap, HeaderValue, Method, Response, StatusCode, header, request};
use percent_encoding::percent_decode_str;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;

use crate::{
    config::{Config, Tenant},
    credentials::{KEY_HEADERS, TENANT_KEY, is_credential_parameter},
    proxy::local::refusal::Refusal,
    uri,
};

const EXPOSED: &str = "x-streamgauge-request-id, x-task-id, retry-after, retry-after-ms, x-should-retry, x-request-id";

/// The tenant whose key the request bears. Every header and parameter that holds a tenant's key is removed, so that none
/// goes on.
pub fn authenticate(head: &mut request::Parts, tenants: &[Tenant]) -> Result<Option<String>, Refusal> {
    if tenants.is_empty() {
        return Ok(None);
    }
    let mut found = None;
    for name in [TENANT_KEY].iter().chain(&KEY_HEADERS) {
        if let Some(tenant) = head.headers.get_all(name).iter().find_map(|value| owner(value.as_bytes(), tenants)) {
            found.get_or_insert(tenant);
            head.headers.remove(name);
        }
    }
    // Gemini's clients may send their key as `?key=`.
    let owner_of_parameter = |parameter: &str| {
        let (_, key) = parameter.split_once('=').filter(|_| is_credential_parameter(parameter))?;
        owner(&Cow::from(percent_decode_str(key)), tenants)
    };
    let in_query = uri::parameters(&head.uri).find_map(owner_of_parameter);
    if let Some(tenant) = in_query {
        found.get_or_insert(tenant);
        let others = uri::parameters(&head.uri).filter(|parameter| owner_of_parameter(parameter).is_none());
        let without_key = uri::with_query(head.uri.path().to_owned(), others);
        head.uri = without_key.parse().map_err(|_| Refusal::bad_request("the path is malformed"))?;
    }
    let message = "a tenant's key is needed, as `Authorization: Bearer KEY`, in the API's own key header or in `x-streamgauge-key`";
    let tenant = found.ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, "invalid_api_key", message))?;
    Ok(Some(tenant.name.clone()))
}

/// Compares hashes, and with every tenant, so that the time taken tells nothing about any key.
fn owner<'a>(value: &[u8], tenants: &'a [Tenant]) -> Option<&'a Tenant> {
    let key = match value.split_at_checked(7) {
        Some((scheme, key)) if scheme.eq_ignore_ascii_case(b"bearer ") => key,
        _ => value,
    };
    let hash = digest(&SHA256, key.trim_ascii());
    let owns = |tenant: &Tenant| tenant.key_sha256.is_some_and(|known| known[..].ct_eq(hash.as_ref()).into());
    tenants.iter().fold(None, |found, tenant| if owns(tenant) { Some(tenant) } else { found })
}

/// The origin to name in the response, if the request is a page's and `cors_origins` lists it.
///
/// A browser sends a simple POST without asking first, so an unlisted page is refused wherever that alone could do
/// harm: where it would spend the proxy's keys or write to the ledger. Elsewhere the backend's own policy holds.
pub fn admit_origin(headers: &HeaderMap, config: &Config, is_guarded: bool) -> Result<Option<HeaderValue>, Refusal> {
    let Some(origin) = headers.get(header::ORIGIN) else { return Ok(None) };
    let is_listed = |listed: &String| listed == "*" || listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes());
    if config.cors_origins.iter().any(is_listed) {
        return Ok(HeaderValue::from_bytes(origin.as_bytes()).ok());
    }
    if is_guarded || !config.cors_origins.is_empty() {
        return Err(Refusal::new(StatusCode::FORBIDDEN, "origin_not_allowed", "this origin is not in cors_origins"));
    }
    Ok(None)
}

/// The answer to a listed origin's preflight request, if this is one.
pub fn preflight(request: &request::Parts) -> Option<Response<bytes::Bytes>> {
    if request.method != Method::OPTIONS {
        return None;
    }
    let method = request.headers.get(header::ACCESS_CONTROL_REQUEST_METHOD)?;
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_METHODS, method.clone());
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    for names in request.headers.get_all(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.append(header::ACCESS_CONTROL_ALLOW_HEADERS, names.clone());
    }
    Some(response)
}

pub fn allow_origin(response: &mut HeaderMap, origin: HeaderValue) {
    response.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    response.remove(header::ACCESS_CONTROL_ALLOW_CREDENTIALS);
    response.append(header::ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED));
    response.append(header::VARY, HeaderValue::from_static("origin"));
}
