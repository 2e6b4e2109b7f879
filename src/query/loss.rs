//! The ways in which an index that clickwit fills may hold less than a whole value.
//!
//! The document of such a row says so with a *flag*, a keyword in the field [`FLAGS`]. A flag names the loss, the field
//! and the start of the value, so that a search can tell whether its answer depends on what is lost.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::words;

pub(crate) const FLAGS: &str = "clickwit_shortened";
/// A flag is cut to this many bytes, which every engine takes as a keyword.
const MAX_FLAG: usize = 200;
/// Only this many bytes of a map's key are indexed.
pub(crate) const MAX_KEY: usize = 16_000;
/// A letter that no analysis changes and no text has. In a piece of a long word, it stands where something is left out.
pub(crate) const GAP: char = '\u{a66e}';

/// Indexes hold these names in their flags, so they must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Loss {
    /// The index has all of it, in pieces that overlap.
    Pieces(Unit),
    /// The index has only its start for certain.
    Start(Unit),
    /// The index has nothing of a keyword but its flag.
    Dropped,
    /// The index has each word of a text, but not their order.
    Order,
    /// The index has the nearest time that it can hold.
    Time,
    /// The same for a time that is part of the id or of the sharding field.
    Identity,
    /// The index has nothing of the column.
    Column,
}

/// What is too long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Unit {
    Keyword,
    Word,
}

impl Loss {
    /// The flag for `text` in `field`. If one text begins with another, then so does its flag. Case and accents
    /// count only for [`Self::Dropped`].
    pub(crate) fn flag(self, field: &str, text: &str) -> String {
        let name = match self {
            Self::Pieces(Unit::Keyword) => "pieces",
            Self::Pieces(Unit::Word) => "wordpieces",
            Self::Start(Unit::Keyword) => "start",
            Self::Start(Unit::Word) => "wordstart",
            Self::Dropped => "dropped",
            Self::Order => "order",
            Self::Time => "time",
            Self::Identity => "identity",
            Self::Column => "column",
        };
        let start: String = text.nfkd().filter(|&letter| !is_combining_mark(letter)).take(MAX_FLAG).collect();
        let start = if self == Self::Dropped { text.chars().take(MAX_FLAG).collect() } else { words::fold(&start) };
        let mut flag = format!("{name}:{field}:{start}");
        flag.truncate(flag.floor_char_boundary(MAX_FLAG));
        flag
    }

    pub(super) fn cause(self, field: &str) -> String {
        match self {
            Self::Pieces(Unit::Keyword) => format!("its value of `{field}` is so long that it is indexed in pieces"),
            Self::Pieces(Unit::Word) => format!("a word of its `{field}` is so long that it is indexed in pieces"),
            Self::Start(Unit::Keyword) => format!("its value of `{field}` is so long that only its start is indexed"),
            Self::Start(Unit::Word) => format!("a word of its `{field}` is so long that only its start is indexed"),
            Self::Dropped => format!("its value of `{field}` has 255 bytes or more, which Quickwit does not index"),
            Self::Order => format!("it is so large that the words of its `{field}` are indexed without their order"),
            Self::Time => format!("its `{field}` lies outside the years 1678 to 2261, which Quickwit holds"),
            Self::Identity => {
                "its id or sharding field has a time outside the years 1678 to 2261, which Quickwit holds".to_owned()
            }
            Self::Column => format!("it is so large that its `{field}` is not indexed"),
        }
    }
}

/// Quickwit holds a time as 64 bits of nanoseconds. One that is further than this from 1970 wraps around.
pub(crate) const MAX_SECONDS: i64 = i64::MAX / 1_000_000_000 - 1;
