//! An answer on the wire: frames of a tag byte, a little-endian 32-bit length, and a body.
//!
//! A body ends in a 64-bit checksum of the tag, the rest of the body, and the checksum of the frame before.
//! Only an [`End`] that agrees with the rows before it makes an answer whole.

use std::io::Read;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use byteorder::{ByteOrder, LE, ReadBytesExt};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cache::{Meta, Size, Stamp};

/// A bridge is never silent for longer than this while it works on an answer.
pub(crate) const BEAT: Duration = Duration::from_millis(250);
const MAX_LEN: usize = 32 << 20;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Frame {
    Beat,
    /// Whole rows, in RowBinary.
    Rows(Bytes),
    End(End),
    /// The request failed, as it would on any bridge.
    Error(String),
    Busy(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct End {
    /// All rows of the frames before.
    pub(crate) sent: Size,
    /// The size and the digest of the answer for all shards.
    whole: Size,
    digest: u64,
    /// The answer's [`Stamp`] as ages, since hosts' clocks differ.
    ages: [Duration; 2],
}

impl End {
    pub(crate) fn new(sent: Size, Meta { whole, digest, .. }: Meta, stamp: Stamp) -> Self {
        let ages = [stamp.checked, stamp.oldest].map(|time| time.elapsed().unwrap_or_default());
        Self { sent, whole, digest, ages }
    }

    pub(crate) fn meta(&self) -> Meta {
        Meta { whole: self.whole, digest: self.digest, ..Meta::default() }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        let now = SystemTime::now();
        let [checked, oldest] = self.ages.map(|age| now.checked_sub(age).unwrap_or(UNIX_EPOCH));
        Stamp { checked, oldest }
    }
}

/// Writes or reads the frames of one answer, in order.
#[derive(Default)]
pub(crate) struct Codec {
    /// The checksum of the frame before.
    checksum: u64,
}

impl Codec {
    /// The bytes that must end a frame with this tag and content.
    fn trailer(&mut self, tag: u8, content: &[u8]) -> Vec<u8> {
        self.checksum = twox_hash::XxHash3_64::oneshot_with_seed(self.checksum.wrapping_add(tag.into()), content);
        self.checksum.to_le_bytes().into()
    }

    /// The frame in pieces, so that rows are not copied.
    pub(crate) fn encode(&mut self, frame: Frame) -> [Bytes; 3] {
        let (tag, content) = match frame {
            Frame::Beat => (b'.', Bytes::new()),
            Frame::Rows(rows) => (b'r', rows),
            Frame::End(end) => (b'e', serde_json::to_vec(&end).expect("an end is plain data").into()),
            Frame::Error(message) => (b'!', message.into()),
            Frame::Busy(message) => (b'b', message.into()),
        };
        let (mut header, trailer) = (vec![tag; 5], self.trailer(tag, &content));
        LE::write_u32(&mut header[1..], (content.len() + trailer.len()) as u32);
        [header.into(), content, trailer.into()]
    }

    pub(super) fn read(&mut self, input: &mut impl Read) -> Result<Frame> {
        let tag = input.read_u8().context("its answer stopped")?;
        let len = input.read_u32::<LE>().context("its answer stopped")? as usize;
        ensure!(len <= MAX_LEN, "its answer is not clickwit's");
        let mut body = Vec::with_capacity(len);
        input.take(len as u64).read_to_end(&mut body).context("its answer stopped")?;
        ensure!(body.len() == len, "its answer stopped inside a frame");
        let trailer = body.split_off(len.saturating_sub(size_of::<u64>()));
        ensure!(trailer == self.trailer(tag, &body), "a frame of its answer was damaged or lost on the way");
        Ok(match tag {
            b'.' => Frame::Beat,
            b'r' => Frame::Rows(body.into()),
            b'e' => Frame::End(serde_json::from_slice(&body)?),
            b'!' => Frame::Error(String::from_utf8(body)?),
            b'b' => Frame::Busy(String::from_utf8(body)?),
            _ => bail!("its answer is not clickwit's"),
        })
    }
}
