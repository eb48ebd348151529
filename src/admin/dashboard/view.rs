//! The state of the dashboard: its page, window and filters. All of it lives in the URL.

use crate::admin::parameters::Parameters;

/// The parameters that links carry from page to page.
pub const FILTERS: [&str; 4] = ["since", "until", "by", "where"];

/// An entry of the top navigation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Section {
    pub path: &'static str,
    pub title: &'static str,
    /// True if the page's tables have a row for each value of `by`.
    pub is_grouped: bool,
}

pub const OVERVIEW: Section = Section { path: "/", title: "Overview", is_grouped: true };
pub const LATENCY: Section = Section { path: "/latency", title: "Latency", is_grouped: true };
pub const COST: Section = Section { path: "/cost", title: "Cost", is_grouped: true };
pub const BACKENDS: Section = Section { path: "/backends", title: "Backends", is_grouped: false };
pub const IN_FLIGHT: Section = Section { path: "/in-flight", title: "In flight", is_grouped: false };
pub const TASKS: Section = Section { path: "/tasks", title: "Tasks", is_grouped: false };
pub const REQUESTS: Section = Section { path: "/requests", title: "Requests", is_grouped: false };
pub const SECTIONS: [Section; 7] = [OVERVIEW, LATENCY, COST, BACKENDS, IN_FLIGHT, TASKS, REQUESTS];

/// The current page and its parameters. Links are made from it, so that they keep the filters.
#[derive(Clone)]
pub struct View {
    pub section: Section,
    pub parameters: Parameters,
}

impl View {
    /// Links to another page, with the same filters.
    pub fn link(&self, path: &str) -> Link {
        let filters = self.parameters.pairs().filter(|(name, _)| FILTERS.contains(name));
        Link { path: path.into(), pairs: filters.map(|(name, value)| (name.into(), value.into())).collect() }
    }

    /// Links to this page without its cursor, and so to the top of its list.
    pub fn current_link(&self) -> Link {
        let link = self.link(self.section.path);
        match self.parameters.get("list") {
            Some(list) => link.with("list", list),
            None => link,
        }
    }

    pub fn request_link(&self, id: crate::record::RequestId) -> Link {
        self.link(&format!("/requests/{id}"))
    }

    /// The id is a parameter because browsers rewrite some path segments, such as `..`.
    pub fn task_link(&self, tenant: Option<&str>, id: &str) -> Link {
        let link = self.link("/task").with("id", id);
        match tenant {
            Some(tenant) => link.with("tenant", tenant),
            None => link,
        }
    }
}

#[derive(Clone)]
pub struct Link {
    path: String,
    pairs: Vec<(String, String)>,
}

impl Link {
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self = self.without_pair(name, value);
        self.pairs.push((name.into(), value.into()));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.pairs.retain(|pair| pair.0 != name);
        self
    }

    pub fn without_pair(mut self, name: &str, value: &str) -> Self {
        self.pairs.retain(|pair| pair.0 != name || pair.1 != value);
        self
    }
}

impl maud::Render for Link {
    fn render(&self) -> maud::Markup {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        maud::html! { (self.path) @if !query.is_empty() { "?" (query) } }
    }
}
