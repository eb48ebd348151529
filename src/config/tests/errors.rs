//! The errors that bad settings get.

use super::*;

#[test]
fn all_errors_come_at_once_each_with_its_line_and_a_suggestion() {
    let text = "\u{feff}lisen = '127.0.0.1:1'\r
[backends.gpu-a]\r
url = 'gpu:8000'
api_key_env = 'HOSTED_KEY'
connect_timeout = 5
[[routes]]
backends = [
  'gpu-b',
]
[prices.'small-1.5']
input = -2.0
[limits]
max_body = '64 potatoes'
ledger = 'x.db'
";
    let error = serving(text, &[]).unwrap_err();
    let expected = [
        (1, "unknown key `lisen`; did you mean `listen`?"),
        (3, "backends.gpu-a.url: bad URL `gpu:8000`: it must begin with http://"),
        (4, "the variable `HOSTED_KEY` is not set"),
        (5, "write a number and a unit"),
        (8, "there is no backend `gpu-b`; did you mean `gpu-a`?"),
        (11, "prices.\"small-1.5\".input: a price cannot be negative"),
        (13, "is not a size"),
        (14, "it belongs at the top of the file"),
    ];
    assert_eq!(error.lines().count(), 1 + expected.len(), "{error}");
    for (line, (number, message)) in error.lines().skip(1).zip(expected) {
        assert!(line.starts_with(&format!("  etc/gauge.toml:{number}: ")) && line.contains(message), "{line}");
    }
}

#[test]
fn each_mistake_is_named() {
    for (mistake, message) in [
        ("[backends.b]", "has no `url`"),
        ("price_factor = 20", "write 0.8 for 20% off"),
        ("price_factor = '80%'", "write 0.8 for 20% off"),
        ("price_factor = -0.2", "write 0.8 for 20% off"),
        ("catalog_file = 'prices.json'", "belongs at the top"),
        ("weight =\u{a0}2", "no-break"),
        ("provider = “openai”", "curly quotes"),
        ("```", "Markdown fence"),
        ("weight = 0", "from 1 to"),
        ("weight = '2'", "without quotes"),
        ("hourly_usd = nan", "not an amount of dollars"),
        ("hourly_usd = 1e30", "hourly_usd"),
        ("provider = 'opnai'", "did you mean `openai`?"),
        ("api_key_file = 'no/such/file'", "the file `no/such/file` cannot be read"),
        ("api_key_env = 'EMPTY'", "is empty"),
        ("api_key_env = 'EMPTY'\napi_key_file = 'f'", "not both"),
        ("headers = { content-length = '1' }", "the proxy sets"),
        ("url = 'http://again'", "not valid TOML: duplicate key"),
        ("[[routes]]\nbackends = []", "is empty"),
        ("[[routes]]\nfallbacks = [{ model = 'm' }]", "has no `backend`"),
        ("[[routes]]\nstall_timeout = '0s'", "longer than zero"),
        ("[slo]\npercentile = 0.99", "from 1 to 100"),
        ("[[prices.m]]\ninput = 1\n[[prices.m]]\ninput = 2", "`from` date"),
        ("[prices.m]\nfrom = '01/02/2026'", "write 2026-03-01"),
        ("[prices.m]\nlong_context = { input = 1 }", "has no `above`"),
        ("[tenants.a]", "exactly one of"),
        ("[tenants.a]\nkey_env = 'KEY'\n[tenants.b]\nkey_env = 'KEY'", "same key as `a`"),
        ("[tasks]\nsession_ids = ['Authorization']", "carries a key"),
        ("[labels]\nuser = 'x-api-key'", "carries a key"),
        ("[labels]\nuser = 'body:prompt'", "no part of a prompt may be stored"),
        ("[labels]\nuser = 'body:metadata'", "metadata.KEY"),
        ("[labels]\nuser = 'body.user'", "follows a colon"),
        ("[labels]\n'a,b' = 'x-user'", "a label's name needs"),
        ("[tenants.a]\nkey_env = 'KEY'\nlabels = { team = ' ' }", "a label's value needs"),
        ("[tenants.a]\nkey_env = 'KEY'\nlabels = { cost_centre = 17 }", "text in quotes"),
        ("[tenants.a]\nkey_env = 'KEY'\nlabels = 'team=search'", "a table of names"),
        ("[limits]\nmax_buffered = '1MiB'", "less than `max_body`"),
        ("[retention]\nrecords = '13m'", "not months"),
        ("[tls]\ncert_file = 'c'", "has no `key_file`"),
    ] {
        let error = serving(&format!("{BACKEND}{mistake}"), &[("EMPTY", "\n"), ("KEY", "k")]).unwrap_err();
        assert!(error.starts_with("etc/gauge.toml:") && error.contains(message), "{mistake}: {error}");
    }
    assert!(serving("", &[]).unwrap_err().contains("--backend URL"));
}

