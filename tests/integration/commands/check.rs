use crate::support::{Output, Setup};

const BACKEND: &str = "[backends.a]\nurl = 'https://localhost:1'\n";

fn check(setup: Setup, text: &str) -> Output {
    setup.file("gauge.toml", text).run(&["check", "--config", "gauge.toml"])
}

#[test]
fn a_good_file_passes_with_its_warnings_and_nothing_is_created() {
    let setup = Setup::new();
    let output = check(setup.clone(), BACKEND);
    assert!(output.stderr.contains("warning: backend `a` has no price"), "{output:?}");
    assert_eq!(output.ok(), "gauge.toml is valid: 1 backend, 0 routes, 0 prices, 0 tenants\n");
    assert_eq!(std::fs::read_dir(setup.path("")).unwrap().count(), 1);
}

#[test]
fn check_and_serve_give_the_same_errors() {
    let setup = Setup::new();
    let error = check(setup.clone(), &format!("{BACKEND}hourly_usd = -1\napi_key_env = 'HOSTED_KEY'")).error();
    assert!(error.contains("gauge.toml:3: ") && error.contains("gauge.toml:4: "), "{error}");
    assert_eq!(setup.run(&["serve", "--config", "gauge.toml"]).error(), error);
    assert!(setup.run(&["check", "--config", "absent.toml"]).error().contains("absent.toml: No such file"));
}

#[test]
fn certificates_are_loaded() {
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let setup = (Setup::new().file("cert.pem", ours.cert.pem()).file("junk.pem", "junk"))
        .file("key.pem", ours.signing_key.serialize_pem())
        .file("other.pem", other.signing_key.serialize_pem());
    let with = |ca_file: &str, key_file: &str| {
        check(
            setup.clone(),
            &format!("{BACKEND}ca_file = '{ca_file}'\n[tls]\ncert_file = 'cert.pem'\nkey_file = '{key_file}'"),
        )
    };
    with("cert.pem", "key.pem").ok();
    assert!(with("cert.pem", "other.pem").error().contains("other.pem"));
    let both = with("junk.pem", "absent.pem").error();
    assert!(both.contains("junk.pem") && both.contains("absent.pem"), "{both}");
}
