//! A snapshot of the requests that have not ended.

use std::{borrow::Cow, net::SocketAddr, sync::Arc};

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::{
    config::Backend,
    ports::InstanceStatus,
    record::{Elapsed, RequestId, TaskKey},
};

/// The field names are those of `/api/v1/in-flight`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct InFlight {
    /// The oldest comes first.
    pub requests: Vec<InFlightRequest>,
    /// True if a relay thread did not answer in time, so that its requests are missing.
    pub incomplete: bool,
}

/// Times count from the request's arrival. Its names are shared, so that a relay thread can copy it without allocating.
#[derive(Clone, Debug, Default)]
pub struct InFlightRequest {
    pub id: RequestId,
    /// It is `None` if the client named no task.
    pub named_task: Option<Arc<str>>,
    pub tenant: Option<Arc<str>>,
    pub model: Option<Arc<str>>,
    pub streamed: bool,
    /// How many attempts have begun.
    pub attempts: u32,
    /// It is `None` before the first attempt, and between two.
    pub attempt: Option<CurrentAttempt>,
    pub age: Elapsed,
    pub token_events: u32,
    pub last_token: Option<Elapsed>,
    /// True if output is waiting for the client to take it.
    pub awaits_client: bool,
}

#[derive(Clone, Debug)]
pub struct CurrentAttempt {
    pub backend: Arc<Backend>,
    pub address: Option<SocketAddr>,
    pub started: Elapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestState {
    /// No backend has the request: it is being uploaded, or it waits for a budget, for room or for a retry.
    Queued,
    /// A backend has it, and no token has been delivered.
    Waiting,
    Streaming,
}

impl RequestState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Queued => "queued",
            Self::Waiting => "waiting",
            Self::Streaming => "streaming",
        }
    }
}

impl InFlightRequest {
    /// A stream that has had no token for this long is overdue, and so is a request that is still queued.
    pub const STREAM_OVERDUE: Elapsed = Elapsed::from_millis(10_000);
    /// An answer that is not streamed is silent until it is whole, so it gets longer.
    const WHOLE_OVERDUE: Elapsed = Elapsed::from_millis(120_000);

    pub fn task_id(&self) -> Cow<'_, str> {
        self.named_task.as_deref().map_or_else(|| self.id.to_string().into(), Cow::from)
    }

    pub fn is_of_task(&self, task: &TaskKey) -> bool {
        self.tenant.as_deref() == task.tenant.as_deref() && self.task_id() == task.id
    }

    pub fn backend(&self) -> Option<&str> {
        Some(&self.attempt.as_ref()?.backend.name)
    }

    pub fn is_on(&self, instance: &InstanceStatus) -> bool {
        let Some(attempt) = &self.attempt else { return false };
        attempt.backend.name == instance.endpoint.backend && attempt.address == instance.address
    }

    pub fn state(&self) -> RequestState {
        match (self.last_token, &self.attempt) {
            (Some(_), _) => RequestState::Streaming,
            (None, Some(_)) => RequestState::Waiting,
            (None, None) => RequestState::Queued,
        }
    }

    /// The time since the last token was delivered, or since the arrival if none has been.
    pub fn silence(&self) -> Elapsed {
        self.age - self.last_token.unwrap_or_default()
    }

    /// A client that has stopped reading is not waiting for anything.
    pub fn is_overdue(&self) -> bool {
        !self.awaits_client && self.silence() >= self.overdue_after()
    }

    /// Returns the part of the silence that the current attempt has lasted, if that alone makes the request overdue.
    pub fn overdue_silence_of_backend(&self) -> Option<Elapsed> {
        let silence = self.silence().min(self.age - self.attempt.as_ref()?.started);
        (!self.awaits_client && silence >= self.overdue_after()).then_some(silence)
    }

    fn overdue_after(&self) -> Elapsed {
        let awaits_whole_answer = !self.streamed && self.state() == RequestState::Waiting;
        if awaits_whole_answer { Self::WHOLE_OVERDUE } else { Self::STREAM_OVERDUE }
    }
}

impl Serialize for InFlightRequest {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("task_id", &self.task_id())?;
        map.serialize_entry("tenant", &self.tenant.as_deref())?;
        map.serialize_entry("model", &self.model.as_deref())?;
        map.serialize_entry("streamed", &self.streamed)?;
        map.serialize_entry("backend", &self.backend())?;
        map.serialize_entry("instance", &self.attempt.as_ref().and_then(|attempt| attempt.address))?;
        map.serialize_entry("attempts", &self.attempts)?;
        map.serialize_entry("state", self.state().as_str())?;
        map.serialize_entry("age_ms", &self.age)?;
        map.serialize_entry("token_events", &self.token_events)?;
        map.serialize_entry("silent_ms", &self.silence())?;
        map.serialize_entry("client_blocked", &self.awaits_client)?;
        map.end()
    }
}
