//! Writes the rest of an HTTP/1.1 stream in place of hyper.
//!
//! hyper keeps at least 16 KiB of buffers for a connection, and as much as its largest request took. A stream needs none
//! of that while it waits for tokens. So once hyper has sent the head, the connection is taken from it, and it gets the
//! connection back for the next request.

use std::{
    future::{pending, poll_fn},
    io,
    pin::Pin,
    task::{Poll, ready},
};

use bytes::{Buf, Bytes};
use hyper::body::Body as _;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{ClientIo, hyper_body::Body};

const LAST_CHUNK: &[u8] = b"0\r\n\r\n";

/// Fails if the stream broke off or the client left. `unread` is what the client has sent of its next request.
pub async fn finish_stream(io: &ClientIo, body: Body, unread: &mut Bytes) -> io::Result<()> {
    tokio::select! {
        biased;
        error = watch_client(io.clone(), unread) => Err(error),
        result = write_chunks(io.clone(), body) => result,
    }
}

async fn write_chunks(mut io: ClientIo, mut body: Body) -> io::Result<()> {
    let last = loop {
        let next = poll_fn(|cx| match Pin::new(&mut body).poll_frame(cx) {
            Poll::Pending => {
                ready!(Pin::new(&mut io).poll_flush(cx))?;
                Poll::Pending
            }
            ready => ready,
        });
        let Some(frame) = next.await.transpose()? else { break None };
        let Ok(chunk) = frame.into_data() else { continue };
        let size_line = Bytes::from(format!("{:X}\r\n", chunk.remaining()));
        let mut framed = size_line.chain(chunk).chain(&b"\r\n"[..]);
        if body.is_end_stream() {
            break Some(framed);
        }
        io.write_all_buf(&mut framed).await?;
    };
    // Dropping the body tells the response that its end has been taken, so the next flush completes it.
    drop(body);
    match last {
        Some(framed) => io.write_all_buf(&mut framed.chain(LAST_CHUNK)).await?,
        None => io.write_all(LAST_CHUNK).await?,
    }
    io.flush().await
}

/// Returns once the client has left. Like hyper, it reads no further after the first bytes of another request.
async fn watch_client(mut io: ClientIo, unread: &mut Bytes) -> io::Error {
    if unread.is_empty() {
        let mut start = [0; 64];
        match io.read(&mut start).await {
            Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
            Ok(length) => *unread = Bytes::copy_from_slice(&start[..length]),
            Err(error) => return error,
        }
    }
    pending().await
}
