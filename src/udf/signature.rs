//! The executable functions: what each takes and gives.

use super::tables;
use crate::config::Source;
use crate::filter;
use crate::wire::input::KEY_TYPE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Executable {
    /// Give a shard's ids
    #[value(skip)]
    Ids,
    /// Give a shard's share of the best matches
    #[value(skip)]
    Top,
    /// Describe the answer to a search
    Summary,
    /// Give the ids of a snapshot
    Set,
    /// Tell whether each row is a match
    Has,
    /// Give each row's score
    Score,
    /// Tell whether each row that is being inserted is a match
    Inserted,
    /// Count the matches of each group
    Counts,
    /// Give the ids of the newest or the best matches
    Page,
    /// Complete and correct the text of a search box
    Suggestions,
    /// Mark in each row's text what a query has matched
    Marks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Argument {
    /// What `clickwit_key_NAME()` gives.
    Key,
    Query,
    Shard,
    Since,
    Until,
    Top,
    /// The number of one of the [faults that a window can have](super::forms::WINDOW_FAULTS), or 0.
    Fault,
    /// 1 if the summary is for scores, or else 0 or [`NO_SEARCH`](super::NO_SEARCH).
    Scored,
    /// The query's id, `@`, and a time.
    QueryId,
    /// In seconds, or 0.
    TimeLimit,
    /// The name of a snapshot. In a lookup only one row of a block has it.
    Snapshot,
    /// The low byte of the number of the shard that has the rows.
    RowShard,
    Id,
    /// The names and types of the columns of inserted rows. Only one row of a block has it.
    Header,
    /// The values of an inserted row.
    Row,
    /// The bounds of a window as text, which is how ClickHouse passes the parameters of a view.
    SinceText,
    UntilText,
    /// The names to group by, with commas between them.
    By,
    Seconds,
    /// 1 for the newest matches, and 0 for the best.
    Newest,
    /// How many more ids than the page has rows are wanted, since some may have no row.
    Spare,
    /// 1 if the page is to say where the next one begins.
    Paged,
    /// What the page before this one said.
    After,
    /// The column whose terms are to be marked, or empty for all. Only one row of a block has it.
    Column,
    /// How many words of a text are kept, or 0 for all.
    Words,
    Text,
}

impl Executable {
    pub(super) const ALL: [Self; 11] = [
        Self::Ids,
        Self::Top,
        Self::Summary,
        Self::Set,
        Self::Has,
        Self::Score,
        Self::Inserted,
        Self::Counts,
        Self::Page,
        Self::Suggestions,
        Self::Marks,
    ];

    pub(super) fn arguments(self) -> &'static [Argument] {
        use Argument::*;
        match self {
            Self::Ids => &[Key, Query, Shard, Since, Until],
            Self::Top => &[Key, Query, Shard, Since, Until, Top],
            Self::Summary => &[Key, Query, Since, Until, Fault, Scored, QueryId, TimeLimit],
            Self::Set => &[Snapshot],
            Self::Has | Self::Score => &[Snapshot, RowShard, Id],
            Self::Inserted => &[Query, Since, Until, Fault, Header, Row],
            Self::Counts => &[Key, Query, SinceText, UntilText, Fault, By, Seconds, QueryId, TimeLimit],
            Self::Page => &[Key, Query, SinceText, UntilText, Newest, Top, Spare, Paged, After, QueryId, TimeLimit],
            Self::Suggestions => &[Key, Query, QueryId, TimeLimit],
            Self::Marks => &[Key, Query, Column, Words, Text],
        }
    }

    /// The arguments that it has for `source`, each with its type.
    pub(super) fn typed_arguments(self, source: &Source) -> Vec<(Argument, String)> {
        let type_of = |argument: Argument| argument.fixed_type().map_or(source.id_type().sql_type(), str::to_owned);
        self.arguments().iter().map(|&argument| (argument, type_of(argument))).collect()
    }

    pub(crate) fn return_type(self, source: &Source) -> String {
        let id = source.id_type().sql_type();
        match self {
            Self::Ids | Self::Set => format!("Array({id})"),
            Self::Top => format!("Array(Tuple(id {id}, rank UInt32, score Float32))"),
            Self::Summary => filter::summary_type(source),
            Self::Has | Self::Inserted => "UInt8".into(),
            Self::Score => "Float32".into(),
            Self::Counts | Self::Suggestions => tables::COUNTS_TYPE.into(),
            Self::Marks => "String".into(),
            Self::Page => tables::page_type(source),
        }
    }

    /// A hash of the result's type. The program refuses to answer in another type than the XML declares, since
    /// ClickHouse would misread the answer, or wait for the rest of it.
    pub(crate) fn return_hash(self, source: &Source) -> u32 {
        twox_hash::XxHash32::oneshot(0, self.return_type(source).as_bytes())
    }

    /// These answer for one shard, in RowBinary. The others speak Native.
    pub(crate) fn is_by_shard(self) -> bool {
        matches!(self, Self::Ids | Self::Top)
    }

    /// These answer a search with one tuple.
    pub(crate) fn is_planned(self) -> bool {
        matches!(self, Self::Summary | Self::Counts | Self::Page | Self::Suggestions)
    }

    /// The word that stands for it in its name and in the program's options.
    pub(crate) fn role(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub(crate) fn name(self, source: &Source) -> String {
        crate::clickhouse::sql::executable_function(&self.role(), &source.name)
    }

    pub(super) fn exists_for(self, source: &Source) -> bool {
        match self {
            // Scores from different indexes cannot be compared.
            Self::Top => !source.engine.is_per_shard(),
            Self::Inserted => source.follow.is_some(),
            Self::Page => source.table.is_some(),
            _ => true,
        }
    }
}

impl Argument {
    /// Its type, unless that depends on the source.
    pub(super) fn fixed_type(self) -> Option<&'static str> {
        match self {
            Self::Query | Self::QueryId | Self::Snapshot | Self::Header | Self::Row => Some("String"),
            Self::SinceText | Self::UntilText | Self::By | Self::After | Self::Column | Self::Text => Some("String"),
            Self::Shard | Self::Top | Self::TimeLimit | Self::Seconds | Self::Spare | Self::Words => Some("UInt32"),
            Self::Since | Self::Until => Some("DateTime"),
            Self::Fault | Self::Scored | Self::RowShard | Self::Newest | Self::Paged => Some("UInt8"),
            Self::Key => Some(KEY_TYPE),
            Self::Id => None,
        }
    }

    pub(super) fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}
