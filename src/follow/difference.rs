//! What must be added to some documents, and taken from them, so that each row has exactly one.
//!
//! Identical rows have the same hash, and a writer removes all documents of a hash or none. So a row's documents have
//! either its hash or the *twin* of that, which differs in the last bit. When some of its copies are deleted, the others
//! get new documents under the one, and those under the other are removed afterwards. The row can be found all the while.

use std::collections::BTreeMap;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Difference {
    /// By the hash of a row: the hash for its new documents, and how many of them it needs.
    pub(super) missing: BTreeMap<u64, (u64, usize)>,
    /// The hashes of the documents that must go before any is added, in ascending order.
    pub(super) in_the_way: Vec<u64>,
    /// Those of the documents that must go afterwards, in ascending order.
    pub(super) stale: Vec<u64>,
}

impl Difference {
    /// `held` has the hash of each document, and `present` that of each row. Both are sorted.
    pub(super) fn between(held: &[u64], present: &[u64]) -> Self {
        let (mut difference, mut kept) = (Self::default(), Vec::new());
        let count = |hash: u64| held.partition_point(|&own| own <= hash) - held.partition_point(|&own| own < hash);
        for copies in present.chunk_by(|a, b| a == b) {
            let (hash, rows) = (copies[0], copies.len());
            let choices = [hash ^ 1, hash].map(|choice| (choice, count(choice)));
            let fullest = choices.into_iter().filter(|&(_, has)| has <= rows).max_by_key(|&(_, has)| has);
            // Both have too many only if an earlier round broke off between adding and removing.
            difference.in_the_way.extend(fullest.is_none().then_some(hash));
            let (choice, has) = fullest.unwrap_or((hash, 0));
            difference.missing.extend((has < rows).then_some((hash, (choice, rows - has))));
            kept.push(choice);
        }
        kept.sort_unstable();
        difference.stale.extend(held.iter().filter(|hash| kept.binary_search(hash).is_err()));
        difference.stale.dedup();
        difference
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;

    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::fuzz::proptest_config(500))]

        #[test]
        fn each_row_ends_with_one_document_and_never_has_none(mut held in vec(0..8u64, 0..16), rows in vec(0..4u64, 0..8)) {
            let mut present = Vec::from_iter(rows.iter().map(|row| 2 * row + row % 2));
            held.sort_unstable();
            present.sort_unstable();
            let Difference { missing, in_the_way, stale } = Difference::between(&held, &present);
            held.retain(|hash| !in_the_way.contains(hash));
            assert!(in_the_way.iter().all(|hash| held.contains(&(hash ^ 1))));
            held.extend(missing.values().flat_map(|&(hash, count)| vec![hash; count]));
            held.retain(|hash| !stale.contains(hash));
            held.sort_unstable();
            assert!(held.iter().map(|hash| hash / 2).eq(present.iter().map(|hash| hash / 2)));
            assert_eq!(Difference::between(&held, &present), Difference::default());
        }
    }
}
