//! Sorting ids of fixed width by their digits, with no second copy of a long array.

use bytemuck::Pod;

/// Below this length a comparison sort is faster.
const SHORT: usize = 256;
/// This many ids, and a copy of them, fit in the second-level cache.
const CACHED: usize = 1 << 16;
const BUCKET_BITS: u32 = 8;
const BUCKETS: usize = 1 << BUCKET_BITS;

/// An unsigned little-endian number at any alignment.
pub(super) trait Word: Pod {
    type Number: Copy
        + Ord
        + std::ops::Sub<Output = Self::Number>
        + std::ops::Shr<u32, Output = Self::Number>
        + Into<u128>;

    fn number(&self) -> Self::Number;
}

macro_rules! words {
    ($($number:ty),*) => {$(
        impl Word for [u8; size_of::<$number>()] {
            type Number = $number;

            fn number(&self) -> $number {
                <$number>::from_le_bytes(*self)
            }
        }
    )*};
}

words!(u32, u64, u128);

pub(super) fn sort<W: Word>(words: &mut [W], spare: &mut Vec<W>) {
    if words.len() < SHORT || words.is_sorted_by_key(W::number) {
        return words.sort_unstable_by_key(W::number);
    }
    let first = words[0].number();
    let (least, most) =
        words.iter().map(W::number).fold((first, first), |(least, most), n| (least.min(n), most.max(n)));
    // Digits are taken from the top of the range that is in use, so small and clustered ids spread too.
    let range_bits = (most - least).into().ilog2() + 1;
    let top = |bits: u32| move |word: &W| ((word.number() - least) >> range_bits.saturating_sub(bits)).into() as usize;
    if words.len() > CACHED {
        let mut rest = &mut *words;
        for len in partition(rest, top(BUCKET_BITS)) {
            sort(rest.split_off_mut(..len).expect("the buckets add up"), spare);
        }
    } else {
        // Two digits tell nearly all ids apart. The few that share both digits are sorted by comparison.
        let bits = words.len().ilog2() / 2 + 3;
        let prefix = top(2 * bits);
        spare.resize(words.len(), W::zeroed());
        deal(words, spare, 1 << bits, |word| prefix(word) & ((1 << bits) - 1));
        deal(spare, words, 1 << bits, |word| prefix(word) >> bits);
        let mut start = 0;
        while let Some(step) = words[start..].windows(2).position(|pair| pair[0].number() > pair[1].number()) {
            let (position, tie) = (start + step, prefix(&words[start + step]));
            let from = position - words[..position].iter().rev().take_while(|word| prefix(word) == tie).count();
            start = position + words[position..].iter().take_while(|word| prefix(word) == tie).count();
            words[from..start].sort_unstable_by_key(W::number);
        }
    }
}

/// Where each digit's bucket begins, and then where the last one ends.
fn starts<W>(words: &[W], buckets: usize, digit: impl Fn(&W) -> usize) -> Vec<usize> {
    let mut starts = vec![0; buckets + 1];
    for word in words {
        starts[digit(word) + 1] += 1;
    }
    for bucket in 0..buckets {
        starts[bucket + 1] += starts[bucket];
    }
    starts
}

/// Copies `from` to `to` in the order of `digit`, and keeps the order of those that share one.
fn deal<W: Word>(from: &[W], to: &mut [W], buckets: usize, digit: impl Fn(&W) -> usize + Copy) {
    let mut next = starts(from, buckets, digit);
    for word in from {
        let position = &mut next[digit(word)];
        to[*position] = *word;
        *position += 1;
    }
}

/// Orders `words` by `digit` in place, and gives each bucket's length.
fn partition<W: Word>(words: &mut [W], digit: impl Fn(&W) -> usize + Copy) -> [usize; BUCKETS] {
    let starts = starts(words, BUCKETS, digit);
    let mut next: [usize; BUCKETS] = std::array::from_fn(|bucket| starts[bucket]);
    // Each swap moves one id into its bucket. The id that it displaces is left for the next pass, so the swaps of a
    // pass do not depend on each other, and the processor can overlap them.
    while next[..] != starts[1..] {
        for bucket in 0..BUCKETS {
            for position in next[bucket]..starts[bucket + 1] {
                let home = &mut next[digit(&words[position]) % BUCKETS];
                words.swap(position, *home);
                *home += 1;
            }
        }
    }
    std::array::from_fn(|bucket| starts[bucket + 1] - starts[bucket])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_comparison_sort() {
        let mut rng = fastrand::Rng::with_seed(3);
        for len in [SHORT, 5_000, CACHED, CACHED + 1, 3 * CACHED].repeat(6) {
            let (base, shift, outliers) = (rng.u64(..), rng.u32(..64), rng.bool());
            let mut number = || base.wrapping_add(rng.u64(..) >> if outliers && rng.u8(..) == 0 { 0 } else { shift });
            let mut words: Vec<[u8; 8]> = (0..len).map(|_| number().to_le_bytes()).collect();
            let mut expected = words.clone();
            expected.sort_by_key(Word::number);
            sort(&mut words, &mut Vec::new());
            assert!(words == expected, "{len} ids, shifted by {shift}");
        }
    }
}
