//! Parsers for URLs and CORS origins. No error message here repeats a user name, password or query.

use http::Uri;

use super::problems::quoted;

const ENDPOINTS: [&str; 5] = ["/chat/completions", "/completions", "/responses", "/embeddings", "/messages"];

/// Parses a base URL like the one that an OpenAI SDK takes. A URL without a path gets `/v1`.
pub fn parse_backend_url(text: &str) -> Result<Uri, String> {
    let url = parse_http_url(text)?;
    let path = url.path().trim_end_matches('/');
    if let Some(endpoint) = ENDPOINTS.iter().find(|endpoint| path.ends_with(*endpoint)) {
        return Err(format!("give the base URL, without `{endpoint}` at its end"));
    }
    if path.split('/').any(|segment| segment == "." || segment == "..") {
        return Err("the URL's path must not hold `.` or `..`".into());
    }
    let path = if path.is_empty() { "/v1" } else { path };
    let path_and_query = match url.query() {
        None | Some("") => path.to_owned(),
        Some(query) => format!("{path}?{query}"),
    };
    let mut parts = url.clone().into_parts();
    parts.path_and_query = path_and_query.parse().ok();
    Uri::from_parts(parts).map_err(|error| error.to_string())
}

pub fn parse_http_url(text: &str) -> Result<Uri, String> {
    let text = text.trim();
    let bad = |why: &str| format!("bad URL {}: {why}", quoted(text));
    let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
    let scheme = scheme.to_ascii_lowercase();
    if scheme != "http" && scheme != "https" {
        return Err(bad("it must begin with http:// or https://, as in http://127.0.0.1:8000/v1"));
    }
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    if authority.contains('@') {
        return Err(bad("it must not hold a user name or password; use `api_key_env` or `headers_env`"));
    }
    if rest.contains('#') {
        return Err(bad("it must not hold a `#`"));
    }
    let url: Uri = format!("{scheme}://{rest}").parse().map_err(|error| bad(&format!("{error}")))?;
    let host = url.host().filter(|host| !host.is_empty()).ok_or_else(|| bad("it has no host"))?;
    let has_port = host.len() < authority.len();
    if has_port && url.port_u16().is_none_or(|port| port == 0) {
        return Err(bad("its port must be a number from 1 to 65535"));
    }
    Ok(url)
}

/// Parses `*` or an origin, and normalises the origin to the form that browsers send.
pub fn parse_origin(text: &str) -> Result<String, String> {
    if text == "*" {
        return Ok(text.into());
    }
    let origin = text.trim_end_matches('/').to_ascii_lowercase();
    let is_origin = |(scheme, host): (&str, &str)| {
        !scheme.is_empty() && !host.contains(['*', '@']) && host.parse::<http::uri::Authority>().is_ok()
    };
    if !origin.split_once("://").is_some_and(is_origin) {
        return Err(format!(
            "{} is not an origin; write \"https://app.example.com\", with no path, or \"*\"",
            quoted(text)
        ));
    }
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    Ok(origin.strip_suffix(default_port).unwrap_or(&origin).to_owned())
}
