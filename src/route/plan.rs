//! Turns the configuration's routes into plans: the order in which backends are tried for a request.

#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use super::attempt::RequestKind;
use crate::{
    config::{self, Backend, Config, Route},
    ports::Holder,
    record::{CodedEnum, Family},
    wire::dialect,
};

/// The attempts that a request gets where there are several backends and no routes.
const DEFAULT_MAX_ATTEMPTS: u32 = 3;

/// Backends of equal rank: those of a route, or one fallback.
#[derive(Debug, Default)]
pub struct Tier {
    pub backends: Vec<String>,
    /// The model to ask for in place of the requested one.
    pub model: Option<String>,
    /// A client's own key is not meant for a fallback, and never goes to one.
    pub is_fallback: bool,
}

impl Tier {
    pub fn shares_a_backend_with(&self, other: &Self) -> bool {
        self.backends.iter().any(|name| other.backends.contains(name))
    }
}

/// A route as it applies to one family of APIs, without the backends that do not serve that family.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The route's `model` pattern.
    pub pattern: Option<String>,
    /// The first tier holds the route's own backends, and may be empty.
    pub tiers: Vec<Arc<Tier>>,
    pub max_attempts: u32,
    /// True if a request is never sent again once a backend may have worked on it.
    pub is_transparent: bool,
    /// False if the plan can only ever lead to one instance.
    pub has_alternatives: bool,
    pub first_token_timeout: Option<Duration>,
    pub max_hold: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub task_affinity: bool,
}

impl Plan {
    fn of_route(route: &Route, serving: &[&Backend]) -> Self {
        let serves = |name: &String| serving.iter().any(|backend| backend.name == *name);
        let own =
            Tier { backends: route.backends.iter().filter(|name| serves(name)).cloned().collect(), ..Tier::default() };
        let fallbacks = route.fallbacks.iter().filter(|fallback| serves(&fallback.backend)).map(|fallback| Tier {
            backends: vec![fallback.backend.clone()],
            model: fallback.model.clone(),
            is_fallback: true,
        });
        Self {
            pattern: Some(route.model.to_string()),
            max_attempts: route.max_attempts,
            first_token_timeout: route.first_token_timeout,
            max_hold: route.max_hold,
            stall_timeout: route.stall_timeout,
            task_affinity: route.task_affinity,
            ..Self::of_tiers([own].into_iter().chain(fallbacks).collect(), serving)
        }
    }

    fn of_tiers(tiers: Vec<Tier>, serving: &[&Backend]) -> Self {
        let names: Vec<_> = tiers.iter().flat_map(|tier| &tier.backends).collect();
        let has_discovery = serving.iter().any(|backend| backend.discover_dns && names.contains(&&backend.name));
        Self {
            has_alternatives: names.len() > 1 || has_discovery,
            tiers: tiers.into_iter().map(Arc::new).collect(),
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            ..Self::default()
        }
    }

    /// A plan for any of `backends`, with no deadlines.
    pub fn among<'a>(backends: impl IntoIterator<Item = &'a Backend>) -> Self {
        let backends: Vec<_> = backends.into_iter().collect();
        let tier = Tier { backends: backends.iter().map(|backend| backend.name.clone()).collect(), ..Tier::default() };
        Self { is_transparent: backends.len() == 1, ..Self::of_tiers(vec![tier], &backends) }
    }

    /// This plan with one more fallback at its end.
    pub fn with_last_resort(&self, backend: &str) -> Self {
        let mut plan = Self { has_alternatives: true, ..self.clone() };
        plan.tiers.push(Arc::new(Tier { backends: vec![backend.into()], model: None, is_fallback: true }));
        plan
    }

    fn backends(&self) -> impl Iterator<Item = &String> {
        self.tiers.iter().flat_map(|tier| &tier.backends)
    }

    pub fn uses(&self, backend: &str) -> bool {
        self.backends().any(|name| name == backend)
    }

    /// The backends that are not fallbacks.
    pub fn own_backends(&self) -> &[String] {
        &self.tiers[0].backends
    }
}

/// How likely it is that a call of some family that names no model is meant for a backend, likeliest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Declared,
    Possible,
    /// The backend's provider is known to have another API.
    Foreign,
}

impl Fit {
    fn of(backend: &Backend, family: Family) -> Self {
        if backend.apis.is_some() {
            return Self::Declared;
        }
        let Some(provider) = backend.provider.as_deref() else { return Self::Possible };
        match (family, provider) {
            _ if dialect::spec(family).provider == Some(provider) => Self::Declared,
            (Family::OpenAi, "anthropic") => Self::Foreign,
            // Most other providers have modelled their API on OpenAI's.
            (Family::OpenAi, _) => Self::Possible,
            _ => Self::Foreign,
        }
    }
}

/// The plans of one family of APIs.
#[derive(Debug)]
struct FamilyPlans {
    /// One for each route, or a single one where there are no routes.
    by_route: Vec<Arc<Plan>>,
    /// For a request that is for a model but names none.
    unnamed: Arc<Plan>,
    /// For calls such as files and batches, which must reach the same backend every time.
    home: Arc<Plan>,
    /// True if the `apis` or the `provider` of the home's backend names this family.
    home_is_declared: bool,
    /// For finding a stored response. Its own backends are those of the route that `home` belongs to.
    everywhere: Arc<Plan>,
}

