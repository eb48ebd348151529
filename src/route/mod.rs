//! The `route` module.