#[test]
fn a_bad_url_in_a_flag_gets_one_line() {
    for url in [
        "",
        "localhost:8000",
        "ftp://gpu",
        "http://",
        "http://gpu:99999",
        "http://g pu",
        "http://gpu/v1/chat/completions",
    ] {
        let sources = Sources { backends: vec![url.into()], ..Sources::default() };
        let error = resolve("", sources, Purpose::Serving, &[]).unwrap_err();
        assert!(error.starts_with("--backend: ") && error.contains("URL") && !error.contains('\n'), "{error}");
    }
}

#[test]
fn no_error_repeats_a_key_or_a_password() {
    for text in [
        "[backends.a]\nurl = 'http://user:hunter2@gpu'",
        "[backends.a]\nurl = 'http://user:hunter2/x@gpu'",
        "[backends.a]\nurl = 'gpu/v1?key=hunter2'",
        "[backends.a]\napi_key = 'hunter2'",
        "[backends.a]\napi_key_env = 'sk-hunter2'",
        "[backends.a]\napi_key_env = 'gsk_hunter2'",
        "[backends.a]\napi_key_env = 'BROKEN'",
        "[backends.a]\napi_key_file = 'sk-hunter2'",
        "[backends.a]\napi_key_header = 'Bearer hunter2'",
        "[backends.a]\nheaders = { x-key = \"hunter2\\n\" }",
        "[tenants.a]\nkey_sha256 = 'hunter2'",
        "ledger = 'mysql://user:hunter2@db'",
        "ledger = 'postgres://user:hunter2@db",
        "admin_token_env = hunter2",
    ] {
        let error = serving(text, &[("BROKEN", "hunter2\nmore")]).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
    let text =
        format!("ledger = 'postgres://u:hunter2@db'\n{BACKEND}api_key_env = 'KEY'\nheaders_env = {{ x-a = 'KEY' }}");
    assert!(!format!("{:?}", serving(&text, &[("KEY", "hunter2")]).unwrap()).contains("hunter2"));
}

#[test]
fn the_admin_listener_needs_a_token_beyond_loopback() {
    let text = format!("\nadmin_listen = '0.0.0.0:7401'\n{BACKEND}");
    assert!(serving(&text, &[]).unwrap_err().starts_with("etc/gauge.toml:2: the admin listener on 0.0.0.0:7401"));
    assert!(serving(BACKEND, &[("STREAMGAUGE_ADMIN_LISTEN", "[::]:7401")]).unwrap_err().contains("needs a token"));
    assert!(serving(&text, &[("STREAMGAUGE_ADMIN_TOKEN", "")]).is_err());
    assert_eq!(serving(&text, &[("STREAMGAUGE_ADMIN_TOKEN", "t")]).unwrap().admin_token, Some(Secret("t".into())));
    assert!(serving(&format!("admin_token_env = 'T'\n{text}"), &[("T", "t")]).is_ok());
}

#[test]
fn backend_keys_need_tenants_beyond_loopback() {
    let open = "listen = '0.0.0.0:7400'\n";
    let variables = [("KEY", "k")];
    for backend in [
        format!("{BACKEND}api_key_env = 'KEY'\n"),
        format!("{BACKEND}headers_env = {{ x-team = 'KEY' }}\n"),
        format!("{BACKEND}headers = {{ Authorization = 'Basic abc' }}\n"),
        "[backends.a]\nurl = 'http://gpu/v1?key=abc'\n".into(),
    ] {
        assert!(serving(&format!("{open}{backend}"), &variables).unwrap_err().contains("allow_anonymous"), "{backend}");
        assert!(serving(&backend, &variables).is_ok());
        assert!(serving(&format!("{open}allow_anonymous = true\n{backend}"), &variables).is_ok());
        assert!(serving(&format!("{open}{backend}[tenants.t]\nkey_env = 'KEY'"), &variables).is_ok());
    }
    assert!(serving(&format!("{open}{BACKEND}headers = {{ x-team = 'search' }}"), &[]).is_ok());
}

#[test]
fn bad_retry_api_finish_reason_and_hold_settings_get_exact_errors() {
    const DURATION_ADVICE: &str =
        r#"is not a duration; write a number and a unit, such as "500ms", "30s", "5m", "2h" or "7d""#;
    for (mistake, expected) in [
        (
            "[retry]\nstop_client_retries = 'true'",
            "4: retry.stop_client_retries: expected true or false, without quotes, not a string",
        ),
        (
            "[retry]\nstop_client_retry = true",
            "4: retry: unknown key `stop_client_retry`; did you mean `stop_client_retries`?",
        ),
        ("apis = []", "3: backends.a.apis: is empty; name a family, or remove the key to serve them all"),
        ("apis = ['OpenAI']", "3: backends.a.apis: `OpenAI` is not known; did you mean `openai`?"),
        (
            "apis = ['openai', 'chat']",
            "3: backends.a.apis: `chat` is not known; expected one of: openai, anthropic, azure, gemini, vertex, bedrock, ollama",
        ),
        ("apis = true", "3: backends.a.apis: expected text in quotes, such as \"openai\", not a boolean"),
        ("finish_reasons = ['eos']", "3: backends.a.finish_reasons: expected a table of names, not an array"),
        (
            "finish_reasons = { eos = 'timeout' }",
            "3: backends.a.finish_reasons.eos: `timeout` is not known; \
             expected one of: ok, length, content_filter, malformed_tool_call, stream_error",
        ),
        (
            "finish_reasons = { eos = 1 }",
            "3: backends.a.finish_reasons.eos: expected text in quotes, such as \"ok\", not an integer",
        ),
        ("[[routes]]\nmax_hold = 30", &format!("4: routes.max_hold: `30` {DURATION_ADVICE}")),
        ("[[routes]]\nmax_hold = '-1s'", &format!("4: routes.max_hold: `-1s` {DURATION_ADVICE}")),
        ("[[routes]]\nmax_hold = false", "4: routes.max_hold: expected text in quotes, such as \"30s\", not a boolean"),
    ] {
        assert_eq!(serving(&format!("{BACKEND}{mistake}"), &[]).unwrap_err(), format!("etc/gauge.toml:{expected}"));
    }
}

#[test]
fn no_secret_header_may_name_a_task() {
    for header in [
        "authorization",
        "x-api-key",
        "api-key",
        "x-goog-api-key",
        "x-streamgauge-key",
        "x-amz-security-token",
        "ocp-apim-subscription-key",
        "proxy-authorization",
        "cookie",
    ] {
        for key in ["session_ids", "turn_ids"] {
            let expected = format!(
                "etc/gauge.toml:4: tasks.{key}: `{header}` carries a key, and task ids are stored; \
                 use [tenants] to tell callers apart"
            );
            for source in [header.to_owned(), header.to_uppercase(), format!("{header}:field")] {
                let text = format!("{BACKEND}[tasks]\n{key} = ['x-run-id', '{source}']");
                assert_eq!(serving(&text, &[]).unwrap_err(), expected);
            }
        }
    }
}

#[test]
fn a_tenants_labels_share_their_limit_with_those_from_requests() {
    let labels = |count| (0..count).map(|number| format!("l{number} = 'x'\n")).collect::<String>();
    let load = |own| {
        let text = format!(
            "{BACKEND}[labels]\n{}[tenants.a]\nkey_env = 'KEY'\n[tenants.a.labels]\n{}",
            labels(6),
            labels(own)
        );
        serving(&text, &[("KEY", "k")])
    };
    assert_eq!(load(10).unwrap().tenants[0].labels.len(), 10);
    assert!(load(11).unwrap_err().contains("tenants.a.labels.l10: [labels] and a tenant's `labels` may have 16"));
}
