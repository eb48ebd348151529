//! The pages here are written from the metric names in each engine's source.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{SocketAddr, TcpListener},
    sync::Arc,
    thread,
};

use proptest::{prelude::*, test_runner::RngSeed};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivatePkcs8KeyDer};

use super::{
    fetch::{MAX_PAGE_BYTES, Target},
    page::Page,
    sample::{Engine, Figures, Mean, Stale},
};
use crate::{
    config::{Backend, Secret},
    ports::InstanceStatus,
    record::Endpoint,
};

/// The figures of the last of some pages that were read in turn.
fn read(pages: &[&str]) -> Figures {
    let mut last = None;
    let figures: Vec<_> = pages.iter().map(|page| Page::parse(page.as_bytes()).unwrap().figures(&mut last)).collect();
    *figures.last().unwrap()
}

/// Reads a page twice. A value written `1..3` is 1 the first time and 3 the second.
fn read_twice(template: &str) -> Figures {
    let page = |pick: fn((&str, &str)) -> String| {
        let lines = template.lines().map(|line| {
            let values = line.rsplit_once(' ').and_then(|(series, values)| Some((series, values.split_once("..")?)));
            values.map_or(line.to_owned(), |(series, values)| format!("{series} {}", pick(values)))
        });
        lines.collect::<Vec<_>>().join("\n")
    };
    read(&[&page(|values| values.0.into()), &page(|values| values.1.into())])
}

fn mean(sum: f64, count: f64) -> Option<Mean> {
    Some(Mean { sum, count })
}

#[test]
fn vllm_gives_every_figure() {
    let figures = read_twice(
        r#"# HELP vllm:kv_cache_usage_perc KV-cache usage. 1 means 100 percent usage.
        # TYPE vllm:kv_cache_usage_perc gauge
        python_gc_objects_collected_total{generation="0"} 11.0
        vllm:kv_cache_usage_perc{engine="0",model_name="m"} 0.75
        vllm:num_requests_waiting{engine="0",model_name="m"} 3.0
        vllm:num_requests_waiting_by_reason{engine="0",model_name="m",reason="capacity"} 3.0
        vllm:num_requests_running{engine="0",model_name="m"} 8.0
        vllm:num_preemptions_total{engine="0",model_name="m"} 5.0..7.0
        vllm:num_preemptions_created{engine="0",model_name="m"} 1.7e+09
        vllm:prefix_cache_hits_total{engine="0",model_name="m"} 100..400
        vllm:prefix_cache_queries_total{engine="0",model_name="m"} 1000..2000
        vllm:iteration_tokens_total_bucket{engine="0",le="+Inf",model_name="m"} 10..30
        vllm:iteration_tokens_total_sum{engine="0",model_name="m"} 100..740
        vllm:iteration_tokens_total_count{engine="0",model_name="m"} 10..30
        vllm:request_queue_time_seconds_sum{engine="0",model_name="m"} 1..1.5
        vllm:request_queue_time_seconds_count{engine="0",model_name="m"} 6..10
        vllm:request_prefill_time_seconds_sum{engine="0",model_name="m"} 2..3
        vllm:request_prefill_time_seconds_count{engine="0",model_name="m"} 6..10
        vllm:request_decode_time_seconds_sum{engine="0",model_name="m"} 20..32
        vllm:request_decode_time_seconds_count{engine="0",model_name="m"} 6..10"#,
    );
    let expected = Figures {
        engine: Engine::Vllm,
        kv_cache_usage: Some(0.75),
        waiting: Some(3.0),
        running: Some(8.0),
        preemptions: Some(2.0),
        prefix_cache_hits: mean(300.0, 1000.0),
        tokens_per_step: mean(640.0, 20.0),
        queue_seconds: mean(0.5, 4.0),
        prefill_seconds: mean(1.0, 4.0),
        decode_seconds: mean(12.0, 4.0),
    };
    assert_eq!(figures, expected);
}

