//! The values that good settings are read as.

use std::time::Duration;

use super::*;
use crate::{
    config::{url::parse_backend_url, values::parse_duration},
    record::{Elapsed, Family, Outcome},
};

fn with_flags(text: &str, backends: &[&str]) -> Config {
    let sources = Sources { backends: backends.iter().map(|url| url.to_string()).collect(), ..Sources::default() };
    resolve(text, sources, Purpose::Serving, &[]).unwrap()
}

#[test]
fn a_flag_beats_a_variable_which_beats_the_file() {
    let text = format!("listen = '127.0.0.1:1'\nadmin_listen = '127.0.0.1:2'\nledger = 'file.db'\n{BACKEND}");
    let variables = [
        ("STREAMGAUGE_LISTEN", "localhost:3"),
        ("STREAMGAUGE_ADMIN_LISTEN", ""),
        ("STREAMGAUGE_LEDGER", "variable.db"),
        ("STREAMGAUGE_BACKEND", "http://one, two=http://two"),
    ];
    let summary =
        |config: Config| (config.listen.port(), config.admin_listen.port(), config.ledger.0, config.backends.len());
    assert_eq!(summary(serving(&text, &[]).unwrap()), (1, 2, "etc/file.db".into(), 1));
    assert_eq!(summary(serving(&text, &variables).unwrap()), (3, 2, "variable.db".into(), 2));
    let flags = Sources {
        listen: Some("[::1]:4".into()),
        ledger: Some("flag.db".into()),
        backends: vec!["http://three".into()],
        ..Sources::default()
    };
    assert_eq!(summary(resolve(&text, flags, Purpose::Serving, &variables).unwrap()), (4, 2, "flag.db".into(), 1));
}

#[test]
fn backends_from_flags_get_distinct_names() {
    let config =
        with_flags("", &["http://gpu:8000", "http://gpu:8000/b/v1?a=b", "fast=http://gpu", "https://api.openai.com"]);
    let names: Vec<_> = config.backends.iter().map(|backend| backend.name.as_str()).collect();
    assert_eq!(names, ["gpu:8000", "gpu:8000-2", "fast", "api.openai.com"]);
    assert_eq!(config.backends[3].provider.as_deref(), Some("openai"));
}

#[test]
fn backends_from_flags_take_over_routes_but_not_keys() {
    let text = format!(
        "{BACKEND}api_key_env = 'UNSET'\n[[routes]]\nbackends = ['a']\nfallbacks = ['a']\nstall_timeout = '1s'"
    );
    let config = with_flags(&text, &["http://other"]);
    assert_eq!((config.backends.len(), &config.backends[0].api_key), (1, &None));
    let route = &config.routes[0];
    assert_eq!(route.backends, ["other"]);
    assert_eq!((route.fallbacks.len(), route.stall_timeout), (0, Some(Duration::from_secs(1))));
}

#[test]
fn a_bare_origin_means_v1() {
    for (given, meant) in [
        ("http://gpu:8000", "http://gpu:8000/v1"),
        ("HTTP://[::1]:8000/", "http://[::1]:8000/v1"),
        (" https://host/v1beta/openai/ ", "https://host/v1beta/openai"),
        ("https://host?api-version=1", "https://host/v1?api-version=1"),
    ] {
        assert_eq!(parse_backend_url(given).unwrap().to_string(), meant);
    }
}

#[test]
fn only_a_providers_own_host_names_it() {
    let provider = |url: &str, more: &str| {
        serving(&format!("[backends.a]\nurl = '{url}'\n{more}"), &[]).unwrap().backends[0].provider.clone()
    };
    assert_eq!(provider("https://API.anthropic.com", "").as_deref(), Some("anthropic"));
    assert_eq!(provider("https://team.openai.azure.com/openai/v1", "").as_deref(), Some("azure"));
    assert_eq!(provider("http://gateway", "provider = 'groq'").as_deref(), Some("groq"));
    assert_eq!(provider("https://api.openai.com", "provider = 'none'"), None);
    for (host, name) in [
        ("eu.api.openai.com", "openai"),
        ("team.cognitiveservices.azure.com", "azure"),
        ("team.services.ai.azure.com", "azure"),
        ("api.together.ai", "together"),
        ("bedrock-runtime.eu-west-1.amazonaws.com", "aws"),
        ("bedrock-mantle.us-east-1.api.aws", "aws"),
        ("aiplatform.googleapis.com", "google"),
        ("us-east5-aiplatform.googleapis.com", "google"),
    ] {
        assert_eq!(provider(&format!("https://{host}"), "").as_deref(), Some(name), "{host}");
    }
    for url in [
        "https://api.openai.com.example.org",
        "http://gpu/api.openai.com",
        "https://me.modal.run",
        "https://bedrock-runtime.us-east-1.elb.amazonaws.com",
    ] {
        assert_eq!(provider(url, ""), None, "{url}");
    }
    for (host, name) in provider::HOSTS {
        let listed = genai_prices::Calculator::bundled().find_provider(None, Some(&format!("https://{host}/")));
        assert_eq!(listed.unwrap().map(|provider| provider.id()), Some(name));
    }
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let read = |bytes: &[u8]| {
        format!("{:?}", serving(&decode(bytes).unwrap(), &[("HOSTED_KEY", "1"), ("ACME_KEY", "2")]).unwrap())
    };
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    assert_eq!(read(windows.as_bytes()), read(EXAMPLE.as_bytes()));
    assert_eq!(read(&windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), read(EXAMPLE.as_bytes()));
    assert_eq!(decode(b"a = 1\nb = '\xff'"), Err(2));
}

