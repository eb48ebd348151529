//! The JSON form of a task, for the API and for exports.

use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::Task;

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // There is no `..`, so that a new field does not compile until it is either serialized or listed as left out.
        let Self {
            key,
            task_type,
            source,
            labels,
            settled,
            judgement,
            reason,
            calls,
            requests,
            attempts,
            started_at,
            ended_at,
            extra_cost,
            // These appear through the methods for cost and waste.
            priced_attempts: _,
            unpriced_requests: _,
            pending_requests: _,
            known_cost: _,
            failed_spend: _,
            // These appear through the methods for time, prompts and cache misses.
            is_tracked: _,
            pauses: _,
            prompts: _,
            cache_misses: _,
            priced_cache_misses: _,
            known_cache_miss_cost: _,
            // These are internal state for settling, metrics, spans and reports.
            reported_at: _,
            inferred: _,
            last_request: _,
            retry_until: _,
            expects_request: _,
            correlation_pending: _,
            due_at: _,
            counted: _,
            links: _,
            trace_session: _,
            dimensions: _,
        } = self;

        let time = self.time_split();
        let growth = self.prompt_growth();
        let mut task = serializer.serialize_struct("Task", 28)?;
        task.serialize_field("id", &key.id)?;
        task.serialize_field("tenant", &key.tenant)?;
        task.serialize_field("task_type", task_type)?;
        task.serialize_field("task_source", source)?;
        task.serialize_field("labels", labels)?;
        task.serialize_field("settled", settled)?;
        task.serialize_field("verdict", &judgement.map(|judgement| judgement.verdict))?;
        task.serialize_field("verdict_source", &judgement.map(|judgement| judgement.source))?;
        task.serialize_field("verdict_reason", reason)?;
        task.serialize_field("calls", calls)?;
        task.serialize_field("requests", requests)?;
        task.serialize_field("attempts", attempts)?;
        task.serialize_field("started_at", &format_args!("{started_at:.6}"))?;
        task.serialize_field("ended_at", &format_args!("{ended_at:.6}"))?;
        task.serialize_field("duration_ms", &self.duration())?;
        task.serialize_field("cost_usd", &self.cost())?;
        task.serialize_field("cost_final", &self.cost_is_final())?;
        task.serialize_field("cost_is_partial", &self.cost_is_partial())?;
        task.serialize_field("wasted_cost_usd", &self.wasted_cost())?;
        task.serialize_field("waste_usd", &self.cost().map(|_| self.waste()))?;
        task.serialize_field("model_ms", &time.map(|time| time.model))?;
        task.serialize_field("retry_wait_ms", &time.map(|time| time.retry_wait))?;
        task.serialize_field("between_calls_ms", &time.map(|time| time.between_calls))?;
        task.serialize_field("repeated_calls", &self.repeated_calls())?;
        task.serialize_field("first_input_tokens", &growth.map(|(first, _)| first))?;
        task.serialize_field("max_input_tokens", &growth.map(|(_, largest)| largest))?;
        task.serialize_field("cache_miss_cost_usd", &self.cache_miss_cost())?;
        task.serialize_field("extra_cost_usd", extra_cost)?;
        task.end()
    }
}
