//! Routes, as the order in which backends are tried.

use std::{sync::Arc, time::Duration};

use wildmatch::WildMatch;

use crate::config::{Config, Route};

/// Attempts for a request where there are several backends and no routes.
const DEFAULT_MAX_ATTEMPTS: u32 = 3;

/// Backends of equal rank: those of a route, or one fallback.
#[derive(Debug, Default)]
pub struct Tier {
    pub backends: Vec<String>,
    /// The model to ask for instead.
    pub model: Option<String>,
    pub is_fallback: bool,
}

impl Tier {
    pub fn shares_a_backend_with(&self, other: &Self) -> bool {
        self.backends.iter().any(|name| other.backends.contains(name))
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    pub pattern: Option<WildMatch>,
    pub tiers: Vec<Arc<Tier>>,
    pub max_attempts: u32,
    /// Only a request that cannot have reached the backend is sent again, and only to another instance.
    pub is_transparent: bool,
    pub first_token_timeout: Option<Duration>,
    pub stall_timeout: Option<Duration>,
    pub task_affinity: bool,
}

impl Plan {
    fn of_route(route: &Route) -> Self {
        let own = Tier { backends: route.backends.clone(), ..Tier::default() };
        let fallbacks = route.fallbacks.iter().map(|fallback| Tier {
            backends: vec![fallback.backend.clone()],
            model: fallback.model.clone(),
            is_fallback: true,
        });
        Self {
            pattern: Some(route.model.clone()),
            tiers: [own].into_iter().chain(fallbacks).map(Arc::new).collect(),
            max_attempts: route.max_attempts,
            is_transparent: false,
            first_token_timeout: route.first_token_timeout,
            stall_timeout: route.stall_timeout,
            task_affinity: route.task_affinity,
        }
    }

    /// Any of `backends`, with no deadlines.
    pub fn among(backends: Vec<String>) -> Self {
        Self {
            is_transparent: backends.len() == 1,
            tiers: vec![Arc::new(Tier { backends, ..Tier::default() })],
            max_attempts: DEFAULT_MAX_ATTEMPTS,
            ..Self::default()
        }
    }

    pub fn backends(&self) -> impl Iterator<Item = &String> {
        self.tiers.iter().flat_map(|tier| &tier.backends)
    }

    /// The backends that are no fallbacks.
    pub fn own_backends(&self) -> &[String] {
        &self.tiers[0].backends
    }
}

#[derive(Debug)]
pub struct Plans {
    /// Never empty.
    by_model: Vec<Arc<Plan>>,
    home: Arc<Plan>,
}

impl Plans {
    pub fn new(config: &Config) -> Self {
        let mut by_model: Vec<_> = config.routes.iter().map(Plan::of_route).map(Arc::new).collect();
        if by_model.is_empty() {
            by_model.push(Plan::among(config.backends.iter().map(|backend| backend.name.clone()).collect()).into());
        }
        let home = Plan::among(by_model[0].own_backends().iter().take(1).cloned().collect()).into();
        Self { by_model, home }
    }

    /// The first plan that serves `model`. A request that names none is for a backend to judge.
    pub fn for_model(&self, model: Option<&str>) -> Option<&Arc<Plan>> {
        let serves = |plan: &&Arc<Plan>| plan.pattern.as_ref().is_none_or(|glob| glob.matches(model.unwrap_or("")));
        self.by_model.iter().find(serves).or_else(|| model.is_none().then(|| &self.by_model[0]))
    }

    /// For calls that name no model, such as files and batches: these must reach the same backend every time.
    pub fn home(&self) -> &Arc<Plan> {
        &self.home
    }

    pub fn all(&self) -> &[Arc<Plan>] {
        &self.by_model
    }
}
