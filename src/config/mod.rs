//! The program's settings, validated and with defaults filled in.
//!
//! The files form layers. None imports from a layer above its own, and there are no cycles within one:
//!
//! | Layer | Files | Job |
//! |---|---|---|
//! | 5 | `load`, `warnings` | The entry points. |
//! | 4 | `file`, `overrides`, `base_urls`, `safety` | The steps of a load: read the file, apply flags and variables, validate. |
//! | 3 | `backends`, `routes`, `prices`, `budgets`, `secrets`, `provider`, `labels`, `task_ids` | The readers of the larger sections. |
//! | 2 | `table`, `context`, `values`, `url` | Typed access to TOML values, and the parsers of single values. |
//! | 1 | `model`, `catalog`, `problems` | The resulting types, and the list of errors. |
//!
//! To add a key, add its field and default in `model`, read it in its section's reader, and describe it in
//! `docs/configuration.md`. A test fails until that page lists it.

mod backends;
mod base_urls;
mod budgets;
mod catalog;
mod context;
mod file;
mod labels;
mod load;
mod model;
mod overrides;
mod prices;
mod problems;
mod provider;
mod route_table;
mod routes;
mod safety;
mod secrets;
mod table;
mod task_ids;
#[cfg(test)]
mod tests;
mod url;
mod values;
mod warnings;

pub use self::{
    catalog::CatalogData, model::*, overrides::Sources, provider::provider_of_host, route_table::RouteTable,
    url::parse_http_url, values::parse_timezone,
};
