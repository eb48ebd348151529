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

#[test]
fn a_browser_gets_pages_for_errors_and_a_program_gets_json() {
    let backend = Backend::always(Reply::chat(&[]));
    let gauge = Setup::new().admin_token("secret-of-the-test").backend(&backend).start();
    let from_browser = |path| Request::get(path).header("accept", "text/html,*/*;q=0.8");
    let refused = from_browser("/cost").send(gauge.admin);
    assert!(refused.status == 401 && refused.header("www-authenticate").is_some());
    assert!(refused.text().contains("<code>Authorization: Bearer TOKEN</code>"), "{}", refused.text());
    assert_eq!(Request::get("/assets/style.css").send(gauge.admin).status, 200);

    let mistyped =
        from_browser("/costs/by/model").header("authorization", "Bearer secret-of-the-test").send(gauge.admin);
    assert!(mistyped.status == 404 && mistyped.text().contains(r#"href="../../cost""#), "{}", mistyped.text());
    assert_eq!(from_browser("/api/v1/tasks").send(gauge.admin).json()["error"]["code"], "unauthorized");
    assert_eq!(gauge.get("/costs").json()["error"]["code"], "not_found");
}

#[test]
fn a_banner_stands_only_on_the_pages_that_it_concerns() {
    let (_backend, gauge) = serving();
    gauge.record(&gauge.ask(Request::chat("unpriced")));
    let has_banner = |path| words(&gauge, path).contains("Unpriced: 1 of 1");
    assert_eq!(["/", "/cost", "/latency", "/backends"].map(has_banner), [true, true, false, false]);
    for path in PAGES {
        assert!(!words(&gauge, path).contains('`'), "{path}");
    }
}

#[test]
fn idle_cost_alone_is_a_known_cost() {
    let gauge = Gauge::with_config("backends.gpu = { url = 'http://127.0.0.1:9', hourly_usd = 36000 }");
    gauge.get_when("/api/v1/scorecard", |card| card["total"]["idle_cost_usd"] != "0");
    let page = words(&gauge, "/cost");
    assert!(page.contains("Idle (by the minute): $") && !page.contains("No cost is known"), "{page}");
}
