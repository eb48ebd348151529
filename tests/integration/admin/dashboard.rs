use super::{encoded, serving};
use crate::support::{Backend, Gauge, Reply, Request, Setup};

const PAGES: [&str; 6] = ["/", "/latency", "/cost", "/backends", "/tasks", "/requests"];

/// The words of a page, without its markup.
#[track_caller]
pub fn words(gauge: &Gauge, path: &str) -> String {
    let page = gauge.get(path);
    assert_eq!(page.status, 200, "{path}");
    let text = page.text();
    let pieces = text.split('<').filter_map(|piece| Some(piece.split_once('>')?.1));
    pieces.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_empty_page_says_how_to_send_a_first_request() {
    let (_backend, gauge) = serving();
    for path in PAGES {
        assert!(words(&gauge, path).contains(&format!("curl -N http://{}/v1/chat/completions", gauge.proxy)), "{path}");
        assert!(
            words(&gauge, &format!("{path}?where=model%3Dm")).contains("No requests match these filters"),
            "{path}"
        );
    }
}

#[test]
fn users_text_stays_text_on_every_page() {
    let markup = r#""><kbd>'&"#;
    let (_backend, gauge) = serving();
    let request = Request::chat(markup).header("x-task-id", markup).header("x-task-type", markup);
    let answer = gauge.ask(request.header("x-task-labels", format!("team={markup}")));
    gauge.task_when(&encoded(markup), |_| true);

    let text = encoded(markup);
    let filtered = PAGES.map(|path| format!("{path}?by=model,label.team&where=task_type%3D{text}"));
    let mistaken = ["since", "by", "list", "cursor&where"].map(|name| format!("/requests?{name}={text}"));
    let details =
        [format!("/requests/{}", answer.request_id()), format!("/task?id={text}"), "/tasks?list=slowest".into()];
    for path in filtered.iter().chain(&mistaken).chain(&details) {
        let page = gauge.get(path).text();
        assert!(page.contains("&quot;&gt;&lt;kbd&gt;'&amp;") && !page.contains("<kbd"), "{path}: {page}");
    }
}

#[test]
fn a_bad_filter_gets_a_page_that_names_the_accepted_forms_and_keeps_the_form() {
    let (_backend, gauge) = serving();
    for (path, hint) in [("/?since=soon", "RFC 3339"), ("/cost?by=x", "task_type"), ("/tasks?list=x", "dearest")] {
        let page = gauge.get(path);
        assert_eq!(page.status, 400);
        assert!(page.text().contains(hint) && page.text().contains("<form"), "{path}");
    }
}

#[test]
fn what_is_unpriced_or_rests_on_few_samples_says_so() {
    let backend = Backend::always(Reply::chat(&[(0, "Low"), (0, " tide")]));
    let gauge = Setup::new().config("prices.priced = { input = 1000.0, output = 0.0 }").backend(&backend).start();
    let [_, unpriced] = ["priced", "other"].map(|model| {
        let answer = gauge.ask(Request::chat(model));
        gauge.settled_task(answer.task_id());
        answer
    });
    let overview = words(&gauge, "/");
    assert!(overview.contains("Cost per successful task at least $0.005"), "{overview}");
    assert!(overview.contains("Too few samples"), "{overview}");
    assert!(words(&gauge, &format!("/requests/{}", unpriced.request_id())).contains("Cost unpriced"));
}

#[test]
fn a_request_shows_each_gap_and_puts_a_stall_down_to_the_backend() {
    let backend = Backend::always(Reply::chat(&[(0, "Low"), (0, " tide"), (1500, " at"), (1500, " six")]));
    let gauge = Gauge::in_front_of(&backend);
    let answer = gauge.ask(Request::chat("m"));
    gauge.record(&answer);
    let page = words(&gauge, &format!("/requests/{}", answer.request_id()));
    assert!(page.contains("Gap 3:") && !page.contains("Gap 4:"), "{page}");
    assert!(page.contains("Stalled by the backend") && !page.contains("Stalled by the client"), "{page}");
}
