//! Finding ids in one sorted section, which stays in its mapped file, with a bounded amount of private memory.
//!
//! A filter of bits turns most other ids away. Signposts then lead to a short stretch of the section, which is searched.

use byteorder::{ByteOrder, LE};

use crate::id::set;
use crate::rows::{Rows, Shape};

/// With so many bits for each id, the filter lets about one other id in a hundred through.
const FILTER_BITS_PER_ID: usize = 16;
/// Where memory allows, a signpost stands for so many rows.
const ROWS_PER_SIGNPOST: usize = 4;
/// Ids go through the filter in runs of this length, so that the processor can wait for many loads at once.
const RUN: usize = 1024;

pub(super) struct Members {
    shape: Shape,
    rows: Rows,
    /// Its length is a power of two. Each id sets two bits of one word.
    filter: Vec<u64>,
    signposts: Signposts,
}

enum Signposts {
    /// For ids that are numbers: the first row of each equal part of their range, and then the number of rows.
    ByValue { least: u64, shift: u32, starts: Vec<usize> },
    /// For other ids: evenly spaced rows, each as its [`sort_key`] and its offset. All ids begin with the same `shared`
    /// bytes. The keys let a search pass over most rows without a wait for their memory.
    ByPosition { shared: usize, posts: Vec<(u64, usize)> },
}

impl Members {
    /// `rows` must be in the order of their ids. It allocates at most about `memory` bytes.
    pub(super) fn new(shape: Shape, rows: Rows, memory: usize) -> Self {
        let (count, most_words) = (rows.count as usize, (memory / 2 / size_of::<u64>()).max(1));
        let words = (count * FILTER_BITS_PER_ID / 64).next_power_of_two().min(1 << most_words.ilog2());
        let posts = count.div_ceil(ROWS_PER_SIGNPOST).clamp(2, most_words.max(2));
        let mut filter = vec![0; words];
        let mut add = |id: &[u8]| {
            let (word, bits) = filter_bits(id, words);
            filter[word] |= bits;
        };
        let signposts = match (shape.id_type().width(), shape.width()) {
            (Some(len @ (4 | 8 | 16)), Some(width)) if count > 0 => {
                let ids = || rows.bytes.chunks_exact(width).map(|row| &row[..len]);
                let least = leading_bits(&rows.bytes[..len]);
                let span = leading_bits(&rows.bytes[(count - 1) * width..][..len]) - least;
                let shift = (u64::BITS - span.leading_zeros()).saturating_sub(posts.ilog2());
                let mut starts = vec![0; (span >> shift) as usize + 2];
                for id in ids() {
                    add(id);
                    starts[((leading_bits(id) - least) >> shift) as usize + 1] += 1;
                }
                (1..starts.len()).for_each(|part| starts[part] += starts[part - 1]);
                Signposts::ByValue { least, shift, starts }
            }
            _ => {
                // Each of these signposts takes two words.
                let spacing = count.div_ceil(posts.min(most_words.div_ceil(2))).max(1);
                let (mut posts, mut offset, mut last) = (Vec::with_capacity(count.div_ceil(spacing)), 0, 0);
                for (index, row) in shape.split(&rows.bytes).enumerate() {
                    add(shape.fields(row).0);
                    posts.extend((index % spacing == 0).then_some((0, offset)));
                    (last, offset) = (offset, offset + row.len());
                }
                let text = |offset: usize| {
                    let row = shape.split(&rows.bytes[offset..]).next();
                    row.map_or(&[][..], |row| set::sorted_bytes(shape.id_type(), shape.fields(row).0))
                };
                let shared = text(0).iter().zip(text(last)).take_while(|(first, last)| first == last).count();
                posts.iter_mut().for_each(|(key, offset)| *key = sort_key(text(*offset), shared));
                Signposts::ByPosition { shared, posts }
            }
        };
        Self { shape, rows, filter, signposts }
    }

    pub(super) fn memory(&self) -> usize {
        let signposts = match &self.signposts {
            Signposts::ByValue { starts, .. } => size_of_val(&starts[..]),
            Signposts::ByPosition { posts, .. } => size_of_val(&posts[..]),
        };
        size_of_val(&self.filter[..]) + signposts
    }

