//! The least and the greatest of an answer's ids, where those are integers.

use crate::id::{IdType, Value};

/// The range of all ids of this type. `None` unless they are integers of up to 64 bits.
pub(crate) fn widest_id_range(id_type: IdType) -> Option<(i128, i128)> {
    id_type.range().filter(|_| id_type.width().is_some_and(|width| width <= 8))
}

/// `runs` are sets of ids. `None` if they are empty, or are no such integers.
pub(super) fn id_range(id_type: IdType, runs: &[&[u8]]) -> Option<(i128, i128)> {
    let ends = match widest_id_range(id_type).and(id_type.width())? {
        4 => ends::<4>(id_type, runs),
        8 => ends::<8>(id_type, runs),
        _ => return None,
    };
    Some((*ends.iter().min()?, *ends.iter().max()?))
}

/// In a set, negative ids follow the others, and each side is in rising order. This gives the ends of each side.
fn ends<const LEN: usize>(id_type: IdType, runs: &[&[u8]]) -> Vec<i128> {
    let number = |id: &[u8; LEN]| match id_type.decode(id) {
        Value::Int(number) => number,
        other => unreachable!("{other} is no integer"),
    };
    let sides = runs.iter().flat_map(|run| {
        let ids = run.as_chunks::<LEN>().0;
        <[_; 2]>::from(ids.split_at(ids.partition_point(|id| number(id) >= 0)))
    });
    sides.flat_map(|side| [side.first(), side.last()]).flatten().map(number).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::id::set;

    proptest! {
        #![proptest_config(crate::fuzz::proptest_config(200))]

        #[test]
        fn the_range_is_from_the_least_id_to_the_greatest(numbers in prop::collection::vec(prop::collection::vec(any::<i64>(), 0..5), 0..4)) {
            let mut runs: Vec<Vec<u8>> = numbers.iter().map(|run| bytemuck::cast_slice(run).to_vec()).collect();
            runs.iter_mut().for_each(|run| set::sort(IdType::Int64, run));
            let all = || numbers.iter().flatten().copied().map(i128::from);
            prop_assert_eq!(id_range(IdType::Int64, &Vec::from_iter(runs.iter().map(Vec::as_slice))), all().min().zip(all().max()));
        }
    }
}
