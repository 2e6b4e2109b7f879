//! Ids on their way out of an engine, checked against their type and encoded.

use std::sync::Mutex;

use anyhow::{Context, Result};

use super::{CoverRequest, Field, Settings};
use crate::id::{IdType, Value};

/// Where an engine sends its ids, and what should come with them.
pub(crate) struct Sink<'a> {
    /// It may be called from any thread. An error, such as too many ids, ends the search.
    pub(crate) take: &'a (dyn Fn(&Batch) -> Result<()> + Sync),
    /// If this is set, so are both bounds of the search's window, and each id must come with a time. That may be any
    /// second of the window that lies in the same slice of `window.cut(step)` as its document.
    pub(crate) step: Option<u32>,
    /// A cover that will be asked for next. An engine that can find it in the same pass does so.
    pub(crate) cover: Option<&'a CoverRequest>,
    /// What the engine left here when it last made these counts, in any window, so that it need not count all again.
    pub(crate) memo: Option<&'a Mutex<Vec<u8>>>,
}

impl<'a> Sink<'a> {
    pub(crate) fn new(take: &'a (dyn Fn(&Batch) -> Result<()> + Sync)) -> Self {
        Self { take, step: None, cover: None, memo: None }
    }
}

/// Columns of matches. Flush it after each page, and whenever it [is full](Self::is_full).
pub(crate) struct Batch<'a> {
    pub(super) settings: &'a Settings,
    /// The encoded ids, end to end.
    pub(crate) ids: Vec<u8>,
    /// With a sharding field: whether each id has a value of it...
    pub(crate) keyed: Vec<bool>,
    /// ...and the encoded values of those that do.
    pub(crate) keys: Vec<u8>,
    /// With `Sink::step`: each id's time, in Unix seconds.
    pub(crate) times: Vec<i64>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(settings: &'a Settings) -> Self {
        Self { settings, ids: Vec::new(), keyed: Vec::new(), keys: Vec::new(), times: Vec::new() }
    }

    /// Adds one id. A document with several ids, keys or times is pushed once for each combination.
    /// `time` is given exactly when the sink has a `step`.
    pub(crate) fn push(&mut self, id: Value, key: Option<Value>, time: Option<i64>) -> Result<()> {
        self.settings.encode_id(id, &mut self.ids)?;
        if self.settings.sharding_field.is_some() {
            self.keyed.push(key.is_some());
            self.settings.encode_key(key, &mut self.keys)?;
        }
        self.times.extend(time);
        Ok(())
    }

    /// Adds `words`, little-endian 64-bit integers that share one key and one time.
    pub(crate) fn extend_words(
        &mut self,
        words: &[[u8; 8]],
        signed: bool,
        key: Option<Value>,
        time: Option<i64>,
    ) -> Result<()> {
        let natural = if signed { IdType::Int64 } else { IdType::UInt64 };
        if self.settings.id.id_type != natural || self.settings.sharding_field.is_some() {
            return words.iter().try_for_each(|word| self.push(natural.decode(word), key, time));
        }
        self.ids.extend_from_slice(words.as_flattened());
        self.times.extend(time.into_iter().flat_map(|time| std::iter::repeat_n(time, words.len())));
        Ok(())
    }

    pub(crate) fn is_full(&self) -> bool {
        self.ids.len() >= 256 << 10
    }

    /// Hands the batch to `sink` and empties it.
    pub(crate) fn flush(&mut self, sink: &Sink) -> Result<()> {
        if !self.ids.is_empty() {
            (sink.take)(self)?;
        }
        self.ids.clear();
        self.keyed.clear();
        self.keys.clear();
        self.times.clear();
        Ok(())
    }
}

impl Field {
    /// The name and type of each of its columns. Several have a tuple for their type, and commas between their names.
    pub(crate) fn columns(&self) -> impl Iterator<Item = (&str, IdType)> {
        self.id_type.names(&self.name).zip(self.id_type.columns().iter().copied())
    }
}

impl Settings {
    pub(super) fn encode_id(&self, id: Value, out: &mut Vec<u8>) -> Result<()> {
        let encoded = self.id.id_type.encode(id, out);
        encoded.with_context(|| format!("the id field `{}` does not fit `id_type`", self.id.name))
    }

    pub(super) fn encode_key(&self, key: Option<Value>, out: &mut Vec<u8>) -> Result<()> {
        let (Some(field), Some(key)) = (&self.sharding_field, key) else { return Ok(()) };
        let encoded = field.id_type.encode(key, out);
        encoded.with_context(|| format!("the field `{}` does not fit the type in `sharding_field`", field.name))
    }
}
