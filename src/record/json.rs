//! The public JSON of a record, as the API, exports and the access log give it. What did not happen is `null`.
//!
//! Each struct is destructured without `..`, so a new field does not compile until it is either written or ignored with
//! a reason.
#![deny(unused_variables)]

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{AppliedPrice, Attempt, Cost, EngineTimings, OtherModel, Record, Sampling, Stall, Usage};

impl Serialize for Record {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Record {
            id,
            call_id,
            task_id,
            task_source,
            tenant,
            task_type,
            labels,
            session_id,
            client,
            client_version,
            subagent,
            subagent_id,
            api,
            model,
            route,
            streamed,
            sampling,
            status,
            outcome,
            partial,
            arrived_at,
            arrival_clock,
            dispatch,
            first_byte,
            first_token,
            first_answer,
            last_token,
            total,
            token_events,
            gaps,
            max_gap,
            stalls,
            tpot,
            proxy_delay,
            client_blocked,
            client_rtt,
            client_first_token,
            prompt_hash,
            client_retry,
            caller_wait,
            cache_miss,
            trace,
            attempts,
            undelivered_token_events,
            // The JSON has its parts.
            error: _,
            // The JSON has `served`, which is derived from this and the outcome.
            answered: _,
            // This is an input to `tpot_ms`, and to a report's tokens per event.
            reasoning_hidden: _,
            // These two are inputs to retry correlation. The JSON has its results, `call_id` and `client_retry`.
            declared_retry: _,
            fingerprint: _,
            // These are inputs to conversations, repeated calls and cache misses.
            awaits_tool_result: _,
            continues_stored: _,
            outline: _,
        } = self;
        let Sampling { max_tokens, temperature, top_p, choices, reasoning_effort } = sampling;
        let last = self.last_attempt();
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", id)?;
        map.serialize_entry("task_id", task_id)?;
        map.serialize_entry("call_id", call_id)?;
        map.serialize_entry("tenant", tenant)?;
        map.serialize_entry("task_type", task_type)?;
        map.serialize_entry("task_source", task_source)?;
        map.serialize_entry("session_id", session_id)?;
        map.serialize_entry("labels", labels)?;
        map.serialize_entry("client", client)?;
        map.serialize_entry("client_version", client_version)?;
        map.serialize_entry("subagent", subagent)?;
        map.serialize_entry("subagent_id", subagent_id)?;
        map.serialize_entry("model", model)?;
        map.serialize_entry("route", route)?;
        map.serialize_entry("api", api)?;
        map.serialize_entry("streamed", streamed)?;
        map.serialize_entry("status", status)?;
        map.serialize_entry("outcome", outcome)?;
        map.serialize_entry("served", &self.is_served())?;
        map.serialize_entry("partial", partial)?;
        map.serialize_entry("backend", &last.map(|attempt| &attempt.backend))?;
        map.serialize_entry("served_model", &last.map(|attempt| &attempt.served_model))?;
        map.serialize_entry("service_tier", &last.map(|attempt| &attempt.service_tier))?;
        map.serialize_entry("backend_request_id", &last.map(|attempt| &attempt.backend_request_id))?;

        map.serialize_entry("arrived_at", &format_args!("{arrived_at:.6}"))?;
        map.serialize_entry("arrival_clock", arrival_clock)?;
        map.serialize_entry("dispatch_ms", dispatch)?;
        map.serialize_entry("first_byte_ms", first_byte)?;
        map.serialize_entry("first_token_ms", first_token)?;
        map.serialize_entry("first_answer_ms", first_answer)?;
        map.serialize_entry("last_token_ms", last_token)?;
        map.serialize_entry("total_ms", total)?;
        map.serialize_entry("token_events", token_events)?;
        let gaps_have_expired = gaps.is_empty() && max_gap.is_some();
        let retained_gaps = if gaps_have_expired { None } else { Some(gaps) };
        map.serialize_entry("gaps_ms", &retained_gaps)?;
        map.serialize_entry("max_gap_ms", max_gap)?;
        map.serialize_entry("stalls", stalls)?;
        map.serialize_entry("tpot_ms", tpot)?;
        map.serialize_entry("client_retry", client_retry)?;
        map.serialize_entry("caller_wait_ms", caller_wait)?;
        map.serialize_entry("proxy_delay_ms", proxy_delay)?;
        map.serialize_entry("client_blocked_ms", client_blocked)?;
        map.serialize_entry("client_rtt_ms", client_rtt)?;
        map.serialize_entry("client_first_token_ms", client_first_token)?;

        serialize_usage(&mut map, &self.usage())?;
        map.serialize_entry("usage_source", &self.usage_source())?;
        map.serialize_entry("cost_usd", &self.cost())?;
        map.serialize_entry("cost_source", &self.cost_source())?;
        map.serialize_entry("cost_final", &self.cost_is_final())?;
        map.serialize_entry("cost_is_partial", &self.cost_is_partial())?;
        map.serialize_entry("cache_miss_cause", &cache_miss.map(|miss| miss.cause))?;
        map.serialize_entry("cache_missed_tokens", &cache_miss.map(|miss| miss.tokens))?;
        map.serialize_entry("cache_miss_cost_usd", &self.cache_miss_cost())?;
        map.serialize_entry("cache_predecessor_id", &cache_miss.map(|miss| miss.predecessor))?;
        map.serialize_entry("cache_changed_message", &cache_miss.and_then(|miss| miss.changed_message))?;

