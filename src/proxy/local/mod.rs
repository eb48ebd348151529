//! What the proxy answers itself.

pub mod feedback;
pub mod models;
pub mod refusal;
