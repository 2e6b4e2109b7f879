//! Placement against what a real Distributed table did, and the parser against any text.

use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::hash::HASHES;
use super::key::CONVERSIONS;
use super::*;
use crate::id::Value;

const TYPES: [IdType; 6] = [IdType::UInt64, IdType::UInt32, IdType::Int64, IdType::Int32, IdType::Uuid, IdType::String];

fn parse(key: &str, id_type: IdType, weights: &[u32]) -> Result<Option<Placement>> {
    Placement::parse(key, weights, ("", id_type), Some(id_type))
}

fn placement(key: &str, id_type: IdType, weights: &[u32]) -> Placement {
    parse(key, id_type, weights).unwrap().unwrap()
}

fn refusal(key: &str, id_type: IdType, weights: &[u32]) -> String {
    parse(key, id_type, weights).err().unwrap().to_string()
}

fn shards<T: ToString>(placement: &Placement, ids: impl IntoIterator<Item = T>) -> Vec<u32> {
    let (mut values, mut shards) = (Vec::new(), Vec::new());
    for id in ids {
        placement.column_type.encode(Value::Text(&id.to_string()), &mut values).unwrap();
    }
    placement.place(&values, &mut shards);
    shards
}

#[test]
fn rows_go_where_a_distributed_table_put_them() {
    let rows: Vec<&str> = include_str!("../../tests/data/placement.tsv").lines().skip(1).collect();
    assert_eq!(rows.len(), 1399);
    for row in rows {
        let [key, id_type, weights, id, _, shard, _] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let weights: Vec<u32> = weights.split(',').map(|weight| weight.parse().unwrap()).collect();
        let placement = placement(key, id_type.parse().unwrap(), &weights);
        assert_eq!(shards(&placement, [id]), [shard.parse::<u32>().unwrap() - 1], "{row}");
    }
}

#[test]
fn a_long_column_is_placed_as_its_values_are_alone() {
    for id_type in TYPES {
        let placement = placement("cityHash64(id) % 1000", id_type, &[1, 2, 5]);
        let spell = |n| if id_type == IdType::Uuid { format!("{n:032x}") } else { format!("{n}") };
        let ids = || (0..2 * CHUNK + 7).map(spell);
        assert_eq!(shards(&placement, ids()), ids().flat_map(|id| shards(&placement, [id])).collect::<Vec<_>>());
    }
}

#[test]
fn every_spelling_of_a_key_is_the_same_key() {
    let cases = [
        (" cityHash64( `id` )\r\n", "cityHash64(id)", "id"),
        ("((intHash64((\"id\"))))", "intHash64(id)", "id"),
        ("modulo(`user id`, 010)", "`user id` % 10", "user id"),
        ("(id MOD 7) div -2", "intDiv(id % 7, -2)", "id"),
        ("xxh3(`a``b\\`c.ключ`)", "xxh3(`a\\`b\\`c.ключ`)", "a`b`c.ключ"),
        ("rand", "rand", "rand"),
    ];
    for (text, key, column) in cases {
        let placement = placement(text, IdType::UInt64, &[1]);
        assert_eq!((placement.key().as_str(), placement.column()), (key, column));
    }
}

#[test]
fn a_random_key_places_nothing_and_needs_no_weights() {
    for key in ["rand()", "RAND( )", "rand32()", "(rand64())", "cityHash64(rand()) % 4"] {
        assert!(parse(key, IdType::String, &[]).unwrap().is_none(), "{key}");
    }
}

#[test]
fn another_expression_is_refused_with_the_list_of_those_supported() {
    let (nested, chained) = ("(".repeat(1_000_000), format!("id{}", " % 7".repeat(1_000_000)));
    let cases = [
        ("toMonday(day)", "the function `toMonday` is unknown"),
        ("intHash64(id, name)", "expected `)` at `, name)`"),
        ("id + 1", "expected its end at `+ 1`"),
        ("id % 2.5", "expected its end at `.5`"),
        ("id % 0", "it divides by 0"),
        ("id % 18446744073709551616", "expected a decimal integer of at most 64 bits"),
        ("jumpConsistentHash(id, 0)", "the number of buckets must be from 1 to 2147483647"),
        ("xxh3(id", "expected `)` at the end"),
        ("`id", "a ` is not closed"),
        ("7", "expected a column or a function at `7`"),
        ("", "expected a column or a function at the end"),
        (&nested, "more than 64 columns, functions and parentheses"),
        (&chained, "more than 64 columns, functions and parentheses"),
    ];
    for (key, cause) in cases {
        let refusal = refusal(key, IdType::UInt64, &[1]);
        assert!(refusal.contains(cause) && refusal.len() < 800, "{refusal}");
        assert!(HASHES.iter().all(|hash| refusal.contains(hash.name)), "{refusal}");
    }
}

