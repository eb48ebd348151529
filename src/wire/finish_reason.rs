//! What a backend's finish reason says about the outcome of an answer.

use crate::record::Outcome;

/// The reasons that one backend's `finish_reasons` key adds to the built-in ones, with the outcome of each.
pub type FinishReasons = [(String, Outcome)];

#[rustfmt::skip]
const BUILT_IN: [(Outcome, &[&str]); 5] = [
    (Outcome::Ok, &[
        "stop", "end_turn", "tool_calls", "tool_use", "completed", "stop_sequence", "eos", "eos_token",
        "function_call", "pause_turn", "compaction", "complete", "tool_call",
    ]),
    (Outcome::Length, &[
        "length", "max_tokens", "max_output_tokens", "incomplete", "model_length", "model_context_window_exceeded",
        "error_limit", "max_messages", "reasoning_deadline_exceeded", "steered", "continuation",
    ]),
    (Outcome::ContentFilter, &[
        "content_filter", "content_filtered", "refusal", "safety", "recitation", "sensitive", "guardrail_intervened",
        "error_toxic", "blocklist", "prohibited_content", "spii", "model_armor", "image_safety",
        "image_prohibited_content", "image_recitation", "language", "escalation", "pup_limited_disabled",
    ]),
    (Outcome::MalformedToolCall, &[
        "malformed_function_call", "function_call_filter", "unexpected_tool_call", "malformed_tool_use",
        "too_many_tool_calls",
    ]),
    (Outcome::StreamError, &[
        "error", "failed", "abort", "aborted", "cancelled", "server_interrupted", "insufficient_system_resource",
        "network_error", "server_timeout", "timeout", "repetition", "schema_enforcement_failed",
        "malformed_model_output", "malformed_response", "missing_thought_signature", "no_image", "image_other",
    ]),
];

/// Failures that come from what the model wrote for this prompt, and say nothing of the backend's health.
const CAUSED_BY_REQUEST: [&str; 7] = [
    "repetition",
    "schema_enforcement_failed",
    "malformed_model_output",
    "malformed_response",
    "missing_thought_signature",
    "no_image",
    "image_other",
];

/// The outcome that `reason` stands for, in any letter case, or `None` if no list has it.
pub fn outcome_of(reason: &str, configured: &FinishReasons) -> Option<Outcome> {
    if let Some((_, outcome)) = configured.iter().find(|(known, _)| known.eq_ignore_ascii_case(reason)) {
        return Some(*outcome);
    }
    // Gemini's OpenAI route adds a detail after a colon, as in `content_filter: PROHIBITED_CONTENT`.
    let word = reason.split(':').next().unwrap_or(reason);
    let row = BUILT_IN.iter().find(|(_, reasons)| reasons.iter().any(|known| known.eq_ignore_ascii_case(word)));
    row.map(|(outcome, _)| *outcome)
}

pub fn is_caused_by_request(reason: &str) -> bool {
    CAUSED_BY_REQUEST.iter().any(|known| known.eq_ignore_ascii_case(reason))
}

/// Ranks the endings of an answer's choices, of which the worst becomes its outcome. An unknown one is `Unmeasured`.
pub fn severity(outcome: Outcome) -> u8 {
    match outcome {
        Outcome::StreamError => 5,
        Outcome::ContentFilter => 4,
        Outcome::MalformedToolCall => 3,
        Outcome::Unmeasured => 2,
        Outcome::Length => 1,
        _ => 0,
    }
}
