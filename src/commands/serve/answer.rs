//! The route that `clickwit-udf` asks: an answer as frames, with beats while there are none.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::Connection;
use super::job::Job;
use super::routes::{Rejection, Response, streamed};
use crate::answer::{Answer, Output, ReaderLeft};
use crate::bridge::frame::{BEAT, End, Frame};
use crate::bridge::{Ask, Busy, Extent};
use crate::cache::{Size, Stamp};
use crate::log;
use crate::rows::{Rows, Shape};

impl Connection {
    pub(super) fn answer(self: &Arc<Self>, ask: Ask) -> Result<Response, Rejection> {
        let Ask { source, mut request, extent, timeout } = ask;
        let source = self.agreed(&source)?;
        // Of the caller's bounds and the bridge's, the tighter holds.
        request.freshness.ttl = request.freshness.ttl.min(source.ttl);
        request.freshness.stale = request.freshness.stale.min(source.stale);
        let timeout = timeout.min(source.timeout);
        let job = Job::new(self, source, request, timeout);
        // Frames of an entry are views of its file, so the queue needs no bound, and no thread waits for a client.
        let (frames, queue) = unbounded_channel();
        tokio::task::spawn_blocking(move || {
            let failure = job.run(|call| {
                let (sent, whole, stamp) = (Size::default(), Size::default(), Stamp::now());
                let mut out = Frames { frames: &frames, shape: call.shape(), extent, sent, whole, stamp };
                if extent == Extent::Nothing {
                    call.warm(false).and_then(|()| out.end())
                } else {
                    call.respond(&mut out)
                }
            });
            if let Some(error) = failure.err().filter(|error| !error.is::<ReaderLeft>()) {
                let frame = if error.is::<Busy>() { Frame::Busy } else { Frame::Error };
                let _ = frames.send(frame(log::describe(&error)));
            }
        });
        let frames = stream::unfold(queue, async |mut queue| {
            let frame = tokio::time::timeout(BEAT, queue.recv()).await.unwrap_or(Some(Frame::Beat))?;
            Some((stream::iter(frame.encode()), queue))
        });
        Ok(streamed("application/octet-stream", frames.flatten()))
    }
}

struct Frames<'a> {
    frames: &'a UnboundedSender<Frame>,
    shape: Shape,
    extent: Extent,
    sent: Size,
    whole: Size,
    stamp: Stamp,
}

impl Frames<'_> {
    fn send(&self, frame: Frame) -> Result<()> {
        ensure!(self.frames.send(frame).is_ok(), ReaderLeft);
        Ok(())
    }
}

impl Output for Frames<'_> {
    fn streams(&self) -> bool {
        true
    }

    fn idle(&mut self) -> Result<()> {
        ensure!(!self.frames.is_closed(), ReaderLeft);
        Ok(())
    }

    fn whole(&mut self, answer: &Answer) -> Result<()> {
        (self.whole, self.stamp) = (answer.summary.whole, answer.stamp);
        Ok(())
    }

    fn rows(&mut self, rows: &Rows) -> Result<()> {
        let limit = match (self.extent, self.shape.width()) {
            (Extent::First, _) => 1,
            (_, Some(width)) => (256 << 10) / width,
            // So many of the longest Strings still fit in a frame.
            (_, None) => 8192,
        };
        for rows in rows.chunks(self.shape, limit) {
            self.sent = self.sent + Size { ids: rows.count, bytes: rows.bytes.len() as u64 };
            self.send(Frame::Rows(rows.bytes))?;
            if self.extent == Extent::First {
                self.end()?;
                bail!(ReaderLeft);
            }
        }
        Ok(())
    }

    fn end(&mut self) -> Result<()> {
        self.send(Frame::End(End::new(self.sent, self.whole, self.stamp)))
    }
}
