//! What a provider bills beside plain input and output tokens.

use std::ops::{Index, IndexMut};

use serde::{Serialize, Serializer};

use super::{CodedEnum, Extra, Usage};

/// One value for each kind of `Extra`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extras<T>([T; Extra::ALL.len()]);

/// A turn that another model took inside one call. Its tokens are billed at that model's rates, and are not part of the
/// attempt's own counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OtherModel {
    pub model: Option<String>,
    /// True if it declined the request and the provider fell back to the model that served. An advisor has false.
    pub declined: bool,
    pub usage: Usage,
}

impl Extra {
    /// True if it is priced by the thousand. The others are tokens, which are priced by the million.
    pub fn is_fee(self) -> bool {
        matches!(self, Self::WebSearches | Self::FileSearches | Self::Requests)
    }

    /// The key of its rate in `[prices]`.
    pub fn rate_key(self) -> &'static str {
        match self {
            Self::WebSearches => "per_1k_web_searches",
            Self::FileSearches => "per_1k_file_searches",
            Self::Requests => "per_1k_requests",
            tokens => tokens.as_str(),
        }
    }
}

impl<T: Copy> Extras<T> {
    pub fn from_fn(mut value: impl FnMut(Extra) -> T) -> Self {
        Self(std::array::from_fn(|index| value(Extra::ALL[index])))
    }

    pub fn iter(&self) -> impl Iterator<Item = (Extra, T)> {
        Extra::ALL.iter().copied().zip(self.0)
    }
}

impl Extras<u32> {
    /// The kinds that were used, with their counts.
    pub fn used(&self) -> impl Iterator<Item = (Extra, u32)> {
        self.iter().filter(|(_, count)| *count > 0)
    }
}

impl<T> Index<Extra> for Extras<T> {
    type Output = T;

    fn index(&self, extra: Extra) -> &T {
        &self.0[extra as usize]
    }
}

impl<T> IndexMut<Extra> for Extras<T> {
    fn index_mut(&mut self, extra: Extra) -> &mut T {
        &mut self.0[extra as usize]
    }
}

impl Serialize for Extras<u32> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.used())
    }
}
