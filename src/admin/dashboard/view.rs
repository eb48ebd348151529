//! The state of the dashboard: its page, window and filters. All of it lives in the URL.

use std::{collections::BTreeSet, fmt};

use anyhow::{Context, Result, anyhow};
use axum::http::Uri;
use jiff::{Timestamp, tz::TimeZone};

use crate::{
    admin::parameters::Parameters,
    config::{Config, parse_timezone},
    report::{Dimension, Filter, Window},
};

/// The parameters that links carry from page to page.
pub const FILTERS: [&str; 5] = ["since", "until", "by", "where", "tz"];
/// The parameters that say which list a page shows, and in which order.
pub const LIST_CHOICES: [&str; 3] = ["list", "sort", "order"];
/// The most that the parameter `rows` can ask for.
pub const MAX_ROWS: usize = 10_000;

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

/// The search's results and the pages of errors belong to no entry.
pub const ELSEWHERE: Section = Section { path: "/", title: "streamgauge", is_grouped: false };

/// The current page and its parameters. Links are made from it, so that they keep the filters.
#[derive(Clone)]
pub struct View {
    pub section: Section,
    /// These leave out the rejected filters, so that no link carries them on.
    pub parameters: Parameters,
    pub rejected: Vec<Rejected>,
    pub zone: TimeZone,
    /// The labels that the form offers to group by.
    pub label_names: BTreeSet<String>,
    /// The way from this page to the first one, such as `../`. Links are relative, so that they work under any prefix
    /// that a proxy in front adds.
    root: String,
}

/// A filter that could not be read.
#[derive(Clone)]
pub struct Rejected {
    pub name: String,
    pub value: String,
    pub reason: String,
}

impl View {
    pub fn new(section: Section, uri: &Uri, config: &Config) -> Self {
        let mut parameters = Parameters::of(uri);
        let zone = parameters.get("tz").and_then(|name| parse_timezone(name).ok()).unwrap_or(config.timezone.clone());
        let window = Window::parse(parameters.get("since"), parameters.get("until"), &zone, Timestamp::now());
        let mut rejected = Vec::new();
        parameters.retain(|name, value| {
            let Err(reason) = check_filter(name, value, &window) else { return true };
            rejected.push(Rejected { name: name.to_owned(), value: value.to_owned(), reason: format!("{reason:#}") });
            false
        });
        let root = match uri.path().matches('/').count() {
            0 | 1 => "./".to_owned(),
            slashes => "../".repeat(slashes - 1),
        };
        Self { section, parameters, rejected, zone, label_names: BTreeSet::new(), root }
    }

    /// Returns how many rows a table shows.
    pub fn rows(&self, default: usize) -> Result<usize> {
        let Some(text) = self.parameters.get("rows") else { return Ok(default) };
        let rows = text.parse().ok().filter(|rows| (1..=MAX_ROWS).contains(rows));
        rows.with_context(|| format!("rows: {text:?} is not a number from 1 to {MAX_ROWS}"))
    }

    /// Links to `path` with no parameter.
    pub fn bare_link(&self, path: &str) -> Link {
        Link { path: format!("{}{}", self.root, path.trim_start_matches('/')), pairs: Vec::new() }
    }

    /// Links to another page, with the same filters.
    pub fn link(&self, path: &str) -> Link {
        self.keeping(&FILTERS, self.bare_link(path))
    }

    /// Links to this page without its cursor, and so to the top of its list.
    pub fn current_link(&self) -> Link {
        self.keeping(&LIST_CHOICES, self.link(self.section.path))
    }

    /// Adds this page's values of the parameters `names` to a link.
    pub fn keeping(&self, names: &[&str], link: Link) -> Link {
        let kept = self.parameters.pairs().filter(|(name, _)| names.contains(name));
        kept.fold(link, |link, (name, value)| link.with(name, value))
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

/// The two ends of a window are rejected together, since either may be the one at fault.
fn check_filter(name: &str, value: &str, window: &Result<Window>) -> Result<()> {
    match name {
        "since" | "until" => window.as_ref().map(drop).map_err(|error| anyhow!("{error:#}")),
        "by" => Dimension::parse_list(&[value]).map(drop),
        "where" => Filter::parse(&[value], TimeZone::UTC).map(drop),
        "tz" => parse_timezone(value).map(drop).map_err(|message| anyhow!(message)),
        _ => Ok(()),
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

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        let separator = if query.is_empty() { "" } else { "?" };
        write!(f, "{}{separator}{query}", self.path)
    }
}
