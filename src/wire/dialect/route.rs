//! Finds a path among the routes that the families list.
//!
//! In a pattern, `{model}` stands for the model, `{stored}` for the id of a stored response, and `{}` for any other name.
//! Each takes up one segment, apart from a custom method such as `:generateContent` at its end.

use std::ops::Range;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::{Dialect, spec};
use crate::{
    record::{CodedEnum, Family},
    wire::request::id_from_path,
};

/// Colons and `@` stay as they are, since that is how providers write their models' names in paths.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b':').remove(b'@');

/// Routes that exist under each of some prefixes.
#[derive(Debug)]
pub(super) struct Mount {
    pub prefixes: &'static [&'static str],
    pub routes: &'static [Route],
}

#[derive(Debug)]
pub(super) struct Route {
    pub method: &'static str,
    pub path: &'static str,
    pub purpose: Purpose,
    /// `None` for the family's `other`.
    pub dialect: Option<&'static Dialect>,
}

/// What a call is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It is work for a model.
    Paid,
    /// It is work for a model, and its path asks for a stream.
    PaidStream,
    /// It costs nothing but is about one model, as counting tokens is.
    FreeForModel,
    Free,
    ModelList,
}

impl Route {
    pub const fn paid(path: &'static str, dialect: &'static Dialect) -> Self {
        Self { method: "POST", path, purpose: Purpose::Paid, dialect: Some(dialect) }
    }

    pub const fn paid_stream(path: &'static str, dialect: &'static Dialect) -> Self {
        Self { purpose: Purpose::PaidStream, ..Self::paid(path, dialect) }
    }

    /// A paid call whose answer is not understood.
    pub const fn paid_other(path: &'static str) -> Self {
        Self { purpose: Purpose::Paid, ..Self::free("POST", path) }
    }

    pub const fn free_for_model(path: &'static str) -> Self {
        Self { purpose: Purpose::FreeForModel, ..Self::free("POST", path) }
    }

    pub const fn free(method: &'static str, path: &'static str) -> Self {
        Self { method, path, purpose: Purpose::Free, dialect: None }
    }

    pub const fn model_list(path: &'static str) -> Self {
        Self { purpose: Purpose::ModelList, ..Self::free("GET", path) }
    }
}

/// How closely a path must follow a pattern.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// For deciding whether a path is forwarded at all. No backend can take a match for another route.
    Exact,
    /// For a path that is forwarded anyway, and must not escape being measured.
    Loose,
}

/// A route, with what its path named.
#[derive(Debug)]
pub struct Found {
    pub family: Family,
    pub purpose: Purpose,
    pub dialect: &'static Dialect,
    pub model: Option<ModelInPath>,
    pub stored_id: Option<String>,
}

/// A path that names a model.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelInPath {
    path: String,
    range: Range<usize>,
}

impl ModelInPath {
    pub fn name(&self) -> String {
        label(&self.path[self.range.clone()])
    }

    /// The same path for another model.
    pub fn path_with(&self, model: &str) -> String {
        let Range { start, end } = self.range;
        format!("{}{}{}", &self.path[..start], utf8_percent_encode(model, ESCAPED), &self.path[end..])
    }
}

/// The first route that takes this call. A HEAD or a browser's preflight is a free call to the route that it asks about.
pub fn find(method: &Method, path: &str, spelling: Spelling) -> Option<Found> {
    for &family in Family::ALL {
        let spec = spec(family);
        for (prefix, routes) in prefixes(family) {
            let Some(after_prefix) = Cursor::new(path, spelling).follow(prefix) else { continue };
            for route in routes {
                let is_enquiry = method == Method::OPTIONS || (method == Method::HEAD && route.method == "GET");
                if method != route.method && !is_enquiry {
                    continue;
                }
                let Some(end) = after_prefix.clone().follow(route.path).filter(|end| end.at == path.len()) else {
                    continue;
                };
                return Some(Found {
                    family,
                    purpose: if is_enquiry { Purpose::Free } else { route.purpose },
                    dialect: route.dialect.filter(|_| !is_enquiry).unwrap_or(spec.other),
                    model: end.model.map(|range| ModelInPath { path: path.to_owned(), range }),
                    stored_id: end.stored.map(|range| label(&path[range])),
                });
            }
        }
    }
    None
}

