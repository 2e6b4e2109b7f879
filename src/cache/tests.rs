//! Entries as bytes: what a release has written, and what damage makes of it.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use super::{Cache, Entry, Key, Part, Size, Stamp, Summary};
use crate::request::Question;
use crate::window::Window;

/// As the first release wrote it. While the folder is called `v1`, every release must find and read it.
const FIXTURE: &[u8] = include_bytes!("../../tests/data/cache/v1/entries/82727e0b88cad61a6632aae54ed504ea");
const SECTIONS: [&[u8]; 3] = [b"\x03\0\0\0\x06\0\0\0\x09\0\0\0", b"", b"\x02\0\0\0"];

fn key() -> Key {
    let window = Window { since: 1_700_000_000, until: 1_700_003_600 };
    let question =
        Question { query: "disk \"é\"".into(), fields: vec!["body".into()], window, kind: Default::default() };
    Key { source: "events".into(), definition: 0x0123_4567_89ab_cdef, question, part: Part::Search }
}

fn stamp() -> Stamp {
    let [checked, oldest] = [1_700_009_000, 1_700_008_000].map(|seconds| UNIX_EPOCH + Duration::new(seconds, 5));
    Stamp { checked, oldest }
}

fn section(entry: &Entry, index: usize) -> Result<(Vec<u8>, u64)> {
    let rows = entry.rows(index..index + 1)?.remove(0);
    Ok((rows.bytes.to_vec(), rows.count))
}

fn stored(index: usize) -> (Vec<u8>, u64) {
    (SECTIONS[index].to_vec(), SECTIONS[index].len() as u64 / 4)
}

fn read(bytes: &[u8]) -> Result<Entry> {
    let (mut file, _) = super::Scratch::in_memory()?.file();
    file.write_all(bytes)?;
    Ok(Entry::read(file)?)
}

#[test]
fn an_entry_of_the_first_release_is_found_and_whole() {
    let dir = tempfile::tempdir().unwrap();
    let entries = dir.path().join("v1/entries");
    std::fs::create_dir_all(&entries).unwrap();
    std::fs::write(entries.join("82727e0b88cad61a6632aae54ed504ea"), FIXTURE).unwrap();
    let entry = Cache::new(dir.path(), 1 << 20).find(&key()).unwrap();
    let Summary { whole, version, settled } = entry.summary();
    assert_eq!((whole, version, settled, entry.stamp()), (Size { ids: 4, bytes: 16 }, Some(77), true, stamp()));
    assert_eq!([0, 1, 2].map(|index| section(&entry, index).unwrap()), [0, 1, 2].map(stored));
}

#[test]
fn a_damaged_entry_gives_an_error_or_exactly_what_was_stored() {
    let cuts = (0..FIXTURE.len()).map(|len| FIXTURE[..len].to_vec());
    let flips = (0..FIXTURE.len() * 8).map(|bit| {
        let mut bytes = FIXTURE.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let (mut whole, mut refused) = (0, 0);
    for bytes in cuts.chain(flips).chain(crate::fuzz::mutations(&[FIXTURE])) {
        let Ok(entry) = read(&bytes) else { continue };
        assert_eq!((entry.key(), entry.ids(), entry.summary().whole.ids), (&key(), 4, 4), "{bytes:?}");
        assert!(entry.stamp() == stamp() || entry.stamp().checked == UNIX_EPOCH, "{bytes:?}");
        for index in 0..SECTIONS.len() {
            let Ok(found) = section(&entry, index).inspect_err(|_| refused += 1) else { continue };
            assert_eq!(found, stored(index), "{bytes:?}");
            whole += 1;
        }
    }
    assert!(whole > 0 && refused > 0, "the damage never reached the sections");
}
