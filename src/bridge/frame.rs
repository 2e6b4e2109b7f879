//! An answer on the wire: frames of a tag byte, a little-endian 32-bit length, and a body.
//!
//! Only an [`End`] that agrees with the rows before it makes an answer whole.

use std::io::Read;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cache::{Size, Stamp};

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
    /// The answer for all shards.
    pub(crate) whole: Size,
    /// The answer's [`Stamp`] as ages, since hosts' clocks differ.
    ages: [Duration; 2],
}

impl End {
    pub(crate) fn new(sent: Size, whole: Size, stamp: Stamp) -> Self {
        Self { sent, whole, ages: [stamp.checked, stamp.oldest].map(|time| time.elapsed().unwrap_or_default()) }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        let now = SystemTime::now();
        let [checked, oldest] = self.ages.map(|age| now.checked_sub(age).unwrap_or(UNIX_EPOCH));
        Stamp { checked, oldest }
    }
}

impl Frame {
    /// The header and the body, apart so that rows are not copied.
    pub(crate) fn encode(self) -> [Bytes; 2] {
        let (tag, body) = match self {
            Self::Beat => (b'.', Bytes::new()),
            Self::Rows(rows) => (b'r', rows),
            Self::End(end) => (b'e', serde_json::to_vec(&end).expect("an end is plain data").into()),
            Self::Error(message) => (b'!', message.into()),
            Self::Busy(message) => (b'b', message.into()),
        };
        [[&[tag][..], &(body.len() as u32).to_le_bytes()].concat().into(), body]
    }

    pub(super) fn read(input: &mut impl Read) -> Result<Self> {
        let mut header = [0; 5];
        input.read_exact(&mut header).context("its answer stopped")?;
        let [tag, len @ ..] = header;
        let len = u32::from_le_bytes(len) as usize;
        ensure!(len <= MAX_LEN, "its answer is not clickwit's");
        let mut body = Vec::with_capacity(len);
        input.take(len as u64).read_to_end(&mut body).context("its answer stopped")?;
        ensure!(body.len() == len, "its answer stopped inside a frame");
        Ok(match tag {
            b'.' => Self::Beat,
            b'r' => Self::Rows(body.into()),
            b'e' => Self::End(serde_json::from_slice(&body)?),
            b'!' => Self::Error(String::from_utf8(body)?),
            b'b' => Self::Busy(String::from_utf8(body)?),
            _ => bail!("its answer is not clickwit's"),
        })
    }
}