#[test]
fn older_vllm_names_are_read_and_a_figure_under_two_names_counts_once() {
    let old = read_twice(
        "vllm:gpu_cache_usage_perc 0.5\nvllm:gpu_prefix_cache_hit_rate 0.25\n\
         vllm:time_in_queue_requests_sum 0..3\nvllm:time_in_queue_requests_count 0..2",
    );
    assert_eq!(
        (old.kv_cache_usage, old.prefix_cache_hits, old.queue_seconds),
        (Some(0.5), mean(0.25, 1.0), mean(3.0, 2.0))
    );
    let both = read_twice(
        "vllm:gpu_prefix_cache_hits_total 0..5\nvllm:prefix_cache_hits_total 0..5\n\
         vllm:gpu_prefix_cache_queries_total 0..20\nvllm:prefix_cache_queries_total 0..20",
    );
    assert_eq!(both.prefix_cache_hits, mean(5.0, 20.0));
}

#[test]
fn sglang_counts_ranks_and_priorities_once() {
    let figures = read_twice(
        r#"sglang:token_usage{dp_rank="0",tp_rank="0"} 0.5
        sglang:num_queue_reqs{dp_rank="0",priority="",tp_rank="0"} 4
        sglang:num_queue_reqs{dp_rank="0",priority="",tp_rank="1"} 4
        sglang:num_queue_reqs{dp_rank="0",priority="7",tp_rank="0"} 3
        sglang:num_queue_reqs{dp_rank="1",priority="",tp_rank="0"} 1
        sglang_num_running_reqs{tp_rank="0"} 6
        sglang:num_retracted_requests_total 0..1
        sglang:cache_hit_rate 0.9
        sglang:cached_tokens_total{cache_source="device"} 0..30
        sglang:cached_tokens_total{cache_source="host"} 0..10
        sglang:prompt_tokens_total{is_streaming="true"} 0..100
        sglang:queue_time_seconds_sum 0..2
        sglang:queue_time_seconds_count 0..4
        sglang:per_stage_req_latency_seconds_sum{stage="prefill_forward"} 0..1
        sglang:per_stage_req_latency_seconds_count{stage="prefill_forward"} 0..4
        sglang:per_stage_req_latency_seconds_sum{stage="request_process"} 0..9"#,
    );
    let expected = Figures {
        engine: Engine::Sglang,
        kv_cache_usage: Some(0.5),
        waiting: Some(5.0),
        running: Some(6.0),
        preemptions: Some(1.0),
        prefix_cache_hits: mean(40.0, 100.0),
        queue_seconds: mean(2.0, 4.0),
        prefill_seconds: mean(1.0, 4.0),
        ..Figures::default()
    };
    assert_eq!(figures, expected);
}

#[test]
fn what_an_engine_lacks_stays_absent() {
    let tensorrt = read_twice(
        "trtllm_kv_cache_utilization 0.25\ntrtllm_num_requests_waiting 1\ntrtllm_num_requests_running 2\n\
         trtllm_kv_cache_hit_rate 0.9\ntrtllm_kv_cache_reused_blocks_total 0..3\ntrtllm_kv_cache_missed_blocks_total 0..9\n\
         trtllm_request_prefill_time_seconds_sum 0..1\ntrtllm_request_prefill_time_seconds_count 0..2",
    );
    let load = |engine| Figures { engine, waiting: Some(1.0), running: Some(2.0), ..Figures::default() };
    let prefix_cache_hits = mean(3.0, 12.0);
    let prefill_seconds = mean(1.0, 2.0);
    let expected =
        Figures { kv_cache_usage: Some(0.25), prefix_cache_hits, prefill_seconds, ..load(Engine::TensorRtLlm) };
    assert_eq!(tensorrt, expected);

    let llama = read_twice(
        "llamacpp:requests_deferred 1\nllamacpp:requests_processing 2\nllamacpp:prompt_seconds_total 0..1\n\
         llamacpp:prompt_tokens_total 0..30\nllamacpp:tokens_predicted_total 0..20\nllamacpp:n_decode_total 0..10",
    );
    assert_eq!(llama, Figures { tokens_per_step: mean(50.0, 10.0), ..load(Engine::LlamaCpp) });

    let tgi = read_twice(
        r#"tgi_queue_size 1
        tgi_batch_current_size 2
        tgi_request_queue_duration_sum 0..3
        tgi_request_queue_duration_count 0..6
        tgi_batch_inference_duration_sum{method="prefill"} 0..1
        tgi_batch_inference_duration_count{method="prefill"} 0..2
        tgi_batch_inference_duration_sum{method="decode"} 0..50"#,
    );
    assert_eq!(tgi, Figures { queue_seconds: mean(3.0, 6.0), prefill_seconds, ..load(Engine::Tgi) });
}