#[test]
fn durations_and_sizes_are_exact() {
    for (text, millis) in [("500ms", 500), ("1.5s", 1500), ("1h30m", 5_400_000), ("7 days", 604_800_000), ("0s", 0)] {
        assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)));
    }
    for text in ["", "5", "-5s", "s", "5M", "1.2.3s", "1e3s", "999999999999999999999999999w"] {
        assert!(parse_duration(text).is_err(), "{text}");
    }
    for (text, bytes) in [("4096", 4096), ("64KiB", 65_536), ("1.5 gb", 1_500_000_000)] {
        assert_eq!(values::parse_size(text), Ok(bytes));
    }
    assert!(values::parse_size("64 000").is_err());
}

#[test]
fn keys_come_from_files_beside_the_configuration() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), "\u{feff}test\r\n").unwrap();
    let text = format!("{BACKEND}api_key_file = 'key'\n[tenants.acme]\nkey_file = 'key'");
    let config = Config::parse(&text, &folder.path().join("gauge.toml")).unwrap();
    assert_eq!(config.backends[0].api_key, Some(Secret("test".into())));
    let by_hash = "[tenants.acme]\nkey_sha256 = '9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0F00A08'";
    assert_eq!(config.tenants, Config::parse(by_hash, Path::new("")).unwrap().tenants);
}

#[test]
fn commands_that_only_use_the_ledger_need_no_keys() {
    let text = format!("admin_listen = '0.0.0.0:7401'\n{}", EXAMPLE.replace("admin_listen", "#"));
    let config = resolve(&text, Sources::default(), Purpose::LedgerOnly, &[]).unwrap();
    assert_eq!((&config.backends[1].api_key, config.tenants[0].key_sha256), (&None, None));
}

#[test]
fn a_route_overrides_the_slo_key_by_key() {
    let text = format!(
        "{BACKEND}[slo]\npreset = 'mlperf-llama2-70b-interactive'\ntpot = '50ms'\n\
         [[routes]]\nmodel = 'slow'\nslo = {{ ttft = '3s', percentile = 99.9 }}\n[[routes]]"
    );
    let config = serving(&text, &[]).unwrap();
    let limits = |slo: Option<Slo>| slo.map(|slo| (slo.ttft, slo.tpot, slo.percentile));
    let millis = |millis| Some(Elapsed::from_millis(millis));
    assert_eq!(limits(config.slo), Some((millis(450), millis(50), 99.0)));
    assert_eq!(limits(config.routes[0].slo), Some((millis(3000), millis(50), 99.9)));
    assert_eq!(config.routes[1].slo, None);
}

#[test]
fn client_retries_are_stopped_only_on_request() {
    for (setting, expected) in
        [("", false), ("stop_client_retries = false", false), ("stop_client_retries = true", true)]
    {
        let config = serving(&format!("{BACKEND}[retry]\n{setting}"), &[]).unwrap();
        assert_eq!(config.retry, Retry { stop_client_retries: expected, ..Config::default().retry }, "{setting}");
    }
}

