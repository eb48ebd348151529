//! Parameters and result rows.

use std::borrow::Cow;

use anyhow::Result;
use jiff::Timestamp;

use super::SqlError;
use crate::record::{Elapsed, RequestId, Usd};

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Int(i64),
    Real(f64),
    Text(Cow<'a, str>),
    Blob(Cow<'a, [u8]>),
}

/// Replaces each NUL with U+FFFD. PostgreSQL cannot store a NUL in text, and both databases should hold the same.
pub fn storable_text(text: &str) -> Cow<'_, str> {
    if text.contains('\0') { text.replace('\0', "\u{fffd}").into() } else { text.into() }
}

impl From<i64> for Value<'_> {
    fn from(int: i64) -> Self {
        Self::Int(int)
    }
}

/// A count that is too large for the database is stored as the largest that it can hold.
impl From<u64> for Value<'_> {
    fn from(count: u64) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }
}

impl From<bool> for Value<'_> {
    fn from(flag: bool) -> Self {
        Self::Int(flag.into())
    }
}

/// Durations are stored as microseconds.
impl From<Elapsed> for Value<'_> {
    fn from(elapsed: Elapsed) -> Self {
        elapsed.micros().into()
    }
}

/// Amounts are stored as decimal text, which both databases hold exactly at any size.
impl From<Usd> for Value<'_> {
    fn from(amount: Usd) -> Self {
        amount.to_string().into()
    }
}

impl From<String> for Value<'_> {
    fn from(text: String) -> Self {
        match storable_text(&text) {
            Cow::Borrowed(_) => Self::Text(text.into()),
            Cow::Owned(replaced) => Self::Text(replaced.into()),
        }
    }
}

impl From<f64> for Value<'_> {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

/// Times are stored as microseconds since 1970.
impl From<Timestamp> for Value<'_> {
    fn from(time: Timestamp) -> Self {
        Self::Int(time.as_microsecond())
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(storable_text(text))
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Blob(bytes.into())
    }
}

impl From<Vec<u8>> for Value<'_> {
    fn from(bytes: Vec<u8>) -> Self {
        Self::Blob(bytes.into())
    }
}

impl<'a> From<&'a RequestId> for Value<'a> {
    fn from(id: &'a RequestId) -> Self {
        id.as_bytes().as_slice().into()
    }
}

impl<T: Into<Self>> From<Option<T>> for Value<'_> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[derive(Clone, Copy)]
pub struct Row<'a>(pub(super) &'a [Value<'a>]);

impl<'a> Row<'a> {
    pub fn int(self, column: usize) -> Result<i64> {
        self.optional_int(column)?.ok_or_else(|| wrong_type(column))
    }

    pub fn optional_int(self, column: usize) -> Result<Option<i64>> {
        match self.0.get(column) {
            Some(Value::Int(int)) => Ok(Some(*int)),
            Some(Value::Null) => Ok(None),
            _ => Err(wrong_type(column)),
        }
    }

    pub fn optional_real(self, column: usize) -> Result<Option<f64>> {
        match self.0.get(column) {
            Some(Value::Real(real)) => Ok(Some(*real)),
            _ => Ok(self.optional_int(column)?.map(|int| int as f64)),
        }
    }

    pub fn time(self, column: usize) -> Result<Timestamp> {
        self.optional_time(column)?.ok_or_else(|| wrong_type(column))
    }

    pub fn optional_time(self, column: usize) -> Result<Option<Timestamp>> {
        let time = |micros| Timestamp::from_microsecond(micros).map_err(|_| wrong_type(column));
        self.optional_int(column)?.map(time).transpose()
    }

    pub fn text(self, column: usize) -> Result<&'a str> {
        self.optional_text(column)?.ok_or_else(|| wrong_type(column))
    }

    pub fn optional_text(self, column: usize) -> Result<Option<&'a str>> {
        match self.0.get(column) {
            Some(Value::Text(text)) => Ok(Some(text)),
            Some(Value::Null) => Ok(None),
            _ => Err(wrong_type(column)),
        }
    }

    /// Returns an empty slice for NULL.
    pub fn blob(self, column: usize) -> Result<&'a [u8]> {
        match self.0.get(column) {
            Some(Value::Blob(bytes)) => Ok(bytes),
            Some(Value::Null) => Ok(&[]),
            _ => Err(wrong_type(column)),
        }
    }

    /// Copies a value of any type.
    pub fn owned(self, column: usize) -> Value<'static> {
        match self.0.get(column) {
            None | Some(Value::Null) => Value::Null,
            Some(Value::Int(int)) => Value::Int(*int),
            Some(Value::Real(real)) => Value::Real(*real),
            Some(Value::Text(text)) => Value::Text(text.to_string().into()),
            Some(Value::Blob(bytes)) => bytes.to_vec().into(),
        }
    }

    pub fn request_id(self, column: usize) -> Result<RequestId> {
        self.blob(column)?.try_into().map(RequestId::from_bytes).map_err(|_| wrong_type(column))
    }
}

fn wrong_type(column: usize) -> anyhow::Error {
    SqlError::BadData(format!("the ledger is corrupt: column {column} of a row has the wrong type")).into()
}