impl FamilyPlans {
    fn new(config: &Config, family: Family) -> Self {
        let serving: Vec<&Backend> = config.backends.iter().map(|backend| &**backend).collect();
        let serving: Vec<_> = serving.into_iter().filter(|backend| backend.serves(family)).collect();
        let mut by_route: Vec<_> =
            config.routes.iter().map(|route| Arc::new(Plan::of_route(route, &serving))).collect();
        if by_route.is_empty() {
            by_route.push(Plan::among(serving.iter().copied()).into());
        }
        let fit = |name: &String| serving.iter().find(|backend| backend.name == *name).map(|one| Fit::of(one, family));
        let is_foreign = |name: &String| fit(name) == Some(Fit::Foreign);

        // The first of the best-fitting backends is the home, and a fallback is that only if nothing else serves.
        let placements = by_route.iter().flat_map(|plan| &plan.tiers);
        let placements = placements.flat_map(|tier| tier.backends.iter().map(move |name| (tier, name)));
        let Some((home_tier, home_name)) = placements.min_by_key(|(tier, name)| (tier.is_fallback, fit(name))) else {
            let nowhere = Arc::new(Plan::among([]));
            return Self {
                by_route,
                unnamed: nowhere.clone(),
                home: nowhere.clone(),
                home_is_declared: false,
                everywhere: nowhere,
            };
        };
        let tier_of = |backends: Vec<String>| Tier { backends, model: None, is_fallback: home_tier.is_fallback };
        let home = Plan { is_transparent: true, ..Plan::of_tiers(vec![tier_of(vec![home_name.clone()])], &serving) };
        let home = Arc::new(home);

        let is_meant = |name: &&String| *name == home_name || !is_foreign(name);
        let meant = tier_of(home_tier.backends.iter().filter(is_meant).cloned().collect());
        let is_other = |name: &&String| !meant.backends.contains(name) && !is_foreign(name);
        let others = serving.iter().map(|backend| &backend.name).filter(is_other).cloned().collect();
        let others = Tier { backends: others, model: None, is_fallback: true };
        let everywhere = Plan::of_tiers(vec![meant, others], &serving).into();

        let default_route = &by_route[config.routes.position_of(None).unwrap_or(0)];
        let own = default_route.own_backends();
        let has_better_home = own.is_empty() || (own.iter().any(is_foreign) && !is_foreign(home_name));
        let unnamed = if has_better_home { home.clone() } else { default_route.clone() };
        let home_is_declared = fit(home_name) == Some(Fit::Declared);
        Self { by_route, unnamed, home, home_is_declared, everywhere }
    }
}

/// All the plans of one configuration. A reload makes new ones.
#[derive(Debug)]
pub struct Plans {
    routes: config::RouteTable,
    /// In the order of `Family::ALL`.
    families: Vec<FamilyPlans>,
    all: Vec<Arc<Plan>>,
}

impl Plans {
    pub fn new(config: &Config) -> Self {
        let families: Vec<_> = Family::ALL.iter().map(|&family| FamilyPlans::new(config, family)).collect();
        let all = families.iter().flat_map(|plans| plans.by_route.clone()).collect();
        Self { routes: config.routes.clone(), families, all }
    }

    fn of(&self, family: Family) -> &FamilyPlans {
        &self.families[family as usize]
    }

    /// `None` if no route matches the model, or if the first that does has no backend for the family.
    pub fn for_request(&self, family: Family, kind: RequestKind, model: Option<&str>) -> Option<&Arc<Plan>> {
        let plans = self.of(family);
        let plan = match model {
            Some(_) if self.routes.is_empty() => &plans.by_route[0],
            Some(_) => &plans.by_route[self.routes.position_of(model)?],
            None if kind == RequestKind::Measured => &plans.unnamed,
            // A call such as image generation keeps nothing at its backend, so it needs no fixed home.
            None if kind == RequestKind::Unmeasured && !plans.home_is_declared => &plans.unnamed,
            None => &plans.home,
        };
        plan.backends().next()?;
        Some(plan)
    }

    /// The plan for a request that names a stored response and no model. It follows the route that the response took,
    /// so that the client's own key goes where it went then. `None` if only one instance could hold the response.
    pub fn for_stored(&self, family: Family, holder: Option<&Holder>) -> Option<&Arc<Plan>> {
        let everywhere = &self.of(family).everywhere;
        if !everywhere.has_alternatives {
            return None;
        }
        if let Some(holder) = holder
            && let Some(original) = self.for_request(family, RequestKind::Measured, holder.model.as_deref())
            && original.uses(&holder.endpoint.backend)
        {
            return Some(original);
        }
        Some(everywhere)
    }

    /// True if a client's own key is meant for this backend even when its request names no model.
    pub fn is_default_backend(&self, family: Family, backend: &String) -> bool {
        let tier = &self.of(family).everywhere.tiers[0];
        !tier.is_fallback && tier.backends.contains(backend)
    }

    /// False if no route leads to a backend that serves the family.
    pub fn serve(&self, family: Family) -> bool {
        !self.of(family).home.own_backends().is_empty()
    }

    /// False if every model takes the same plan.
    pub fn depend_on_model(&self) -> bool {
        self.routes.first().is_some_and(|route| route.model.pattern() != "*")
    }

    pub fn of_routes(&self, family: Family) -> &[Arc<Plan>] {
        &self.of(family).by_route
    }

    /// The plans of all routes, in every family.
    pub fn all(&self) -> &[Arc<Plan>] {
        &self.all
    }
}