#[test]
fn a_backend_serves_the_api_families_that_it_lists() {
    use Family::{Anthropic, OpenAi};
    for (setting, apis, serves) in [
        ("", None, [true, true]),
        ("apis = ['openai']", Some(vec![OpenAi]), [true, false]),
        ("apis = 'anthropic'", Some(vec![Anthropic]), [false, true]),
        ("apis = ['anthropic', 'openai']", Some(vec![Anthropic, OpenAi]), [true, true]),
    ] {
        let config = serving(&format!("{BACKEND}{setting}"), &[]).unwrap();
        let backend = &config.backends[0];
        assert_eq!(backend.apis, apis, "{setting}");
        assert_eq!([OpenAi, Anthropic].map(|family| backend.serves(family)), serves, "{setting}");
    }
}

#[test]
fn finish_reasons_map_to_outcomes_and_keep_their_spelling() {
    assert_eq!(serving(BACKEND, &[]).unwrap().backends[0].finish_reasons, None);
    let text = format!(
        "{BACKEND}[backends.a.finish_reasons]\nEOS = 'ok'\n'out of room' = 'length'\nblocked = 'content_filter'\n\
         bad_call = 'malformed_tool_call'\nabort = 'stream_error'"
    );
    let expected = [
        ("EOS", Outcome::Ok),
        ("out of room", Outcome::Length),
        ("blocked", Outcome::ContentFilter),
        ("bad_call", Outcome::MalformedToolCall),
        ("abort", Outcome::StreamError),
    ];
    let expected = expected.map(|(reason, outcome)| (reason.to_owned(), outcome));
    assert_eq!(serving(&text, &[]).unwrap().backends[0].finish_reasons.as_deref(), Some(&expected[..]));
}

#[test]
fn max_hold_is_unlimited_by_default_and_may_be_zero() {
    for (setting, expected) in [
        ("", None),
        ("max_hold = '0s'", Some(Duration::ZERO)),
        ("max_hold = '1m 500ms'", Some(Duration::from_millis(60_500))),
    ] {
        let config = serving(&format!("{BACKEND}[[routes]]\n{setting}"), &[]).unwrap();
        assert_eq!(config.routes[0].max_hold, expected, "{setting}");
    }
}

#[test]
fn a_request_without_a_model_has_the_slo_of_the_catch_all_route_or_else_of_the_first() {
    const GENERAL: &str = "[slo]\nttft = '1s'\n";
    const NAMED: &str = "[[routes]]\nmodel = 'a'\nslo = { ttft = '2s' }\n";
    const CATCH_ALL: &str = "[[routes]]\nslo = { ttft = '3s' }\n";
    const WITHOUT_SLO: &str = "[[routes]]\nmodel = 'b'\n";
    for (sections, model, expected_millis) in [
        (&[][..], None, None),
        (&[GENERAL], None, Some(1000)),
        (&[GENERAL, NAMED], None, Some(2000)),
        (&[GENERAL, NAMED, CATCH_ALL], None, Some(3000)),
        (&[GENERAL, WITHOUT_SLO, NAMED], None, Some(1000)),
        (&[WITHOUT_SLO, NAMED], None, None),
        (&[GENERAL, NAMED, CATCH_ALL], Some("a"), Some(2000)),
        (&[GENERAL, NAMED], Some("unrouted"), Some(1000)),
    ] {
        let config = serving(&format!("{BACKEND}{}", sections.concat()), &[]).unwrap();
        let ttft = config.slo_for(model).map(|slo| slo.ttft.unwrap());
        assert_eq!(ttft, expected_millis.map(Elapsed::from_millis), "{sections:?} {model:?}");
    }
}

#[test]
fn id_sources_are_headers_json_fields_or_baggage() {
    let text = format!("{BACKEND}[tasks]\nturn_ids = []\nsession_ids = ['X-Run', 'x-meta:run.id', 'baggage:api-key']");
    let tasks = serving(&text, &[]).unwrap().tasks;
    let expected = [
        IdSource::Header("x-run".parse().unwrap()),
        IdSource::JsonField("x-meta".parse().unwrap(), "run.id".into()),
        IdSource::Baggage("api-key".into()),
    ];
    assert_eq!(tasks.session_ids, expected);
    assert_eq!(tasks.turn_ids, []);
}

#[test]
fn a_model_takes_the_first_route_that_matches_whether_by_name_or_by_pattern() {
    let routes = ["a-1", "a-?", "a-2", "b", "*", "c"].map(|model| format!("[[routes]]\nmodel = '{model}'\n"));
    let routes = with_flags(&routes.concat(), &["http://127.0.0.1:1"]).routes;
    let taken = [Some("a-1"), Some("a-2"), Some("b"), Some("c"), None].map(|model| routes.position_of(model));
    assert_eq!(taken, [0, 1, 3, 4, 4].map(Some));
}
