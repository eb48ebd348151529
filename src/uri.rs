//! The parts of an `http` or `https` URL.

use http::Uri;

pub fn is_https(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// The host, without the brackets of an IPv6 address.
pub fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// The URL's port, or the default port of its scheme.
pub fn port(url: &Uri) -> u16 {
    let default_port = if is_https(url) { 443 } else { 80 };
    url.port_u16().unwrap_or(default_port)
}

/// The `name=value` parts of the query, as they were written.
pub fn parameters(url: &Uri) -> impl Iterator<Item = &str> {
    url.query().into_iter().flat_map(|query| query.split('&'))
}

pub fn with_query<'a>(mut path: String, parameters: impl Iterator<Item = &'a str>) -> String {
    for (index, parameter) in parameters.enumerate() {
        path.push(if index == 0 { '?' } else { '&' });
        path.push_str(parameter);
    }
    path
}
