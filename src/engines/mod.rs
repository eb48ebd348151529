//! The `engines` module.
