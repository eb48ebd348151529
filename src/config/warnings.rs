//! Warnings about settings that are allowed, but are seldom what was meant.

use std::{net::IpAddr, time::Duration};

use super::{
    model::{Attribute, Backend, Budget, Config, Factor, Per, Period, Price, Route},
    safety::is_loopback,
};
use crate::uri;

/// Load balancers commonly close a connection that has been silent for this long.
const USUAL_IDLE_TIMEOUT: Duration = Duration::from_mins(1);

impl Config {
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = vec![];
        for backend in &self.backends {
            for warning in self.backend_warnings(backend) {
                warnings.push(format!("backend `{}` {warning}", backend.name));
            }
        }
        for (index, route) in self.routes.iter().enumerate() {
            warnings.extend(shadowing_warning(route, &self.routes[..index]));
            warnings.extend(hold_warning(route));
        }
        warnings.extend(self.prices.0.iter().filter_map(price_warning));
        for budget in &self.budgets {
            for warning in self.budget_warnings(budget) {
                warnings.push(format!("budget `{}` {warning}", budget.name));
            }
        }
        if !is_loopback(self.listen) && !self.tenants.is_empty() && self.tls.is_none() {
            warnings
                .push("tenants' keys arrive unencrypted; add [tls], unless a load balancer in front ends TLS".into());
        }
        warnings
    }

    fn backend_warnings(&self, backend: &Backend) -> Vec<&'static str> {
        let mut warnings = vec![];
        if !self.has_price(backend) {
            warnings.push(
                "has no price, so it is `unpriced` unless it reports costs; add `hourly_usd`, `provider` or [prices]",
            );
        }
        if backend.price_factor != Factor::ONE && !backend.uses_catalog() {
            warnings.push("has a `price_factor` with no effect: it multiplies catalog prices, which need a `provider` and no `hourly_usd`");
        }
        if !self.routes.is_empty() && !self.routes.iter().any(|route| uses(route, &backend.name)) {
            warnings.push("is in no route, so it gets no requests");
        }
        if backend.url.scheme_str() == Some("http") {
            if backend.has_key && !is_local(uri::host(&backend.url)) {
                warnings.push("gets its key unencrypted; use an https:// URL");
            }
            if backend.ca_file.is_some() {
                warnings.push("has a `ca_file`, but its URL is not https://");
            }
        }
        warnings
    }

    fn budget_warnings(&self, budget: &Budget) -> Vec<String> {
        let mut warnings = vec![];
        let of_model = budget.conditions.iter().filter(|one| one.attribute == Attribute::Model && !one.excludes);
        let models: Vec<_> = of_model.filter_map(|condition| condition.value.as_deref()).collect();
        for backend in &self.backends {
            let name = &backend.name;
            let reaches = |model: &&str| match self.routes.position_of(Some(model)) {
                Some(route) => uses(&self.routes[route], name),
                None => self.routes.is_empty(),
            };
            let reaching: Vec<_> = models.iter().copied().filter(reaches).collect();
            if reaching.is_empty() && !models.is_empty() {
                continue;
            }
            let is_listed = |model: &str| self.prices_of(backend).any(|price| price.model.matches(model));
            let unlisted = reaching.into_iter().find(|model| backend.provider.is_none() && !is_listed(model));
            if backend.hourly_usd.is_some() {
                warnings.push(format!(
                    "sees the cost of backend `{name}` only seconds after each request, and none of its idle cost, \
                     since it is paid by the hour"
                ));
            } else if !self.has_price(backend) {
                warnings
                    .push(format!("cannot see the cost of backend `{name}`, unless it reports costs; give it a price"));
            } else if let Some(model) = unlisted {
                warnings.push(format!("cannot see the cost of {model:?} on backend `{name}`; give that model a price"));
            }
        }
        let longest_period = match budget.period {
            Some(Period::Month) => Duration::from_hours(31 * 24),
            Some(Period::Day) => Duration::from_hours(24),
            Some(Period::Hour) => Duration::from_hours(1),
            None => Duration::ZERO,
        };
        if self.retention.records < longest_period {
            warnings.push("has a longer period than `retention.records`, so a restart forgets some spend".into());
        }
        if budget.per == Per::Each(Attribute::Tenant) && self.tenants.is_empty() {
            warnings.push("is for each tenant, but there are no [tenants], so all traffic shares it".into());
        }
        warnings
    }

    fn prices_of(&self, backend: &Backend) -> impl Iterator<Item = &Price> {
        self.prices.0.iter().filter(|price| price.backend.as_ref().is_none_or(|only| *only == backend.name))
    }

    fn has_price(&self, backend: &Backend) -> bool {
        backend.hourly_usd.is_some() || backend.provider.is_some() || self.prices_of(backend).next().is_some()
    }
}

fn uses(route: &Route, backend: &String) -> bool {
    route.backends.contains(backend) || route.fallbacks.iter().any(|fallback| fallback.backend == *backend)
}

fn is_local(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

fn price_warning(price: &Price) -> Option<String> {
    let model = price.model.to_string();
    if price.standard.rates.input.is_none() {
        return Some(format!("the price of {model:?} has no `input`, so it will not apply; write 0 if input is free"));
    }
    if price.standard.rates.output.is_none() {
        return Some(format!("the price of {model:?} has no `output`, so it applies to embeddings alone"));
    }
    None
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

fn shadowing_warning(route: &Route, earlier_routes: &[Route]) -> Option<String> {
    let earlier = earlier_routes.iter().find(|earlier| shadows(earlier, route))?;
    Some(format!(
        "the route for {:?} is never reached, as the one for {:?} matches first",
        route.model.to_string(),
        earlier.model.to_string()
    ))
}

/// True if `earlier` matches every model that `later` does.
fn shadows(earlier: &Route, later: &Route) -> bool {
    let pattern = later.model.to_string();
    // A `?` matches the character `*` in the later pattern, but not everything that the `*` stands for.
    let is_uncertain = pattern.contains('*') && earlier.model.to_string().contains('?');
    earlier.model.matches(&pattern) && !is_uncertain
}