#[test]
fn what_happened_before_the_first_reading_is_not_counted() {
    assert_eq!(read(&["vllm:num_preemptions_total 900"]).preemptions, None);
}

#[test]
fn several_engines_on_a_page_add_up_and_restart_apart() {
    let figures = read_twice(
        r#"vllm:kv_cache_usage_perc{engine="0"} 0.25
        vllm:kv_cache_usage_perc{engine="1"} 0.875
        vllm:num_requests_waiting{engine="0"} 1
        vllm:num_requests_waiting{engine="1"} 2
        vllm:request_queue_time_seconds_sum{engine="0"} 100..101
        vllm:request_queue_time_seconds_count{engine="0"} 50..52
        vllm:request_queue_time_seconds_sum{engine="1"} 1..4
        vllm:request_queue_time_seconds_count{engine="1"} 80..3"#,
    );
    assert_eq!((figures.kv_cache_usage, figures.waiting), (Some(0.875), Some(3.0)));
    assert_eq!(figures.queue_seconds, mean(1.0 + 4.0, 2.0 + 3.0));
}

#[test]
fn impossible_values_are_absent_and_a_counter_goes_on_after_them() {
    let page = |value| {
        format!("vllm:num_requests_running 1\nvllm:kv_cache_usage_perc {value}\nvllm:num_preemptions_total {value}")
    };
    for bad in ["NaN", "+Inf", "-1", "1e300"] {
        let figures = read(&[&page("500"), &page(bad)]);
        assert_eq!((figures.kv_cache_usage, figures.preemptions), (None, None), "{bad}");
        assert_eq!(read(&[&page("500"), &page(bad), &page("502")]).preemptions, Some(2.0), "{bad}");
        assert_eq!(read(&[&page(bad), &page("502")]).preemptions, None, "{bad}");
    }
    assert_eq!(read(&[&page("500"), "vllm:num_requests_running 1", &page("502")]).preemptions, Some(2.0));
}

#[test]
fn every_spelling_of_the_format_is_read() {
    let page = "\u{feff}vllm:num_requests_waiting { a = \"x\\\"} 9\" , } 2 1700000000000\r\n\r\n\
                {\"dotted.name\",\"b.c\"=\"d\"} 1\nother_total 1 # {trace_id=\"1\"} 1\n# EOF\n";
    assert_eq!(read(&[page]).waiting, Some(2.0));
}

#[test]
fn a_page_that_is_not_an_engines_is_stale() {
    let parse = |page: &str| Page::parse(page.as_bytes()).unwrap_err();
    assert_eq!(parse("<html>\n"), Stale::Malformed(1));
    assert_eq!(parse(r#"[{"iter": 1}]"#), Stale::Malformed(1));
    assert_eq!(parse("vllm:num_requests_waiting 1\nvllm:num_requests_running{engine=\"0"), Stale::Malformed(2));
    assert_eq!(parse(""), Stale::Unrecognised);
    assert_eq!(parse("node_load1 0.5"), Stale::Unrecognised);
    let flood: String = (0..10_001).map(|n| format!("tgi_queue_size{{n=\"{n}\"}} 1\n")).collect();
    assert_eq!(parse(&flood), Stale::TooLarge);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..ProptestConfig::default() })]

    #[test]
    fn no_pages_give_a_negative_or_endless_figure(
        pages in prop::collection::vec(r#"(vllm:(num_preemptions_total|num_requests_waiting)(\{e="[01]"\}?)? (-?[0-9]{1,3}|NaN|1e308|Inf)\n){1,4}"#, 1..6),
    ) {
        let mut last = None;
        for page in pages.iter().filter_map(|page| Page::parse(page.as_bytes()).ok()) {
            let figures = page.figures(&mut last);
            prop_assert!([figures.preemptions, figures.waiting].iter().flatten().all(|value| (0.0..1e4).contains(value)));
        }
    }
}

/// Answers one request, and gives its head.
fn answer_on(mut stream: impl Read + Write, answer: &[u8]) -> String {
    let lines = BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n");
    let _ = stream.write_all(answer);
    head
}

