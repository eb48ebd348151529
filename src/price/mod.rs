//! The `price` module.