/// The family that has routes under this path's first segment, whose client has probably sent it.
pub fn family_near(path: &str) -> Option<Family> {
    let first = path.split('/').nth(1)?;
    let is_near = |&family: &Family| prefixes(family).any(|(prefix, _)| prefix.split('/').nth(1) == Some(first));
    Family::ALL.iter().copied().find(is_near)
}

fn prefixes(family: Family) -> impl Iterator<Item = (&'static str, &'static [Route])> {
    spec(family).mounts.iter().flat_map(|mount| mount.prefixes.iter().map(|&prefix| (prefix, mount.routes)))
}

/// How far a path has been matched, and where its names were.
#[derive(Clone)]
struct Cursor<'a> {
    path: &'a str,
    spelling: Spelling,
    at: usize,
    model: Option<Range<usize>>,
    stored: Option<Range<usize>>,
}

impl<'a> Cursor<'a> {
    fn new(path: &'a str, spelling: Spelling) -> Self {
        Self { path, spelling, at: 0, model: None, stored: None }
    }

    /// Moves past the segments of `pattern`. `None` if the path has others.
    fn follow(mut self, pattern: &str) -> Option<Self> {
        for wanted in pattern.split('/').skip(1) {
            let segment = self.path[self.at..].strip_prefix('/')?.split('/').next()?;
            let start = self.at + 1;
            self.at = start + segment.len();
            let Some((placeholder, suffix)) = wanted.split_once('}') else {
                if !self.is_same(segment, wanted) {
                    return None;
                }
                continue;
            };
            let name = self.without_custom_method(segment, suffix)?;
            let ends_path = start + name.len() == self.path.len();
            if name.is_empty() || (self.spelling == Spelling::Exact && !is_plain_name(name, ends_path)) {
                return None;
            }
            match placeholder {
                "{model" => self.model = Some(start..start + name.len()),
                "{stored" => self.stored = Some(start..start + name.len()),
                _ => {}
            }
        }
        Some(self)
    }

    /// `suffix` is empty, or a colon and a method. Some clients escape that colon.
    fn without_custom_method(&self, segment: &'a str, suffix: &str) -> Option<&'a str> {
        let Some(wanted) = suffix.strip_prefix(':') else { return Some(segment) };
        let (rest, method) = segment.split_at_checked(segment.len().checked_sub(wanted.len())?)?;
        let name = [":", "%3A", "%3a"].iter().find_map(|colon| rest.strip_suffix(colon));
        name.filter(|_| self.is_same(method, wanted))
    }

    fn is_same(&self, text: &str, wanted: &str) -> bool {
        match self.spelling {
            Spelling::Exact => text == wanted,
            Spelling::Loose => text.eq_ignore_ascii_case(wanted),
        }
    }
}

/// True if no way of decoding or tidying a path can make this name end the path early or climb out of its place.
fn is_plain_name(escaped: &str, ends_path: bool) -> bool {
    let name: Vec<u8> = percent_decode_str(escaped).collect();
    let is_plain = |byte: &u8| byte.is_ascii_graphic() && !br"%\;?#".contains(byte);
    // Only an ARN has slashes of its own.
    let may_have_slashes = name.starts_with(b"arn:");
    // At the end of a path, a colon would begin a custom method.
    let may_have_colons = !ends_path;
    name.iter().all(is_plain)
        && (may_have_colons || !name.contains(&b':'))
        && (may_have_slashes || !name.contains(&b'/'))
        && name.split(|&byte| byte == b'/').all(|part| part.iter().any(|&byte| byte != b'.'))
}

/// A name from a path, in the form that the same name from a body would have.
fn label(escaped: &str) -> String {
    id_from_path(&percent_decode_str(escaped).decode_utf8_lossy()).replace(char::is_control, "?")
}
