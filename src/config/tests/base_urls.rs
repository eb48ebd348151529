//! The backends that `streamgauge run` adopts, and the variables that it sets. Nothing here connects to them.

use super::*;

fn for_run(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    resolve(text, Sources { adopts_base_urls: true, ..Sources::default() }, Purpose::Serving, variables)
}

fn backends(text: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let describe = |backend: &Backend| format!("{} {}", backend.apis.as_ref().unwrap()[0], backend.url);
    for_run(text, variables).unwrap().backends.iter().map(|backend| describe(backend)).collect()
}

#[test]
fn with_no_backend_each_family_goes_where_its_clients_would() {
    let defaults = ["openai https://api.openai.com/v1", "anthropic https://api.anthropic.com/v1"];
    assert_eq!(backends("", &[("OPENAI_BASE_URL", " ")]), defaults);
    for anthropic in ["http://gateway/claude/", "http://gateway/claude/v1"] {
        let variables = [("OPENAI_API_BASE", "http://gateway/gpt"), ("ANTHROPIC_BASE_URL", anthropic)];
        assert_eq!(backends("", &variables), ["openai http://gateway/gpt", "anthropic http://gateway/claude/v1"]);
    }
    let azure = [("AZURE_OPENAI_ENDPOINT", "https://a.openai.azure.com/"), ("OLLAMA_HOST", "0.0.0.0")];
    assert_eq!(backends("", &azure)[2..], ["azure https://a.openai.azure.com/openai/v1"]);
    assert!(for_run("", &[("OPENAI_BASE_URL", "gateway")]).unwrap_err().starts_with("OPENAI_BASE_URL: bad URL"));
}

#[test]
fn a_files_routes_lead_to_adopted_backends_and_its_own_backends_replace_them() {
    let config = for_run("[[routes]]\nmodel = '*'", &[]).unwrap();
    assert_eq!(config.routes[0].backends, ["api.openai.com", "api.anthropic.com"]);
    assert_eq!(for_run(BACKEND, &[("OPENAI_BASE_URL", "bad")]).unwrap().backends.len(), 1);
}

#[test]
fn clients_are_sent_only_to_a_backend_that_may_speak_their_api() {
    let names =
        ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT", "GOOGLE_GEMINI_BASE_URL", "OLLAMA_HOST"];
    for (keys, expected) in [
        ("url = 'http://engine'", "OPENAI ANTHROPIC GOOGLE OLLAMA"),
        ("url = 'http://engine'\napis = ['azure']", "AZURE"),
        ("url = 'https://openrouter.ai/api/v1'", "OPENAI ANTHROPIC"),
        ("url = 'https://api.openai.com/v1'", "OPENAI"),
        ("url = 'https://api.anthropic.com'", "ANTHROPIC"),
        ("url = 'https://api.anthropic.com'\napis = ['openai']", "OPENAI"),
        ("url = 'https://generativelanguage.googleapis.com/v1beta'", "OPENAI GOOGLE"),
        ("url = 'https://a.openai.azure.com/openai/v1'", "OPENAI AZURE"),
    ] {
        let variables =
            for_run(&format!("[backends.a]\n{keys}"), &[]).unwrap().base_url_variables("http://p", |_| false);
        let set = names.into_iter().filter(|name| variables.iter().any(|(set, _)| set == name));
        assert_eq!(set.map(|name| name.split('_').next().unwrap()).collect::<Vec<_>>().join(" "), expected, "{keys}");
    }
}
