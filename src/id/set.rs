//! Sets of ids: their encodings end to end, sorted, each once.
//!
//! Ids of 4, 8 or 16 bytes sort as unsigned little-endian numbers, and all others by their bytes, without any length.

use std::borrow::Cow;
use std::cmp::Ordering;

use super::radix::{self, Word};
use super::{IdType, text_of};

/// Evaluates `$body` with `$items` bound to a function from their type and encoded ids to their `(sort key, encoding)`
/// pairs.
macro_rules! with_items {
    ($id_type:expr, |$items:ident| $body:expr) => {
        match $id_type.width() {
            Some(4) => with_items!(@ words::<[u8; 4]>, $items, $body),
            Some(8) => with_items!(@ words::<[u8; 8]>, $items, $body),
            Some(16) => with_items!(@ words::<[u8; 16]>, $items, $body),
            _ => with_items!(@ texts, $items, $body),
        }
    };
    (@ $function:expr, $items:ident, $body:expr) => {{
        let $items = $function;
        $body
    }};
}

fn words<W: Word>(_: IdType, ids: &[u8]) -> impl Iterator<Item = (W::Number, &[u8])> {
    bytemuck::cast_slice::<u8, W>(ids).iter().map(|word| (word.number(), bytemuck::bytes_of(word)))
}

fn texts(id_type: IdType, ids: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    id_type.split(ids).map(move |id| (sorted_bytes(id_type, id), id))
}

/// The bytes by which an id is sorted, if it is not a number.
pub(crate) fn sorted_bytes(id_type: IdType, id: &[u8]) -> &[u8] {
    if id_type.width().is_none() { text_of(id) } else { id }
}

/// Compares two encoded ids in the order of a set.
pub(crate) fn compare(id_type: IdType, left: &[u8], right: &[u8]) -> Ordering {
    with_items!(id_type, |items| items(id_type, left).cmp(items(id_type, right)))
}

/// Makes a set of `ids`.
pub(crate) fn sort(id_type: IdType, ids: &mut Vec<u8>) {
    match id_type.width() {
        Some(4) => sort_words::<[u8; 4]>(ids),
        Some(8) => sort_words::<[u8; 8]>(ids),
        Some(16) => sort_words::<[u8; 16]>(ids),
        _ => {
            let mut sorted: Vec<&[u8]> = id_type.split(ids).collect();
            sorted.sort_unstable_by_key(|id| sorted_bytes(id_type, id));
            sorted.dedup();
            *ids = sorted.concat();
        }
    }
}

fn sort_words<W: Word>(ids: &mut Vec<u8>) {
    let words: &mut [W] = bytemuck::cast_slice_mut(ids);
    if words.is_sorted_by(|a, b| a.number() < b.number()) {
        return;
    }
    radix::sort(words, &mut Vec::new());
    let Some(mut kept) = words.windows(2).position(|pair| pair[0].number() == pair[1].number()) else { return };
    for position in kept + 1..words.len() {
        let word = words[position];
        kept += usize::from(word.number() != words[kept].number());
        words[kept] = word;
    }
    ids.truncate((kept + 1) * size_of::<W>());
}

/// Tells whether ids that come in pieces are already a set.
#[derive(Default)]
pub(crate) struct Order {
    last: Vec<u8>,
    is_broken: bool,
}

impl Order {
    pub(crate) fn observe(&mut self, id_type: IdType, ids: &[u8]) {
        with_items!(id_type, |items| {
            let follows = id_type.split(ids).take(1).all(|first| compare(id_type, &self.last, first).is_lt());
            self.is_broken |= !follows || !items(id_type, ids).is_sorted_by(|a, b| a.0 < b.0);
            items(id_type, ids).last().inspect(|(_, id)| self.last = id.to_vec());
        });
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken
    }
}

