//! The routes in the order of the file, and the search for the one that a model takes.

use std::{collections::HashMap, ops::Deref};

use super::Route;

/// Routes for exact names are indexed, so that a request's cost does not grow with their number.
#[derive(Clone, Debug, Default)]
pub struct RouteTable {
    routes: Vec<Route>,
    first_with_name: HashMap<String, usize>,
    with_wildcards: Vec<usize>,
}

impl RouteTable {
    /// Finds the first route that matches `model`. A request without a model takes the catch-all route, or else the
    /// first one, because the backend and not the proxy should decide whether to refuse it.
    pub fn position_of(&self, model: Option<&str>) -> Option<usize> {
        let name = model.unwrap_or_default();
        let exact = self.first_with_name.get(name).copied();
        let mut earlier =
            self.with_wildcards.iter().copied().take_while(|&position| exact.is_none_or(|at| position < at));
        let matching = earlier.find(|&position| self.routes[position].model.matches(name)).or(exact);
        if matching.is_none() && model.is_none() && !self.routes.is_empty() {
            return Some(0);
        }
        matching
    }
}

impl From<Vec<Route>> for RouteTable {
    fn from(routes: Vec<Route>) -> Self {
        let mut table = Self::default();
        for (position, route) in routes.iter().enumerate() {
            let pattern = route.model.pattern();
            if pattern.contains(['*', '?']) {
                table.with_wildcards.push(position);
            } else {
                table.first_with_name.entry(pattern).or_insert(position);
            }
        }
        Self { routes, ..table }
    }
}

impl Deref for RouteTable {
    type Target = [Route];

    fn deref(&self) -> &[Route] {
        &self.routes
    }
}