fn serve_once(answer: Vec<u8>) -> (SocketAddr, thread::JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    (listener.local_addr().unwrap(), thread::spawn(move || answer_on(listener.accept().unwrap().0, &answer)))
}

fn backend(url: &str, metrics_url: &str) -> Backend {
    Backend {
        api_key: Some(Secret("the-key".into())),
        metrics_url: Some(metrics_url.parse().unwrap()),
        ..Backend::new("b".into(), url.parse().unwrap())
    }
}

async fn fetch_from(backend: Backend, address: Option<SocketAddr>) -> Result<bytes::Bytes, Stale> {
    let endpoint = Endpoint { backend: "b".into(), instance: None };
    let instance = InstanceStatus { endpoint, backend: Arc::new(backend), address, ..InstanceStatus::named("") };
    Target::of(&instance).unwrap().fetch().await
}

async fn fetch(url: &str, metrics_url: &str, address: Option<SocketAddr>) -> Result<bytes::Bytes, Stale> {
    fetch_from(backend(url, metrics_url), address).await
}

const PAGE: &[u8] = b"HTTP/1.1 200 OK\r\n\r\npage";

#[tokio::test]
async fn the_key_goes_only_to_the_backends_own_origin() {
    let (address, server) = serve_once(PAGE.into());
    assert_eq!(
        fetch(&format!("http://{address}/v1"), &format!("http://{address}/metrics"), None).await.unwrap(),
        "page"
    );
    assert!(server.join().unwrap().contains("authorization: Bearer the-key"));

    let (other, server) = serve_once(PAGE.into());
    fetch("http://127.0.0.1:1/v1", &format!("http://{other}/metrics"), None).await.unwrap();
    assert!(!server.join().unwrap().contains("the-key"));
}

#[tokio::test]
async fn a_discovered_instance_is_read_at_its_own_address() {
    let (address, server) = serve_once(PAGE.into());
    let page_url = format!("http://engines.invalid:{}/metrics?a=b", address.port());
    fetch("http://engines.invalid:1/v1", &page_url, Some((address.ip(), 1).into())).await.unwrap();
    assert!(server.join().unwrap().starts_with("GET /metrics?a=b HTTP/1.1\nhost: engines.invalid:"));
}

#[tokio::test]
async fn a_private_authority_is_trusted_for_the_backends_own_host_alone() {
    let identity = rcgen::generate_simple_self_signed(["engines.invalid".into()]).unwrap();
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&ca_file, identity.cert.pem()).unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let config =
        ServerConfig::builder_with_provider(crate::tls::crypto_provider()).with_safe_default_protocol_versions();
    let config = config.unwrap().with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key.into());
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().take(2) {
            let stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream.unwrap());
            answer_on(stream, b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\npage");
        }
    });

    let page_url = format!("https://engines.invalid:{}/metrics", address.port());
    let trusting = |url| Backend { ca_file: Some(ca_file.path().into()), ..backend(url, &page_url) };
    assert_eq!(fetch_from(trusting(&page_url), Some(address)).await.unwrap(), "page");
    let refusal = fetch_from(trusting("https://other.invalid/v1"), Some(address)).await.unwrap_err();
    assert!(refusal.to_string().contains("certificate"), "{refusal}");
}

#[tokio::test]
async fn a_page_that_is_missing_huge_or_cut_is_stale() {
    let fetch_answer = async |answer: &[u8]| {
        let url = format!("http://{}/metrics", serve_once(answer.into()).0);
        fetch(&url, &url, None).await.unwrap_err()
    };
    assert_eq!(fetch_answer(b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n").await, Stale::Status(404));
    assert_eq!(fetch_answer(&[PAGE, &vec![b'#'; MAX_PAGE_BYTES]].concat()).await, Stale::TooLarge);
    let cut = fetch_answer(b"HTTP/1.1 200 OK\r\ncontent-length: 99\r\n\r\ntgi_queue_size 1").await;
    assert!(matches!(cut, Stale::Unreachable(_)), "{cut}");
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let redirect = b"HTTP/1.1 302 Found\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n";
    let url = format!("http://{}/metrics", serve_once(redirect.into()).0);
    assert_eq!(fetch(&url, &url, None).await, Err(Stale::Status(302)));
}