/// The ids of the set `ids` that are not in the set `known`. Drops from `known` all ids up to the last of
/// `ids`, so that a long set can be passed in pieces.
pub(crate) fn subtract<'a>(id_type: IdType, ids: &'a [u8], known: &mut &[u8]) -> Cow<'a, [u8]> {
    if with_items!(id_type, |items| items(id_type, known)
        .take(1)
        .zip(items(id_type, ids).last())
        .all(|(least, last)| last.0 < least.0))
    {
        return ids.into();
    }
    let (mut new, mut passed) = (Vec::with_capacity(ids.len()), 0);
    with_items!(id_type, |items| {
        let mut known = items(id_type, known).peekable();
        for (key, id) in items(id_type, ids) {
            while let Some((_, less)) = known.next_if(|(other, _)| *other < key) {
                passed += less.len();
            }
            if known.peek().is_none_or(|(other, _)| *other != key) {
                new.extend_from_slice(id);
            } else {
                passed += known.next().map_or(0, |(_, same)| same.len());
            }
        }
    });
    *known = &known[passed..];
    new.into()
}

/// The union of two sets that share no id.
pub(crate) fn merge(id_type: IdType, left: &[u8], right: &[u8]) -> Vec<u8> {
    let mut both = Vec::with_capacity(left.len() + right.len());
    with_items!(id_type, |items| {
        let mut right = items(id_type, right).peekable();
        for (key, id) in items(id_type, left) {
            while let Some((_, less)) = right.next_if(|(other, _)| *other < key) {
                both.extend_from_slice(less);
            }
            both.extend_from_slice(id);
        }
        right.for_each(|(_, id)| both.extend_from_slice(id));
    });
    both
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::id::Value;

    /// Numbers that cluster, with a few that do not.
    fn numbers() -> impl Strategy<Value = Vec<u128>> {
        let offsets = (0..12).prop_flat_map(|power| prop::collection::vec(any::<u128>(), 0..1usize << power));
        (offsets, any::<u128>(), 0..128).prop_map(|(offsets, base, shift)| {
            let number = |offset: u128| base.wrapping_add(if offset as u8 == 0 { offset } else { offset >> shift });
            offsets.into_iter().map(number).collect()
        })
    }

    fn encode(id_type: IdType, numbers: &[u128]) -> Vec<u8> {
        let mut ids = Vec::new();
        for number in numbers {
            match id_type.width() {
                Some(width) => ids.extend_from_slice(&number.to_le_bytes()[..width]),
                None => id_type
                    .encode(Value::Text(&(number % 999).to_string().repeat(*number as usize % 50)), &mut ids)
                    .unwrap(),
            }
        }
        ids
    }

    const TYPES: [IdType; 5] = [IdType::UInt32, IdType::Int64, IdType::Uuid, IdType::String, IdType::FixedString(3)];

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(120))]

        #[test]
        fn sets_agree_with_a_tree(id_type in prop::sample::select(&TYPES[..]), left in numbers(), right in numbers()) {
            let tree = |ids: &[u8]| -> BTreeSet<(Vec<u8>, Vec<u8>)> {
                let key = |id: &[u8]| match id_type {
                    IdType::String => text_of(id).to_vec(),
                    IdType::FixedString(_) => id.to_vec(),
                    _ => id.iter().rev().copied().collect(),
                };
                id_type.split(ids).map(|id| (key(id), id.to_vec())).collect()
            };
            let flat = |tree: BTreeSet<(Vec<u8>, Vec<u8>)>| tree.into_iter().flat_map(|(_, id)| id).collect::<Vec<_>>();
            let (mut left, mut right) = (encode(id_type, &left), encode(id_type, &right));
            right.extend(id_type.split(&left).step_by(3).flatten());
            let (left_tree, right_tree) = (tree(&left), tree(&right));
            sort(id_type, &mut left);
            sort(id_type, &mut right);
            assert!(left == flat(left_tree.clone()));

            let half = id_type.split(&left).take(left_tree.len() / 2).map(<[u8]>::len).sum();
            let is_broken = |pieces: [&[u8]; 2]| {
                let mut order = Order::default();
                pieces.iter().for_each(|piece| order.observe(id_type, piece));
                order.is_broken()
            };
            assert!(!is_broken([&left[..half], &left[half..]]));
            assert_eq!(
                [is_broken([&left[half..], &left[..half]]), is_broken([&left, &left])],
                [half > 0, !left.is_empty()]
            );

            let mut known = &right[..];
            let new = [&left[..half], &left[half..]].map(|piece| subtract(id_type, piece, &mut known)).concat();
            assert!(new == flat(&left_tree - &right_tree));
            assert!(merge(id_type, &new, &right) == flat(&left_tree | &right_tree));
        }
    }
}
