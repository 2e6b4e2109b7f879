//! Joining spans. `tests/test_cover.py` tests the engines.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::id::{Field, IdType};
use crate::request::CoverTime;

fn cover(matches: &[(u8, i64)], limit: usize) -> Cover {
    let fields = vec![Field { name: "kind".into(), id_type: IdType::UInt8 }];
    let time = CoverTime { name: "ts".into(), ticks_per_second: 1 };
    let request = CoverRequest { fields, time: Some(time), limit };
    let mut cover = CoverBuilder::new(&request);
    matches.iter().for_each(|&(kind, second)| cover.add(&[Value::Int(kind.into())], (second, second)));
    cover.finish()
}

#[test]
fn the_narrowest_gaps_close_first_and_no_more_of_them_than_needed() {
    let Cover::Cells(cells) = cover(&[(0, 0), (0, 10), (0, 20), (0, 100), (1, 0), (1, 3)], 4) else { panic!() };
    let seconds: Vec<_> = cells.into_iter().flat_map(|cell| cell.seconds).collect();
    assert_eq!(seconds, [0..=10, 20..=20, 100..=100, 0..=3]);
}

proptest! {
    #![proptest_config(crate::fuzz::proptest_config(500))]

    #[test]
    fn every_match_is_in_one_of_few_enough_cells(
        matches in prop::collection::vec((0..6u8, prop_oneof![-40..40i64, any::<i64>()]), 0..60),
        limit in 1..30usize,
    ) {
        let kinds = matches.iter().map(|(kind, _)| kind).collect::<BTreeSet<_>>().len();
        let Cover::Cells(cells) = cover(&matches, limit) else {
            prop_assert!(kinds > limit);
            return Ok(());
        };
        prop_assert!(cells.len() <= limit);
        for (kind, second) in matches {
            let holds = |cell: &&Cell| cell.values[0][0] == kind && cell.seconds.as_ref().unwrap().contains(&second);
            prop_assert_eq!(cells.iter().filter(holds).count(), 1);
        }
    }
}
