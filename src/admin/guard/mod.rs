//! Access control for the admin listener: the token, and defences against cross-site requests and DNS rebinding.

#[cfg(test)]
mod tests;

use std::{net::IpAddr, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{
        HeaderMap, HeaderName, HeaderValue, StatusCode,
        header::{AUTHORIZATION, HOST},
        uri::Authority,
    },
    middleware::Next,
    response::Response,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use tower_http::set_header::response::SetMultipleResponseHeadersLayer;

use super::{AdminState, error::AdminError};
use crate::config::Secret;

const SECURITY_HEADERS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

/// Middleware that rejects a request unless `check` allows it.
pub async fn authorize(
    State(state): State<Arc<AdminState>>,
    request: Request,
    next: Next,
) -> Result<Response, AdminError> {
    check(request.headers(), state.config.load().admin_token.as_ref())?;
    Ok(next.run(request).await)
}

/// Adds `SECURITY_HEADERS` to every response, errors included.
pub fn security_headers() -> SetMultipleResponseHeadersLayer<Response> {
    let headers =
        SECURITY_HEADERS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)).into());
    SetMultipleResponseHeadersLayer::if_not_present(headers.into())
}

fn check(headers: &HeaderMap, token: Option<&Secret>) -> Result<(), AdminError> {
    if is_loaded_by_another_site(headers) {
        let message = "other sites' pages may link to the admin listener, but not load from it";
        return Err(AdminError::new(StatusCode::FORBIDDEN, "cross_site", message));
    }
    match token {
        Some(token) if !has_token(headers, token) => Err(AdminError::new(
            StatusCode::UNAUTHORIZED,
            "unauthorized",
            "send the admin token as `Authorization: Bearer TOKEN`, or in a browser as the password, with any user \
             name",
        )),
        None if !headers.get_all(HOST).iter().all(cannot_be_rebound) => Err(AdminError::new(
            StatusCode::FORBIDDEN,
            "host_not_allowed",
            "without a token, the admin listener answers only at localhost or an IP address; \
             set admin_token_env or admin_token_file to reach it by another name",
        )),
        _ => Ok(()),
    }
}

/// Reads the Fetch Metadata headers that browsers send. Another port of the same host counts as another site, and
/// following a link is allowed.
fn is_loaded_by_another_site(headers: &HeaderMap) -> bool {
    let is_foreign = headers.get("sec-fetch-site").is_some_and(|site| site != "same-origin" && site != "none");
    is_foreign && headers.get("sec-fetch-dest").is_none_or(|destination| destination != "document")
}

/// True for `localhost` and IP addresses. Any other name could be an attacker's, pointed at loopback after the
/// attacker's page has loaded (DNS rebinding).
fn cannot_be_rebound(host: &HeaderValue) -> bool {
    Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost") || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}

/// Compares hashes, because BLAKE3 hashes compare in constant time and hide the token's length.
fn has_token(headers: &HeaderMap, token: &Secret) -> bool {
    offered_token(headers).is_some_and(|offered| blake3::hash(&offered) == blake3::hash(token.0.as_bytes()))
}

fn offered_token(headers: &HeaderMap) -> Option<Vec<u8>> {
    let (scheme, value) = str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => {
            let mut user_and_password = BASE64_STANDARD.decode(value.trim()).ok()?;
            let colon = memchr::memchr(b':', &user_and_password)?;
            Some(user_and_password.split_off(colon + 1))
        }
        _ => None,
    }
}
