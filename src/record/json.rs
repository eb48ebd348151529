//! A record as the API, exports and the access log give it. What did not happen is `null`.

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{AppliedPrice, Attempt, Record, Stall, Usage};

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let last = self.last_attempt();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("task_id", &self.task_id)?;
        map.serialize_entry("call_id", &self.call_id)?;
        map.serialize_entry("tenant", &self.tenant)?;
        map.serialize_entry("task_type", &self.task_type)?;
        map.serialize_entry("task_source", &self.task_source)?;
        map.serialize_entry("session_id", &self.session_id)?;
        map.serialize_entry("labels", &self.labels)?;
        map.serialize_entry("model", &self.model)?;
        map.serialize_entry("route", &self.route)?;
        map.serialize_entry("api", &self.api)?;
        map.serialize_entry("streamed", &self.streamed)?;
        map.serialize_entry("status", &self.status)?;
        map.serialize_entry("outcome", &self.outcome)?;
        map.serialize_entry("served", &self.is_served())?;
        map.serialize_entry("partial", &self.partial)?;
        map.serialize_entry("backend", &last.map(|attempt| &attempt.backend))?;
        map.serialize_entry("served_model", &last.map(|attempt| &attempt.served_model))?;
        map.serialize_entry("service_tier", &last.map(|attempt| &attempt.service_tier))?;
        map.serialize_entry("backend_request_id", &last.map(|attempt| &attempt.backend_request_id))?;

        map.serialize_entry("arrived_at", &format_args!("{:.6}", self.arrived_at))?;
        map.serialize_entry("arrival_clock", &self.arrival_clock)?;
        map.serialize_entry("dispatch_ms", &self.dispatch)?;
        map.serialize_entry("first_byte_ms", &self.first_byte)?;
        map.serialize_entry("first_token_ms", &self.first_token)?;
        map.serialize_entry("first_answer_ms", &self.first_answer)?;
        map.serialize_entry("last_token_ms", &self.last_token)?;
        map.serialize_entry("total_ms", &self.total)?;
        map.serialize_entry("token_events", &self.token_events)?;
        let gaps_have_expired = self.gaps.is_empty() && self.max_gap.is_some();
        map.serialize_entry("gaps_ms", &(!gaps_have_expired).then_some(&self.gaps))?;
        map.serialize_entry("max_gap_ms", &self.max_gap)?;
        map.serialize_entry("stalls", &self.stalls)?;
        map.serialize_entry("tpot_ms", &self.tpot)?;
        map.serialize_entry("client_retry", &self.client_retry)?;
        map.serialize_entry("caller_wait_ms", &self.caller_wait)?;
        map.serialize_entry("proxy_delay_ms", &self.proxy_delay)?;
        map.serialize_entry("client_blocked_ms", &self.client_blocked)?;
        map.serialize_entry("client_rtt_ms", &self.client_rtt)?;
        map.serialize_entry("client_first_token_ms", &self.client_first_token)?;

        token_counts(&mut map, self.usage())?;
        map.serialize_entry("usage_source", &self.usage_source())?;
        map.serialize_entry("cost_usd", &self.cost())?;
        map.serialize_entry("cost_source", &self.cost_source())?;
        map.serialize_entry("cost_final", &self.cost_is_final())?;

        map.serialize_entry("max_tokens", &self.sampling.max_tokens)?;
        map.serialize_entry("temperature", &self.sampling.temperature)?;
        map.serialize_entry("top_p", &self.sampling.top_p)?;
        map.serialize_entry("choices", &self.sampling.choices)?;
        map.serialize_entry("reasoning_effort", &self.sampling.reasoning_effort)?;
        map.serialize_entry("prompt_hash", &self.prompt_hash)?;
        map.serialize_entry("trace_id", &self.trace.as_ref().map(|trace| format!("{:032x}", trace.trace_id)))?;
        map.serialize_entry("attempts", &self.attempts)?;
        map.end()
    }
}

impl Serialize for Attempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (hourly, rates) = match self.cost.price {
            Some(AppliedPrice::Hourly(price)) => (Some(price), None),
            Some(AppliedPrice::Tokens(rates)) => (None, Some(rates)),
            None => (None, None),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("backend", &self.backend)?;
        map.serialize_entry("instance", &self.instance)?;
        map.serialize_entry("model", &self.model)?;
        map.serialize_entry("served_model", &self.served_model)?;
        map.serialize_entry("service_tier", &self.service_tier)?;
        map.serialize_entry("backend_request_id", &self.backend_request_id)?;
        map.serialize_entry("response_id", &self.response_id)?;
        map.serialize_entry("concurrency", &self.concurrency)?;
        map.serialize_entry("started_ms", &self.started)?;
        map.serialize_entry("first_token_ms", &self.first_token)?;
        map.serialize_entry("ended_ms", &self.ended)?;
        map.serialize_entry("status", &self.status)?;
        map.serialize_entry("outcome", &self.outcome)?;
        map.serialize_entry("finish_reason", &self.finish_reason)?;
        map.serialize_entry("engine_queue_ms", &self.engine.queue)?;
        map.serialize_entry("engine_prefill_ms", &self.engine.prefill)?;
        map.serialize_entry("engine_decode_ms", &self.engine.decode)?;
        token_counts(&mut map, self.usage)?;
        map.serialize_entry("usage_source", &self.usage_source)?;
        map.serialize_entry("cost_usd", &self.cost.usd)?;
        map.serialize_entry("cost_source", &self.cost.source)?;
        map.serialize_entry("cost_final", &!self.cost.pending)?;
        map.serialize_entry("backend_cost_usd", &self.backend_cost)?;
        map.serialize_entry("hourly_usd", &hourly)?;
        map.serialize_entry("usd_per_million_tokens", &rates)?;
        map.end()
    }
}

impl Serialize for Stall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map([
            ("at_ms", self.at),
            ("gap_ms", self.gap),
            ("backend_ms", self.backend()),
            ("proxy_ms", self.proxy),
            ("client_ms", self.client),
        ])
    }
}

fn token_counts<M: SerializeMap>(map: &mut M, usage: Usage) -> Result<(), M::Error> {
    map.serialize_entry("input_tokens", &usage.input)?;
    map.serialize_entry("cached_input_tokens", &usage.cached_input)?;
    map.serialize_entry("cache_write_tokens", &usage.cache_write)?;
    map.serialize_entry("cache_write_1h_tokens", &usage.cache_write_1h)?;
    map.serialize_entry("output_tokens", &usage.output)?;
    map.serialize_entry("reasoning_tokens", &usage.reasoning)
}
