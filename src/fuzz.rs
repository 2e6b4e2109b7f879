//! Seeded damage to valid inputs, for the parsers' tests. `CLICKWIT_FUZZ_ROUNDS` sets how much.

pub(crate) fn rounds() -> usize {
    std::env::var("CLICKWIT_FUZZ_ROUNDS").map_or(20_000, |rounds| rounds.parse().unwrap())
}

/// A property test's settings: so many cases, and the same ones each time.
pub(crate) fn proptest_config(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(7);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// Copies of `samples` with a few bytes changed, removed, added or taken from another.
pub(crate) fn mutations<'a>(samples: &'a [&[u8]]) -> impl Iterator<Item = Vec<u8>> + 'a {
    let mut rng = fastrand::Rng::with_seed(7);
    (0..rounds()).map(move |_| {
        let mut bytes = rng.choice(samples).unwrap().to_vec();
        for _ in 0..rng.usize(1..4) {
            let start = rng.usize(..=bytes.len());
            let end = (start + rng.usize(..10)).min(bytes.len());
            let other = rng.choice(samples).unwrap();
            match rng.u8(..6) {
                0 => bytes.truncate(start),
                1 => bytes[start..end].fill(rng.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
                2 => drop(bytes.splice(start..end, other.iter().copied().skip(rng.usize(..other.len())).take(20))),
                3 => bytes.insert(start, rng.u8(..)),
                4 => drop(bytes.drain(start..end)),
                _ => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.u8(..8)),
            }
        }
        bytes
    })
}
