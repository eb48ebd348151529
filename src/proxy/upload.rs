//! Reads a request's body whole, within limits on its size, its time and the memory of all bodies together.

use std::{
    error::Error,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::refusal::{Abort, Refusal, size};
use crate::config::Limits;

/// Bodies up to this size are not counted, so that large ones cannot lock them out.
const UNCOUNTED: usize = 16 << 10;
/// A declared length is believed only so far when memory is set aside.
const MAX_PREALLOCATION: usize = 4 << 20;

/// A body that counts against `max_buffered` until the last slice of it is dropped.
struct Counted {
    bytes: Vec<u8>,
    counted: usize,
    total: Arc<AtomicUsize>,
}

impl Counted {
    fn append(&mut self, more: &[u8], limits: &Limits) -> Result<(), Refusal> {
        let length = self.bytes.len() + more.len();
        if length > limits.max_body {
            return Err(too_large(limits));
        }
        if length > UNCOUNTED {
            let added = length - std::mem::replace(&mut self.counted, length);
            if self.total.fetch_add(added, Relaxed) + added > limits.max_buffered {
                return Err(too_many(limits));
            }
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.total.fetch_sub(self.counted, Relaxed);
    }
}

pub async fn read(mut body: Incoming, limits: &Limits, buffered: &Arc<AtomicUsize>) -> Result<Bytes, Abort> {
    let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if declared > limits.max_body {
        return Err(too_large(limits).into());
    }
    if declared > UNCOUNTED && buffered.load(Relaxed) + declared > limits.max_buffered {
        return Err(too_many(limits).into());
    }
    let collect = async {
        let mut whole: Option<Counted> = None;
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| broken(&error))?.into_data() else { continue };
            if whole.is_none() && body.is_end_stream() && data.len() <= UNCOUNTED.min(limits.max_body) {
                return Ok(data);
            }
            let room = declared.min(MAX_PREALLOCATION);
            let start = || Counted { bytes: Vec::with_capacity(room), counted: 0, total: buffered.clone() };
            whole.get_or_insert_with(start).append(&data, limits)?;
        }
        Ok(whole.map(Bytes::from_owner).unwrap_or_default())
    };
    tokio::time::timeout(limits.body_timeout, collect).await.unwrap_or_else(|_| {
        let message = format!("the request's body took over {:?} (limits.body_timeout)", limits.body_timeout);
        Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", message).into())
    })
}

fn broken(error: &hyper::Error) -> Abort {
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
        Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => {
            Refusal::bad_request("the request's chunked body is malformed").into()
        }
        _ => Abort::ClientGone,
    }
}

fn too_large(limits: &Limits) -> Refusal {
    let message = format!("the request's body is over the limit of {} (limits.max_body)", size(limits.max_body));
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message)
}

fn too_many(limits: &Limits) -> Refusal {
    let limit = size(limits.max_buffered);
    Refusal::overloaded(format!("the bodies under way are at the limit of {limit} together (limits.max_buffered)"))
}
