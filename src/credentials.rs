//! Which headers and query parameters carry secrets. The proxy and the configuration's checks both ask here.

use http::{HeaderName, header};

const X_API_KEY: HeaderName = HeaderName::from_static("x-api-key");
/// Carries a tenant's key where the usual headers carry the client's own key for the provider.
pub const TENANT_KEY: HeaderName = HeaderName::from_static("x-streamgauge-key");

/// The headers in which clients put an API key.
pub static KEY_HEADERS: [HeaderName; 4] =
    [header::AUTHORIZATION, X_API_KEY, HeaderName::from_static("api-key"), HeaderName::from_static("x-goog-api-key")];

/// True if the header's value must never be stored or logged.
pub fn is_secret(name: &HeaderName) -> bool {
    KEY_HEADERS.contains(name)
        || name == TENANT_KEY
        || matches!(
            name.as_str(),
            "cookie" | "proxy-authorization" | "ocp-apim-subscription-key" | "x-amz-security-token"
        )
}

/// True for a secret, and for what names the account of one. These go only to the backend that they are meant for.
pub fn is_credential(name: &HeaderName) -> bool {
    is_secret(name) || matches!(name.as_str(), "openai-organization" | "openai-project")
}

/// Like `is_credential`, for a query's `name=value`.
pub fn is_credential_parameter(parameter: &str) -> bool {
    let name = parameter.split('=').next().unwrap_or_default();
    ["key", "api-key", "api_key", "x-amz-security-token"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// The id of the access key, if this `Authorization` is one of AWS's SigV4 signatures.
pub fn signing_key_id(authorization: &[u8]) -> Option<&[u8]> {
    const CREDENTIAL: &[u8] = b"Credential=";
    let rest = authorization.strip_prefix(b"AWS4-")?;
    let start = memchr::memmem::find(rest, CREDENTIAL)? + CREDENTIAL.len();
    rest[start..].split(|&byte| byte == b'/').next()
}
