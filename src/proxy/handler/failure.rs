//! An attempt that failed before any of its response went to the client.

use std::time::Instant;

use http::{HeaderValue, Response, StatusCode};

use super::context::RequestContext;
use crate::{
    proxy::{downstream::BodyEnd, local::refusal::Refusal, upstream::Lease},
    route::{FailureCause, Plan},
};

pub struct Failure {
    pub cause: FailureCause,
    /// What the client gets if nothing better comes.
    pub reply: Reply,
}

pub enum Reply {
    Held(Box<HeldResponse>, BodyEnd),
    Own(Refusal),
}

/// A backend's response that the client has seen nothing of.
pub struct HeldResponse {
    pub head: Response<()>,
    pub body: Vec<u8>,
    /// The backend's `content-length`, which goes back into the head if the body turns out not to be a stream.
    pub length_if_whole: Option<HeaderValue>,
}

impl HeldResponse {
    pub fn send(self, context: &mut RequestContext) {
        context.begin_response(self.head);
        context.writer.send(self.body.into(), &[], Instant::now());
    }
}

pub fn late_first_token(lease: &Lease, plan: &Plan) -> Refusal {
    let backend = &lease.grant.backend.name;
    let limit = plan.first_token_timeout.unwrap_or_default();
    let message = format!("backend {backend} sent no token within {limit:?} (first_token_timeout)");
    Refusal::new(StatusCode::GATEWAY_TIMEOUT, "first_token_timeout", message)
}
