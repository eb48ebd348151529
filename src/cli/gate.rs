//! Ends a command that CI uses as a gate.

use anyhow::Result;

use crate::report::text;

/// The exit status of a gate that failed. It differs from those of an error (1) and of bad flags (2).
pub const EXIT_STATUS: u8 = 3;

/// The command worked, but the figures are not good enough.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct GateFailed(String);

/// Returns `GateFailed` if there are failures, and otherwise the result of printing. The failures come first, so that a
/// reader that closes the pipe early cannot make the gate pass.
pub fn conclude(printed: Result<()>, heading: &str, failures: &[String]) -> Result<()> {
    if failures.is_empty() {
        return printed;
    }
    let list: String = failures.iter().map(|failure| format!("\n  {}", text::for_terminal(failure))).collect();
    Err(GateFailed(format!("{heading}:{list}")).into())
}
