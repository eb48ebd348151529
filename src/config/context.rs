//! The state that the steps of one load share.

use std::{
    cell::{Cell, RefCell},
    path::Path,
};

use super::{catalog::CatalogData, problems::Problems};

/// Looks up an environment variable. Tests pass their own, since the process's variables are shared between threads.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Serving,
    /// The command only uses the ledger, so secrets are not looked up and listeners are not validated.
    LedgerOnly,
    /// Like `LedgerOnly`, but `catalog_file` is read.
    Pricing,
}

/// Owns the errors of one load, and the facts about the file that `Config` does not keep.
///
/// `file::read` fills it, `overrides::apply` amends it and `safety::check` reads it, in that order. The load ends with
/// `problems.into_result()`.
pub struct LoadContext<'a> {
    pub problems: Problems<'a>,
    pub environment: Environment<'a>,
    /// The directory of the file, against which relative paths are resolved.
    pub base_dir: &'a Path,
    /// The byte offset of `listen` in the file. It is `None` if the key is absent or overridden.
    pub listen_offset: Cell<Option<usize>>,
    pub admin_listen_offset: Cell<Option<usize>>,
    /// True if the file names an admin token, even one that could not be read.
    pub names_admin_token: Cell<bool>,
    /// The catalog that `provider` is checked against. It is `None` if the file names one that was not read.
    pub catalog: RefCell<Option<CatalogData>>,
    purpose: Purpose,
}

impl<'a> LoadContext<'a> {
    pub fn new(path: &'a Path, text: &'a str, purpose: Purpose, environment: Environment<'a>) -> Self {
        Self {
            problems: Problems::new(path, text),
            environment,
            base_dir: path.parent().unwrap_or(Path::new("")),
            listen_offset: Cell::new(None),
            admin_listen_offset: Cell::new(None),
            names_admin_token: Cell::new(false),
            catalog: Some(CatalogData::bundled()).into(),
            purpose,
        }
    }

    pub fn needs_catalog(&self) -> bool {
        self.purpose != Purpose::LedgerOnly
    }

    pub fn is_serving(&self) -> bool {
        self.purpose == Purpose::Serving
    }
}
