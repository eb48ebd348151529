//! Settings that are allowed, but seldom what was meant.

use std::time::Duration;

use super::{Backend, Config, Route, safety::is_loopback};

/// Load balancers commonly close a connection that has been silent for this long.
const USUAL_IDLE_TIMEOUT: Duration = Duration::from_mins(1);

impl Config {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = vec![];
        for backend in &self.backends {
            let about = |warning| format!("backend `{}` {warning}", backend.name);
            warnings.extend(self.backend_warnings(backend).map(about));
        }
        for (index, route) in self.routes.iter().enumerate() {
            if let Some(earlier) = self.routes[..index].iter().find(|earlier| hides(earlier, route)) {
                let (model, earlier) = (route.model.to_string(), earlier.model.to_string());
                warnings.push(format!(
                    "the route for {model:?} is never reached, as the one for {earlier:?} matches first"
                ));
            }
            warnings.extend(hold_warning(route));
        }
        for price in &self.prices.0 {
            let model = price.model.to_string();
            if price.standard.rates.input.is_none() {
                warnings.push(format!(
                    "the price of {model:?} has no `input`, so it will not apply; write 0 if input is free"
                ));
            } else if price.standard.rates.output.is_none() {
                warnings.push(format!("the price of {model:?} has no `output`, so it applies to embeddings alone"));
            }
        }
        if !is_loopback(self.listen) && !self.tenants.is_empty() && self.tls.is_none() {
            warnings
                .push("tenants' keys arrive unencrypted; add [tls], unless a load balancer in front ends TLS".into());
        }
        warnings
    }

    fn backend_warnings(&self, backend: &Backend) -> impl Iterator<Item = &'static str> {
        let name = &backend.name;
        let has_price = backend.hourly_usd.is_some()
            || backend.provider.is_some()
            || self.prices.0.iter().any(|price| price.backend.as_ref().is_none_or(|only| only == name));
        let uses =
            |route: &Route| route.backends.contains(name) || route.fallbacks.iter().any(|to| to.backend == *name);
        let host = backend.url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_local =
            host == "localhost" || host.parse::<std::net::IpAddr>().is_ok_and(|ip| is_loopback((ip, 0).into()));
        let is_plain = backend.url.scheme_str() == Some("http");
        let checks = [
            (
                !has_price,
                "has no price, so it is `unpriced` unless it reports costs; add `hourly_usd`, `provider` or [prices]",
            ),
            (!self.routes.is_empty() && !self.routes.iter().any(uses), "is in no route, so it gets no requests"),
            (is_plain && !is_local && backend.has_key, "gets its key unencrypted; use an https:// URL"),
            (is_plain && backend.ca_file.is_some(), "has a `ca_file`, but its URL is not https://"),
        ];
        checks.into_iter().filter_map(|(applies, warning)| applies.then_some(warning))
    }
}

fn hold_warning(route: &Route) -> Option<String> {
    let longest_hold = route.first_token_timeout?.saturating_mul(route.max_attempts);
    if route.max_hold.is_some() || longest_hold < USUAL_IDLE_TIMEOUT {
        return None;
    }
    Some(format!(
        "the route for {:?} may keep a client without a byte for {longest_hold:?} (`first_token_timeout` for each \
         attempt), and a load balancer in front may close such a connection; set `max_hold`",
        route.model.to_string()
    ))
}

/// A `?` matches the character `*`, but not all that `*` stands for.
fn hides(earlier: &Route, later: &Route) -> bool {
    let pattern = later.model.to_string();
    earlier.model.matches(&pattern) && !(pattern.contains('*') && earlier.model.to_string().contains('?'))
}
