//! The route that `clickwit-udf` asks: an answer as frames, with beats while there are none.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::response::IntoResponse;
use futures_util::{StreamExt, stream};
use hyper::header::CONTENT_TYPE;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::Connection;
use super::exchange::{Message, Rejection};
use super::job::Job;
use crate::answer::{Answer, Outcome, Output, Stop};
use crate::bridge::Ask;
use crate::bridge::frame::{BEAT, Codec, End, Frame};

use crate::cache::{Meta, Size, Stamp};
use crate::log;
use crate::rows::{Rows, Shape};

pub(super) async fn answer(
    Extension(connection): Extension<Arc<Connection>>,
    Message(ask): Message<Ask>,
) -> Result<impl IntoResponse, Rejection> {
    let Ask { source, mut request, first_row_only, timeout } = ask;
    let source = connection.agreed(&source)?;
    // Of the caller's bounds and the bridge's, the tighter holds.
    request.freshness.ttl = request.freshness.ttl.min(source.ttl);
    request.freshness.stale = request.freshness.stale.min(source.stale);
    let timeout = timeout.min(source.timeout);
    let job = Job::new(&connection, source, request, timeout);
    // Frames of an entry are views of its file, so the queue needs no bound, and no thread waits for a client.
    let (frames, queue) = unbounded_channel();
    tokio::task::spawn_blocking(move || {
        let outcome = job.run(|call| {
            let (sent, meta, stamp) = (Size::default(), Meta::default(), Stamp::now());
            call.respond(&mut Frames { frames: &frames, shape: call.shape(), first_row_only, sent, meta, stamp })
                .map(drop)
        });
        let last = match outcome {
            Ok(()) | Err(Stop::ReaderLeft) => return,
            Err(Stop::Busy) => Frame::Busy(Stop::Busy.into_error().to_string()),
            Err(Stop::Failed(error)) => Frame::Error(log::describe(&error)),
        };
        let _ = frames.send(last);
    });
    let frames = stream::unfold((queue, Codec::default()), async |(mut queue, mut codec)| {
        let frame = tokio::time::timeout(BEAT, queue.recv()).await.unwrap_or(Some(Frame::Beat))?;
        Some((stream::iter(codec.encode(frame)), (queue, codec)))
    });
    let body = Body::from_stream(frames.flatten().map(Ok::<_, Infallible>));
    Ok(([(CONTENT_TYPE, "application/octet-stream")], body))
}

struct Frames<'a> {
    frames: &'a UnboundedSender<Frame>,
    shape: Shape,
    first_row_only: bool,
    sent: Size,
    meta: Meta,
    stamp: Stamp,
}

impl Frames<'_> {
    fn send(&self, frame: Frame) -> Outcome {
        self.frames.send(frame).map_err(|_| Stop::ReaderLeft)
    }
}

impl Output for Frames<'_> {
    fn streams(&self) -> bool {
        true
    }

    fn idle(&mut self) -> Outcome {
        if self.frames.is_closed() { Err(Stop::ReaderLeft) } else { Ok(()) }
    }

    fn whole(&mut self, answer: &Answer) -> Outcome {
        (self.meta, self.stamp) = (answer.meta, answer.stamp);
        Ok(())
    }

    fn rows(&mut self, rows: &Rows) -> Outcome {
        let limit = match (self.first_row_only, self.shape.width()) {
            (true, _) => 1,
            (_, Some(width)) => (256 << 10) / width,
            // So many of the longest Strings still fit in a frame.
            (_, None) => 8192,
        };
        for rows in rows.chunks(self.shape, limit) {
            self.sent = self.sent + Size { ids: rows.count, bytes: rows.bytes.len() as u64 };
            self.send(Frame::Rows(rows.bytes))?;
            if self.first_row_only {
                self.end()?;
                return Err(Stop::ReaderLeft);
            }
        }
        Ok(())
    }

    fn end(&mut self) -> Outcome {
        self.send(Frame::End(End::new(self.sent, self.meta, self.stamp)))
    }
}
