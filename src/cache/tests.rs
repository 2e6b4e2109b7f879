//! Entries as bytes: what damage makes of them, and how a snapshot shares its entry's file.

use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use super::{Cache, Entry, Holds, Key, Meta, Size, Stamp, Turn};
use crate::request::{Collect, Search};
use crate::window::Window;

const SECTIONS: [&[u8]; 3] = [b"\x03\0\0\0\x06\0\0\0\x09\0\0\0", b"", b"\x02\0\0\0"];

fn key() -> Key {
    let window = Window { since: 1_700_000_000, until: 1_700_003_600 };
    let search = Search { fields: vec!["body".into()], ..Search::new("disk \"é\"", window) };
    let holds = Holds::Search { searcher: 0 };
    Key { source: "events".into(), definition: 7, search, collect: Collect::Ids, holds, snapshot: None }
}

/// Stores an entry for [`key`], and gives its digest.
fn store(cache: &Cache, sections: &[&[u8]]) -> u64 {
    let Turn::Fill(draft) = cache.claim(&key()).unwrap() else { panic!("nobody else fills") };
    let sizes = sections.iter().enumerate().map(|(index, rows)| draft.write(index, rows, rows.len() as u64 / 4));
    let whole = sizes.fold(Size::default(), |sum, size| sum + size.unwrap());
    let meta = Meta { digest: draft.digest(), whole, ..Meta::default() };
    draft.publish(meta, stamp(), true).unwrap().meta().digest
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
fn a_snapshot_outlasts_its_entry_and_an_unchanged_answer_takes_no_more_room() {
    let dir = tempfile::tempdir().unwrap();
    let cache = Cache::new(dir.path(), 1 << 20);
    let digests = [(); 3].map(|()| Some(store(&cache, &SECTIONS)).filter(|&new| cache.keep_as_snapshot(&key(), new)));
    let digest = digests[0].unwrap();
    assert_eq!((digests, cache.stored().unwrap().len()), ([Some(digest); 3], 1));

    let changed = store(&cache, &[SECTIONS[0], SECTIONS[2], SECTIONS[1]]);
    assert!(changed != digest && !cache.keep_as_snapshot(&key(), digest + 1));
    let snapshot = cache.find(&Key { snapshot: Some(digest), ..key() }).unwrap();
    assert_eq!([0, 1, 2].map(|index| section(&snapshot, index).unwrap()), [0, 1, 2].map(stored));
    assert_eq!(cache.clear(Some("events"), Some(&key().search.query)).unwrap(), 2);
    assert!(cache.find(snapshot.key()).is_none() && cache.stored().unwrap().is_empty());
}

#[test]
fn a_damaged_entry_gives_an_error_or_exactly_what_was_stored() {
    let dir = tempfile::tempdir().unwrap();
    let cache = Cache::new(dir.path(), 1 << 20);
    store(&cache, &SECTIONS);
    let written = std::fs::read(cache.entries_dir().join(key().file_name())).unwrap();
    let cuts = (0..written.len()).map(|len| written[..len].to_vec());
    let flips = (0..written.len() * 8).map(|bit| {
        let mut bytes = written.to_vec();
        bytes[bit / 8] ^= 1 << (bit % 8);
        bytes
    });
    let (mut whole, mut refused) = (0, 0);
    for bytes in cuts.chain(flips).chain(crate::fuzz::mutations(&[&written])) {
        let Ok(entry) = read(&bytes) else { continue };
        assert_eq!((entry.key(), entry.ids(), entry.meta().whole.ids), (&key(), 4, 4), "{bytes:?}");
        assert!(entry.stamp() == stamp() || entry.stamp().checked == UNIX_EPOCH, "{bytes:?}");
        for index in 0..SECTIONS.len() {
            let Ok(found) = section(&entry, index).inspect_err(|_| refused += 1) else { continue };
            assert_eq!(found, stored(index), "{bytes:?}");
            whole += 1;
        }
    }
    assert!(whole > 0 && refused > 0, "the damage never reached the sections");
}