    /// 0 if `id` is no member, and else its score, or 1 where rows have none.
    pub(super) fn look_up(&self, id: &[u8]) -> f32 {
        self.result(match &self.signposts {
            _ if !self.may_hold(id) => None,
            Signposts::ByValue { least, shift, starts } => {
                self.search_numbers(id, stretch_of(id, *least, *shift, starts))
            }
            Signposts::ByPosition { shared, posts } => self.search_others(id, *shared, posts),
        })
    }

    /// Looks up each of `ids`.
    pub(super) fn look_up_all(&self, ids: &[u8], results: &mut [f32]) {
        match self.shape.id_type().width() {
            Some(4) => self.look_up_fixed::<4>(ids, results),
            Some(8) => self.look_up_fixed::<8>(ids, results),
            Some(16) => self.look_up_fixed::<16>(ids, results),
            _ => self.shape.id_type().split(ids).zip(results).for_each(|(id, result)| *result = self.look_up(id)),
        }
    }

    /// Each step is a loop of its own whose loads do not depend on each other, so that the processor waits for many
    /// at once. In one loop it would wait for memory three times for each id, which takes ten times as long.
    fn look_up_fixed<const LEN: usize>(&self, ids: &[u8], results: &mut [f32]) {
        results.fill(0.0);
        let Signposts::ByValue { least, shift, starts } = &self.signposts else { return };
        let width = LEN + self.shape.len_after_id();
        let (mut passes, mut passed, mut stretches) = ([false; RUN], [0; RUN], [(0, 0); RUN]);
        for (ids, results) in ids.as_chunks::<LEN>().0.chunks(RUN).zip(results.chunks_mut(RUN)) {
            ids.iter().zip(&mut passes).for_each(|(id, passes)| *passes = self.may_hold(id));
            let mut count = 0;
            for (index, &passes) in passes[..ids.len()].iter().enumerate() {
                passed[count % RUN] = index;
                count += usize::from(passes);
            }
            let (passed, stretches) = (&passed[..count], &mut stretches[..count]);
            for (&index, stretch) in passed.iter().zip(&mut *stretches) {
                *stretch = stretch_of(&ids[index], *least, *shift, starts);
            }
            // Reading a byte of each stretch's middle brings the stretch into the processor's cache.
            let middle =
                |&(start, end): &(usize, usize)| self.rows.bytes.get((start + end) / 2 * width).map_or(0, |byte| *byte);
            std::hint::black_box(stretches.iter().map(middle).fold(0, u8::wrapping_add));
            for (&index, &stretch) in passed.iter().zip(&*stretches) {
                results[index] = self.result(self.search_numbers(&ids[index], stretch));
            }
        }
    }

    #[inline(always)]
    fn may_hold(&self, id: &[u8]) -> bool {
        let (word, bits) = filter_bits(id, self.filter.len());
        self.filter[word] & bits == bits
    }

    #[inline(always)]
    fn result(&self, row: Option<&[u8]>) -> f32 {
        row.map_or(0.0, |row| self.shape.fields(row).1.map_or(1.0, |(_, score)| score))
    }

    /// Searches the rows from `start` up to `end`.
    #[inline(always)]
    fn search_numbers(&self, id: &[u8], (mut start, end): (usize, usize)) -> Option<&[u8]> {
        let width = id.len() + self.shape.len_after_id();
        let row = |index: usize| &self.rows.bytes[index * width..][..width];
        let number = |id: &[u8]| (leading_bits(id), if id.len() == 16 { LE::read_u64(id) } else { 0 });
        let mut len = Some(end - start).filter(|&len| len > 0)?;
        while len > 1 {
            let half = len / 2;
            start = std::hint::select_unpredictable(
                number(&row(start + half)[..id.len()]) <= number(id),
                start + half,
                start,
            );
            len -= half;
        }
        Some(row(start)).filter(|row| row[..id.len()] == *id)
    }

    /// An id that lacks the `shared` bytes is led to some stretch, and is not found there.
    fn search_others(&self, id: &[u8], shared: usize, posts: &[(u64, usize)]) -> Option<&[u8]> {
        let text = |row| set::sorted_bytes(self.shape.id_type(), self.shape.fields(row).0);
        let wanted = set::sorted_bytes(self.shape.id_type(), id);
        let wanted_key = sort_key(wanted, shared);
        let after = posts.partition_point(|&(key, offset)| match key == wanted_key {
            true => self.shape.split(&self.rows.bytes[offset..]).next().is_some_and(|row| text(row) <= wanted),
            false => key < wanted_key,
        });
        let end = posts.get(after).map_or(self.rows.bytes.len(), |&(_, offset)| offset);
        self.shape.split(&self.rows.bytes[posts[after.checked_sub(1)?].1..end]).find(|&row| text(row) == wanted)
    }
}

