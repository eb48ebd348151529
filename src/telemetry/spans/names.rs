//! The attribute names of OpenTelemetry's conventions. They are kept in one place because the GenAI ones still change.
//!
//! They follow `semantic-conventions-genai` at `semconv-genai-dev/0.1.0-unreleased`, on top of 1.45.0.

use crate::{record::Api, wire::dialect};

pub const OWN_PREFIX: &str = "streamgauge";
pub const TASK_ID: &str = "streamgauge.task_id";

pub const OPERATION: &str = "gen_ai.operation.name";
pub const PROVIDER: &str = "gen_ai.provider.name";
pub const CONVERSATION: &str = "gen_ai.conversation.id";
pub const REQUEST_MODEL: &str = "gen_ai.request.model";
pub const STREAM: &str = "gen_ai.request.stream";
pub const MAX_TOKENS: &str = "gen_ai.request.max_tokens";
pub const TEMPERATURE: &str = "gen_ai.request.temperature";
pub const TOP_P: &str = "gen_ai.request.top_p";
pub const CHOICES: &str = "gen_ai.request.choice.count";
pub const REASONING_LEVEL: &str = "gen_ai.request.reasoning.level";
pub const RESPONSE_ID: &str = "gen_ai.response.id";
pub const RESPONSE_MODEL: &str = "gen_ai.response.model";
pub const FINISH_REASONS: &str = "gen_ai.response.finish_reasons";
pub const FIRST_CHUNK: &str = "gen_ai.response.time_to_first_chunk";
pub const INPUT_TOKENS: &str = "gen_ai.usage.input_tokens";
pub const CACHE_READ_TOKENS: &str = "gen_ai.usage.cache_read.input_tokens";
pub const CACHE_WRITE_TOKENS: &str = "gen_ai.usage.cache_write.input_tokens";
pub const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
pub const REASONING_TOKENS: &str = "gen_ai.usage.reasoning.output_tokens";

// Phoenix and Langfuse read these.
pub const SESSION: &str = "session.id";
pub const COST: &str = "gen_ai.usage.cost";
pub const PHOENIX_KIND: &str = "openinference.span.kind";
pub const LANGFUSE_TYPE: &str = "langfuse.observation.type";
pub const LANGFUSE_FIRST_TOKEN: &str = "langfuse.observation.completion_start_time";

pub const ERROR_TYPE: &str = "error.type";
pub const HTTP_METHOD: &str = "http.request.method";
pub const HTTP_ROUTE: &str = "http.route";
pub const HTTP_STATUS: &str = "http.response.status_code";
pub const URL_SCHEME: &str = "url.scheme";
pub const URL_PATH: &str = "url.path";
pub const SERVER_ADDRESS: &str = "server.address";
pub const SERVER_PORT: &str = "server.port";

pub fn operation(api: Api) -> &'static str {
    dialect::of(api).span_operation
}

pub fn route(api: Api) -> &'static str {
    dialect::of(api).span_route
}

/// Translates the price catalog's name for a provider. A backend without a provider gets the one that defined its API.
pub fn provider(configured: Option<&str>, api: Api) -> &str {
    match configured {
        Some("aws") => "aws.bedrock",
        Some("azure") => "azure.ai.openai",
        Some("google") => "gcp.gen_ai",
        Some("mistral") => "mistral_ai",
        Some("moonshotai") => "moonshot_ai",
        Some("x-ai") => "x_ai",
        Some(name) => name,
        None => dialect::of(api).span_provider,
    }
}
