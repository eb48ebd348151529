//! Reads a request's body whole, within the limits on its size and its time.

use std::{error::Error, io, time::Duration};

use bytes::Bytes;
use http::StatusCode;
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};

use super::buffer::{Allowance, BodyBuffer, UNCOUNTED};
use crate::proxy::local::refusal::{Abort, Refusal};

pub async fn read(body: Incoming, allowance: &Allowance, timeout: Duration) -> Result<Bytes, Abort> {
    tokio::time::timeout(timeout, collect(body, allowance)).await.unwrap_or_else(|_| {
        let message = format!("the request's body took over {timeout:?} (limits.body_timeout)");
        Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "body_timeout", message).into())
    })
}

async fn collect(mut body: Incoming, allowance: &Allowance) -> Result<Bytes, Abort> {
    let declared_length = body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX));
    allowance.check(declared_length.unwrap_or(0))?;
    let mut buffer: Option<BodyBuffer> = None;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|error| abort_for(&error))?.into_data() else { continue };
        // Most bodies are small and come in one piece, which needs no copy.
        if buffer.is_none() && body.is_end_stream() && data.len() <= UNCOUNTED.min(allowance.max_body) {
            return Ok(data);
        }
        buffer.get_or_insert_with(|| BodyBuffer::new(allowance.clone(), declared_length)).append(&data)?;
    }
    Ok(buffer.map(BodyBuffer::freeze).unwrap_or_default())
}

fn abort_for(error: &hyper::Error) -> Abort {
    match error.source().and_then(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind) {
        Some(io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput) => {
            Refusal::bad_request("the request's chunked body is malformed").into()
        }
        _ => Abort::ClientGone,
    }
}
