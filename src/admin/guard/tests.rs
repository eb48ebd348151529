use super::*;

/// The code of the refusal, if there is one.
fn refusal(token: Option<&str>, headers: &[(&'static str, &str)]) -> Option<&'static str> {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.append(*name, value.parse().unwrap());
    }
    check(&map, token.map(|token| Secret(token.into())).as_ref()).err().map(|failure| failure.code)
}

#[test]
fn without_a_token_only_localhost_and_addresses_are_answered() {
    for host in ["localhost", "LOCALHOST:7401", "127.0.0.1:7401", "[::1]:7401"] {
        assert_eq!(refusal(None, &[("host", host)]), None, "{host}");
    }
    for host in ["site.example", "localhost.site.example:7401", "127.0.0.1.site.example", "", "a b"] {
        assert_eq!(refusal(None, &[("host", host)]), Some("host_not_allowed"), "{host}");
    }
}

#[test]
fn the_token_is_taken_as_a_bearer_or_as_any_users_password() {
    let basic = |pair: &str| format!("Basic {}", BASE64_STANDARD.encode(pair));
    let answer = |value: &str| refusal(Some("to:ken"), &[("host", "admin.example"), ("authorization", value)]);
    for right in ["Bearer to:ken", "bearer  to:ken", &basic("anyone:to:ken"), &basic(":to:ken")] {
        assert_eq!(answer(right), None, "{right}");
    }
    for wrong in ["", "to:ken", "Bearer ", "Bearer to:ke", "Bearer to:kens", "Basic !", &basic("to:ken"), &basic("x")] {
        assert_eq!(answer(wrong), Some("unauthorized"), "{wrong}");
    }
    assert_eq!(refusal(Some("to:ken"), &[("host", "localhost")]), Some("unauthorized"));
}

#[test]
fn another_site_may_link_but_not_load() {
    let from = |site, destination| refusal(None, &[("sec-fetch-site", site), ("sec-fetch-dest", destination)]);
    assert_eq!(from("cross-site", "document"), None);
    assert_eq!(from("same-origin", "empty"), None);
    for destination in ["empty", "script", "image", "iframe"] {
        assert_eq!(from("cross-site", destination), Some("cross_site"));
        assert_eq!(from("same-site", destination), Some("cross_site"));
    }
}
