//! Collects the keys that a backend could quote in an error's message, so that they can be removed from it.

use http::{HeaderMap, HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use crate::{
    config::Backend,
    credentials::{is_credential, is_credential_parameter},
    uri,
};

/// A configured value that is shorter, such as `1` or `true`, is no key, and removing it would garble the message.
const SHORTEST_SETTING: usize = 8;

/// The keys that a client sent.
pub fn of_request(headers: &HeaderMap, target: &Uri) -> Vec<String> {
    let in_headers = headers.iter().filter(|(name, _)| is_credential(name)).map(|(_, value)| key_in(value));
    in_headers.chain(in_query(target)).collect()
}

/// The keys that the proxy adds. Any configured header may be one.
pub fn of_backend(backend: &Backend) -> impl Iterator<Item = String> {
    let key = backend.api_key.iter().map(|key| key.0.clone());
    let headers = backend.headers.iter().filter(|(name, value)| is_credential(name) || value.len() >= SHORTEST_SETTING);
    key.chain(headers.map(|(_, value)| key_in(value))).chain(in_query(&backend.url))
}

/// Leaves out a scheme such as `Bearer`.
fn key_in(value: &HeaderValue) -> String {
    let value = String::from_utf8_lossy(value.as_bytes());
    value.split_once(' ').map_or(&*value, |(_, key)| key).trim().to_owned()
}

fn in_query(target: &Uri) -> impl Iterator<Item = String> {
    let parameters = uri::parameters(target).filter(|parameter| is_credential_parameter(parameter));
    let keys = parameters.filter_map(|parameter| Some(parameter.split_once('=')?.1));
    keys.flat_map(|key| [key.to_owned(), percent_decode_str(key).decode_utf8_lossy().into_owned()])
}