/// A number that never falls as texts rise which begin with the same `shared` bytes.
fn sort_key(text: &[u8], shared: usize) -> u64 {
    let mut key = [0; 8];
    key.iter_mut().zip(text.iter().skip(shared)).for_each(|(place, byte)| *place = *byte);
    u64::from_be_bytes(key)
}

/// The first row that may have the number `id`, and the row after the last.
#[inline(always)]
fn stretch_of(id: &[u8], least: u64, shift: u32, starts: &[usize]) -> (usize, usize) {
    // An id outside the range gets the last stretch, and is not found there.
    let part = ((leading_bits(id).wrapping_sub(least) >> shift) as usize).min(starts.len() - 2);
    (starts[part], starts[part + 1])
}

/// A number that never falls as ids of 4, 8 or 16 bytes rise.
#[inline(always)]
fn leading_bits(id: &[u8]) -> u64 {
    if id.len() == 4 { LE::read_u32(id).into() } else { LE::read_u64(&id[id.len() - 8..]) }
}

/// The word of a filter of so many `words` that stands for `id`, and its bits there.
#[inline(always)]
fn filter_bits(id: &[u8], words: usize) -> (usize, u64) {
    // The halves of a product with an odd constant, folded together, depend on every bit of the number.
    let mix = |number: u64| {
        let product = u128::from(number) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let hash = match id.len() {
        4 | 8 => mix(leading_bits(id)),
        16 => mix(mix(LE::read_u64(id)) ^ leading_bits(id)),
        _ => twox_hash::XxHash3_64::oneshot(id),
    };
    ((hash >> 20) as usize & (words - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::id::{IdType, Value};

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(200))]

        #[test]
        fn exactly_the_members_are_found_in_any_memory(
            id_type in prop::sample::select(&[IdType::Int32, IdType::UInt64, IdType::Uuid, IdType::String][..]),
            numbers in prop::collection::vec((any::<i128>(), any::<bool>()), 0..1500),
            shift in 0..128_u32,
            memory in 0..20_000_usize,
            ranked: bool,
            // With a start, Strings share their first bytes. With two, they differ there and then agree for long.
            starts in prop::sample::select(&[["", ""], ["order-", "order-"], ["a/long/path/", "b/long/path/"]][..]),
        ) {
            let encode = |number: i128| match id_type.width() {
                Some(width) => (number >> shift).to_le_bytes()[..width].to_vec(),
                None => {
                    let (mut id, text) = (Vec::new(), format!("{}{}", starts[number as usize % 2], number >> shift));
                    id_type.encode(Value::Text(&text), &mut id).map(|()| id).unwrap()
                }
            };
            let members: BTreeSet<Vec<u8>> = numbers.iter().filter(|(_, is_in)| *is_in).map(|(n, _)| encode(*n)).collect();
            let mut sorted: Vec<u8> = members.iter().flatten().copied().collect();
            set::sort(id_type, &mut sorted);
            let score = |id: &[u8]| if ranked { f32::from(id[id.len() - 1]) + 0.5 } else { 1.0 };
            let row = |id: &[u8]| if ranked { [id, &[0; 4], &score(id).to_le_bytes()].concat() } else { id.to_vec() };
            let shape = if ranked { Shape::Ranked(id_type) } else { Shape::Ids(id_type) };
            let found = Members::new(shape, Rows::new(shape, id_type.split(&sorted).flat_map(row).collect()), memory);

            let ids: Vec<Vec<u8>> = numbers.iter().map(|(number, _)| encode(*number)).collect();
            let mut results = vec![-1.0; ids.len()];
            found.look_up_all(&ids.concat(), &mut results);
            let expected: Vec<f32> = ids.iter().map(|id| if members.contains(id) { score(id) } else { 0.0 }).collect();
            prop_assert_eq!(results, expected);
            prop_assert!(found.memory() <= memory + 64);
        }
    }
}
