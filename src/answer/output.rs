//! What a request ends in: an answer that goes to an output, or a reason why it does not.

use crate::cache::{Stamp, Summary};
use crate::rows::Rows;

/// One shard's rows, checked and ready to send. No id is in two runs.
pub(crate) struct Answer {
    pub(crate) rows: Vec<Rows>,
    pub(crate) summary: Summary,
    pub(crate) stamp: Stamp,
}

impl Answer {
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

    /// Whether nobody may be reading, and only a first row can tell.
    fn may_go_unread(&self) -> bool {
        false
    }

    /// Whether a reader that leaves has cancelled its query, and is waiting for this process to end. If not, a fill
    /// that has begun is finished for those who wait for it.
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
