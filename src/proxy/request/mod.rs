//! Reads a client's request: what it asks for, who sends it, which task it belongs to, and its body.

pub mod access;
pub mod body;
mod buffer;
mod buffered;
pub mod client;
pub mod decompress;
pub mod digest;
pub mod labels;
mod run_task;
mod target;
pub mod task_context;

pub use self::{
    buffer::{Allowance, TenantShare},
    buffered::{BufferedRequest, RequestBody},
    run_task::RunTask,
    target::{BackendCall, Charge, RoutedBy, Target},
};
