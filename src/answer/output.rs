//! What a request ends in: an answer that goes to an output, or a reason why it does not.

use crate::cache::{Meta, Stamp};
use crate::rows::Rows;

/// One shard's rows, checked and ready to send. No id is in two runs.
pub(crate) struct Answer {
    pub(crate) rows: Vec<Rows>,
    pub(crate) meta: Meta,
    pub(crate) stamp: Stamp,
}

impl Answer {
    /// The bytes of an answer that is a table.
    pub(crate) fn table(&self) -> &[u8] {
        &self.rows[0].bytes
    }

    pub(crate) fn count(&self) -> u64 {
        self.rows.iter().map(|rows| rows.count).sum()
    }
}

/// Why a request ended before its whole answer was sent.
#[derive(Debug)]
pub(crate) enum Stop {
    /// The reader wants no more. This is no failure, and the output is left so that it cannot pass for a whole answer.
    ReaderLeft,
    /// A bridge already runs as many fills as it may. The caller should ask it again.
    Busy,
    Failed(anyhow::Error),
}

pub(crate) type Outcome<T = ()> = Result<T, Stop>;

impl<E: Into<anyhow::Error>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Stop {
    /// For a caller that reports every stop as an error.
    pub(crate) fn into_error(self) -> anyhow::Error {
        match self {
            Self::ReaderLeft => anyhow::anyhow!("the reader left"),
            Self::Busy => anyhow::anyhow!("the bridge runs as many fills as its `--max-fills` allows"),
            Self::Failed(error) => error,
        }
    }
}

/// Where an answer goes. Calls come in this order: `idle` and early `rows`; `whole`; `rows`; `end`.
pub(crate) trait Output {
    /// Whether it takes rows before the answer is whole.
    fn streams(&self) -> bool;

    /// Whether ClickHouse may have started this process without meaning to read its output, and the format has no way
    /// to find that out but to write a row and see whether it is taken.
    fn may_go_unread(&self) -> bool {
        false
    }

    /// Whether this process should end as soon as its reader leaves, because a cancelled query is waiting for that.
    /// Otherwise it first finishes a fill that it has begun, since other requests may be waiting for the answer.
    fn ends_with_reader(&self) -> bool {
        false
    }

    /// Returns once the reader has taken all that was written.
    fn await_reader(&mut self) -> Outcome {
        Ok(())
    }

    /// Called every few milliseconds while there is nothing to send.
    fn idle(&mut self) -> Outcome {
        Ok(())
    }

    fn whole(&mut self, _answer: &Answer) -> Outcome {
        Ok(())
    }

    fn rows(&mut self, rows: &Rows) -> Outcome;

    fn end(&mut self) -> Outcome {
        Ok(())
    }
}
