//! URL query parameters. A misspelt or repeated one is an error, because ignoring it would give a wrong figure.

use std::convert::Infallible;

use axum::{
    extract::FromRequestParts,
    http::{Uri, request::Parts},
};

use super::error::AdminError;

const REPEATABLE: [&str; 3] = ["where", "by", "invoice"];

/// The parameters of one request, in order. Those with an empty value, which forms send, are dropped.
#[derive(Clone, Debug, Default)]
pub struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn of(uri: &Uri) -> Self {
        let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned();
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str, &str) -> bool) {
        self.0.retain(|(name, value)| keep(name, value));
    }

    /// Fails if a parameter is not in `accepted`, or is repeated although it takes one value.
    pub fn allow(&self, accepted: &[&str]) -> Result<(), AdminError> {
        for (name, _) in self.pairs() {
            if !accepted.contains(&name) {
                let accepted = if accepted.is_empty() { "none".into() } else { accepted.join(", ") };
                return Err(AdminError::bad_parameter(format!("unknown parameter {name:?}; accepted: {accepted}")));
            }
            if !REPEATABLE.contains(&name) && self.all(name).count() > 1 {
                return Err(AdminError::bad_parameter(format!("the parameter {name:?} is given more than once")));
            }
        }
        Ok(())
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn all(&self, wanted: &str) -> impl Iterator<Item = &str> {
        self.pairs().filter(move |(name, _)| *name == wanted).map(|(_, value)| value)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next()
    }
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&request.uri))
    }
}
