//! The card that is shown when no request matches.

use std::net::Ipv4Addr;

use maud::{Markup, html};

use super::in_flight;
use crate::{
    admin::dashboard::{Context, widget::card},
    report::text,
};

pub fn render(context: &Context) -> Markup {
    let Context { view, query, .. } = context;
    if let Some(waiting) = in_flight::instead_of_nothing(context) {
        return waiting;
    }
    let is_filtered = !query.filter.conditions.is_empty();
    let title = if is_filtered { "No requests match these filters" } else { "No requests in this window" };
    let since = text::zoned(query.window.since, &view.zone);
    let until = text::zoned(query.window.until, &view.zone);
    let body = html! {
        @if is_filtered {
            p { a href=(view.current_link().without("where")) { "Remove the filters" } ", or choose a longer window." }
        } @else {
            p { "Give your SDK " code { (base_url(context)) } " as its base URL, or send a first request by hand:" }
            pre { (first_request(context)) }
            p {
                "It shows here within a few seconds. To look around with simulated traffic, run "
                code { "streamgauge demo" } "."
            }
        }
    };
    card(title, &format!("From {since} to {until}."), body)
}

fn base_url(context: &Context) -> String {
    let mut address = context.state.proxy_address;
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("{}://{address}/v1", if context.config.tls.is_some() { "https" } else { "http" })
}

fn first_request(context: &Context) -> String {
    let key = if context.config.tenants.is_empty() { "" } else { "  -H 'authorization: Bearer YOUR_TENANT_KEY' \\\n" };
    let body = r#"{"model": "YOUR_MODEL", "stream": true, "messages": [{"role": "user", "content": "Hello"}]}"#;
    let headers = "-H 'content-type: application/json' -H 'x-task-id: first-task'";
    format!("curl -N {}/chat/completions \\\n{key}  {headers} \\\n  -d '{body}'", base_url(context))
}
