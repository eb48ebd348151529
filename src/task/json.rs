//! A task as the API and exports give it.

use serde::{Serialize, Serializer, ser::SerializeStruct};

use super::Task;

impl Serialize for Task {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut task = serializer.serialize_struct("Task", 20)?;
        task.serialize_field("id", &self.key.id)?;
        task.serialize_field("tenant", &self.key.tenant)?;
        task.serialize_field("task_type", &self.task_type)?;
        task.serialize_field("task_source", &self.source)?;
        task.serialize_field("labels", &self.labels)?;
        task.serialize_field("settled", &self.settled)?;
        task.serialize_field("verdict", &self.judgement.map(|judgement| judgement.verdict))?;
        task.serialize_field("verdict_source", &self.judgement.map(|judgement| judgement.source))?;
        task.serialize_field("verdict_reason", &self.reason)?;
        task.serialize_field("calls", &self.calls)?;
        task.serialize_field("requests", &self.requests)?;
        task.serialize_field("attempts", &self.attempts)?;
        task.serialize_field("started_at", &format_args!("{:.6}", self.started_at))?;
        task.serialize_field("ended_at", &format_args!("{:.6}", self.ended_at))?;
        task.serialize_field("duration_ms", &self.duration())?;
        task.serialize_field("cost_usd", &self.cost())?;
        task.serialize_field("cost_final", &self.cost_is_final())?;
        task.serialize_field("cost_is_partial", &self.cost_is_partial())?;
        task.serialize_field("wasted_cost_usd", &self.wasted_cost())?;
        task.serialize_field("waste_usd", &self.cost().map(|_| self.waste()))?;
        task.end()
    }
}
