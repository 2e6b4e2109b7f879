//! Makes a row smaller when a search server would refuse it for its size.

use std::collections::BTreeSet;

use super::{Kind, Row, Schema, Value};
use crate::query::loss::Loss;
use crate::query::words::Words;

impl Row<'_> {
    /// Gives up a part of the largest column: first the order of its words, and then all of it. False if only the id,
    /// the sharding field and times are left.
    pub(crate) fn shrink(&mut self, schema: &Schema) -> bool {
        let mut sizes = vec![0; schema.columns.len()];
        for (place, value) in &self.values {
            sizes[*place] += match value {
                Value::Text(text) => 4 + text.len(),
                Value::Pair(key, text) => 8 + key.len() + text.len(),
                _ => 8,
            };
        }
        let may_go = |&place: &usize| {
            let column = &schema.columns[place];
            sizes[place] > 0 && !column.identifies && column.kind != Kind::Time
        };
        let Some(place) = (0..sizes.len()).filter(may_go).max_by_key(|&place| sizes[place]) else { return false };
        let column = &schema.columns[place];
        let (start, end) = (
            self.values.partition_point(|value| value.0 < place),
            self.values.partition_point(|value| value.0 <= place),
        );
        if column.kind == Kind::Text && self.flags.insert((place, Loss::Order.flag(&column.name, ""))) {
            let texts = self.values[start..end].iter().filter_map(|(_, value)| match value {
                Value::Text(text) => Some(text),
                _ => None,
            });
            let mut words = BTreeSet::new();
            texts.for_each(|text| words.extend(Words::uncut(text).map(|word| word.text)));
            let words = Vec::from_iter(words).join(" ");
            self.values.splice(start..end, [(place, Value::Text(words.into()))]);
        } else {
            self.values.drain(start..end);
            self.flags.retain(|flag| flag.0 != place);
            self.flags.insert((place, Loss::Column.flag(&column.name, "")));
        }
        true
    }
}