        map.serialize_entry("max_tokens", max_tokens)?;
        map.serialize_entry("temperature", temperature)?;
        map.serialize_entry("top_p", top_p)?;
        map.serialize_entry("choices", choices)?;
        map.serialize_entry("reasoning_effort", reasoning_effort)?;
        map.serialize_entry("prompt_hash", prompt_hash)?;
        map.serialize_entry("trace_id", &trace.as_ref().map(|trace| format!("{:032x}", trace.trace_id)))?;
        map.serialize_entry("attempts", attempts)?;
        map.serialize_entry("error_cause", &self.error_cause())?;
        map.serialize_entry("error_code", &self.error_code())?;
        map.serialize_entry("error_message", &self.error_message())?;
        map.serialize_entry("undelivered_token_events", undelivered_token_events)?;
        map.serialize_entry("longest_silence_ms", &self.longest_silence())?;
        map.end()
    }
}

impl Serialize for Attempt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Attempt {
            backend,
            instance,
            model,
            served_model,
            service_tier,
            backend_request_id,
            response_id,
            finish_reason,
            concurrency,
            started,
            first_token,
            ended,
            status,
            outcome,
            engine,
            usage,
            usage_source,
            region,
            other_models,
            unknown_usage_field,
            backend_cost,
            cost,
            backoff,
            // The JSON has its parts.
            error: _,
            // The JSON shows this as the outcome `unmeasured`, beside the `finish_reason` itself.
            has_unknown_finish_reason: _,
            // This is an input to pricing. The JSON has its results, `cost_usd` and `cost_source`.
            has_unknown_usage: _,
        } = self;
        let EngineTimings { queue, prefill, decode } = engine;
        let Cost { usd, source, pending, price, extra_rates, other_models_usd, missing_price, catalog_date } = cost;
        let (hourly, rates) = match price {
            Some(AppliedPrice::Hourly(price)) => (Some(price), None),
            Some(AppliedPrice::Tokens(rates)) => (None, Some(rates)),
            None => (None, None),
        };
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("backend", backend)?;
        map.serialize_entry("instance", instance)?;
        map.serialize_entry("model", model)?;
        map.serialize_entry("served_model", served_model)?;
        map.serialize_entry("service_tier", service_tier)?;
        map.serialize_entry("backend_request_id", backend_request_id)?;
        map.serialize_entry("response_id", response_id)?;
        map.serialize_entry("concurrency", concurrency)?;
        map.serialize_entry("started_ms", started)?;
        map.serialize_entry("first_token_ms", first_token)?;
        map.serialize_entry("ended_ms", ended)?;
        map.serialize_entry("status", status)?;
        map.serialize_entry("outcome", outcome)?;
        map.serialize_entry("finish_reason", finish_reason)?;
        map.serialize_entry("engine_queue_ms", queue)?;
        map.serialize_entry("engine_prefill_ms", prefill)?;
        map.serialize_entry("engine_decode_ms", decode)?;
        serialize_usage(&mut map, usage)?;
        map.serialize_entry("usage_source", usage_source)?;
        map.serialize_entry("region", region)?;
        map.serialize_entry("other_models", other_models)?;
        map.serialize_entry("unknown_usage_field", unknown_usage_field)?;
        map.serialize_entry("cost_usd", usd)?;
        map.serialize_entry("cost_source", source)?;
        map.serialize_entry("cost_final", &!pending)?;
        map.serialize_entry("cost_is_partial", &self.cost_is_partial())?;
        map.serialize_entry("missing_price", missing_price)?;
        map.serialize_entry("backend_cost_usd", backend_cost)?;
        map.serialize_entry("hourly_usd", &hourly)?;
        map.serialize_entry("usd_per_million_tokens", &rates)?;
        map.serialize_entry("extra_rates_usd", extra_rates)?;
        map.serialize_entry("other_models_cost_usd", other_models_usd)?;
        map.serialize_entry("catalog_date", catalog_date)?;
        map.serialize_entry("error_cause", &self.error_cause())?;
        map.serialize_entry("error_code", &self.error_code())?;
        map.serialize_entry("error_message", &self.error_message())?;
        map.serialize_entry("backoff_ms", backoff)?;
        map.end()
    }
}

impl Serialize for OtherModel {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let OtherModel { model, declined, usage } = self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("model", model)?;
        map.serialize_entry("declined", declined)?;
        serialize_usage(&mut map, usage)?;
        map.end()
    }
}

impl Serialize for Stall {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Stall { at, gap, proxy, client } = *self;
        serializer.collect_map([
            ("at_ms", at),
            ("gap_ms", gap),
            ("backend_ms", self.backend()),
            ("proxy_ms", proxy),
            ("client_ms", client),
        ])
    }
}

fn serialize_usage<M: SerializeMap>(map: &mut M, usage: &Usage) -> Result<(), M::Error> {
    let Usage { input, cached_input, cache_write, cache_write_1h, output, reasoning, extras } = usage;
    map.serialize_entry("input_tokens", input)?;
    map.serialize_entry("cached_input_tokens", cached_input)?;
    map.serialize_entry("cache_write_tokens", cache_write)?;
    map.serialize_entry("cache_write_1h_tokens", cache_write_1h)?;
    map.serialize_entry("output_tokens", output)?;
    map.serialize_entry("reasoning_tokens", reasoning)?;
    map.serialize_entry("extra_usage", extras)
}