#[test]
fn a_key_needs_an_integer_and_weights() {
    for key in ["id", "id % 3", "intHash64(id)", "jumpConsistentHash(id, 3)"] {
        assert!(refusal(key, IdType::Uuid, &[1]).starts_with("a key must be an integer, but `id` is a UUID"));
    }
    assert!(refusal("id", IdType::UInt64, &[]).starts_with("it needs `shard_weights`"));
    assert!(refusal("id", IdType::UInt64, &[0, 0]).starts_with("`shard_weights` are all 0"));
}

#[test]
fn huge_weights_take_no_room() {
    let most = u64::from(u32::MAX);
    let placement = placement("id", IdType::UInt64, &[u32::MAX, 0, 1, u32::MAX]);
    assert_eq!(shards(&placement, [0, most - 1, most, most + 1, 2 * most, 2 * most + 1]), [0, 0, 2, 3, 3, 0]);
    assert!(placement.sql(|_, _| "x".into()).len() < 200);
}

#[test]
fn sql_does_no_more_than_the_weights_need() {
    let sql = |key, id_type, weights| placement(key, id_type, weights).sql(|_, _| "x".into());
    assert_eq!(sql("cityHash64(id)", IdType::String, &[1, 1, 1]), "(cityHash64(toString(x)) % 3 + 1)");
    assert_eq!(sql("id", IdType::Int64, &[5, 5]), "(intDiv(toUInt64(toInt64(x)) % 10, 5) + 1)");
    assert_eq!(sql("id % 10", IdType::Int64, &[1, 0, 2]), "[1, 3, 3][toUInt32(toInt64(x) % 10) % 3 + 1]");
}

/// A key of known functions, with up to two characters inserted or removed.
fn damaged_keys() -> impl Strategy<Value = String> {
    let names: Vec<_> = HASHES.iter().map(|hash| hash.name).chain(CONVERSIONS.iter().map(|each| each.0)).collect();
    let columns = select(&["id", "`a b`", "\"é\"", "`\\``", "rand()"][..]).prop_map(String::from);
    let keys = columns.prop_recursive(4, 8, 1, move |inner| {
        (inner, 0..7, any::<i64>(), 0..64, select(names.clone())).prop_map(|(key, form, literal, shift, name)| {
            let literal = literal >> shift;
            match form {
                0 => format!("({key})"),
                1 => format!("{key} % {literal}"),
                2 => format!("intDiv({key}, {literal})"),
                3 => format!("jumpConsistentHash({key}, {literal})"),
                4 => format!("{name}({key}, {key})"),
                _ => format!("{name}({key})"),
            }
        })
    });
    let damage = prop::collection::vec((any::<Index>(), "[()`\"\\\\,% 09_é\0\u{a0}-]?"), 0..3);
    (keys, damage).prop_map(|(mut key, damage)| {
        for (index, inserted) in damage {
            let at = key.floor_char_boundary(index.index(key.len() + 1));
            let end = if inserted.is_empty() { key.ceil_char_boundary(at + 1) } else { at };
            key.replace_range(at..end, &inserted);
        }
        key
    })
}

proptest! {
    #![proptest_config(crate::fuzz::proptest_config(crate::fuzz::rounds() as u32 / 4))]

    #[test]
    fn any_text_is_refused_or_means_what_its_own_spelling_means(
        text in damaged_keys(), id_type in select(&TYPES[..]), weights in [0..3u32, 0..u32::MAX, 1..2], id: u128,
    ) {
        let Ok(Some(first)) = parse(&text, id_type, &weights) else { return Ok(()) };
        let second = placement(&first.key(), id_type, &weights);
        prop_assert_eq!((second.key(), second.column()), (first.key(), first.column()));
        let ids = match id_type.range() {
            Some((least, most)) => [least, most, (id as i128).rem_euclid(most)].map(|id| id.to_string()),
            None => [0, u128::MAX, id].map(|id| format!("{id:032x}")),
        };
        let placed = shards(&first, &ids);
        prop_assert_eq!(&placed, &shards(&second, &ids));
        prop_assert!(placed.iter().all(|&shard| weights[shard as usize] > 0));
    }
}
