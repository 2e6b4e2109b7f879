use std::sync::Mutex;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::config::Config;
use crate::id::IdType;

const ROWS: &str = include_str!("../../../tests/data/tantivy/rows.jsonl");
const MAX: &str = "18446744073709551615";
const NEW_YEAR: u32 = 1_767_225_600;

struct Fixture {
    _folder: TempDir,
    settings: Settings,
}

fn indexed(keys: &str, rows: &str) -> Fixture {
    let folder = TempDir::new().unwrap();
    let text = format!("[source.s]\nengine = 'tantivy'\npath = 'index'\n{keys}");
    let settings = Config::parse(&text, &folder.path().join("c.toml")).unwrap().source("s").unwrap().engine;
    let fixture = Fixture { _folder: folder, settings };
    fixture.build(rows);
    fixture
}

fn sample() -> Fixture {
    indexed("id_type = 'UInt64'\ntime_field = 'ts'", ROWS)
}

fn search(query: &str) -> Search {
    Search::new(query, Window::default())
}

impl Fixture {
    fn build(&self, rows: &str) {
        let mut builder = Builder::new(&self.settings, &[]).unwrap();
        builder.read("rows", rows.as_bytes()).unwrap();
        builder.finish(|| ()).unwrap();
    }

    fn engine(&self) -> Box<dyn Engine + '_> {
        self.settings.connect(Deadline::after(Duration::from_secs(60))).unwrap()
    }

    /// The matches, sorted, each as `id`, then `/key` and `@time` where it has them.
    fn find(&self, search: Search) -> Result<String> {
        self.find_in_slices(search, None)
    }

    fn find_in_slices(&self, search: Search, step: Option<u32>) -> Result<String> {
        let (found, id_type) = (Mutex::new(Vec::new()), self.settings.id.id_type);
        let take = |batch: &Batch| {
            let mut keys = IdType::Int32.split(&batch.keys);
            for (row, id) in id_type.split(&batch.ids).enumerate() {
                let key = batch.keyed.get(row).filter(|&&keyed| keyed).and_then(|_| keys.next());
                let key = key.map_or(String::new(), |key| format!("/{}", IdType::Int32.decode(key)));
                let time =
                    batch.times.get(row).map_or(String::new(), |time| format!("@{}", time - i64::from(NEW_YEAR)));
                found.lock().unwrap().push(format!("{}{key}{time}", id_type.decode(id)));
            }
            Ok(())
        };
        self.engine().run(&search, &Collect::Ids, &Sink { step, ..Sink::new(&take) })?;
        let mut found = found.into_inner().unwrap();
        found.sort_by_key(|text| (text.len(), text.clone()));
        Ok(found.join(" ").replace(MAX, "max"))
    }

    fn refusal(&self, query: &str) -> String {
        format!("{:#}", self.find(search(query)).unwrap_err())
    }

    fn top(&self, query: &str, count: u32) -> Vec<String> {
        let collected = self.engine().run(&search(query), &Collect::Top(count), &Sink::new(&|_| Ok(())));
        let Collected::Ranked(hits, _) = collected.unwrap() else { panic!("a top is ranked") };
        hits.iter().map(|hit| self.settings.id.id_type.decode(&hit.id).to_string()).collect()
    }
}

fn check_queries(index: &Fixture) {
    for (query, ids) in [
        ("*", "1 2 3 max"),
        ("DISK full", "1 max"),
        ("slow OR сеть", "2 3"),
        ("\"disk full\"", "1"),
        ("\"disk on\"~1", "1"),
        ("disk AND NOT full", "2"),
        ("slow OR NOT disk", "2 3"),
        ("disk AND full var", "1"),
        ("-disk", "3"),
        ("disk & slow", "2"),
        ("text:err*", "2"),
        ("\"disk s\"*", "2"),
        ("text:/s[a-z]+/", "2"),
        ("level:IN [warning ish]", "2 max"),
        ("id:>2", "3 max"),
        ("user:7", "1 max"),
        ("user:*", "1 2 max"),
        ("tags:*", "3"),
        ("tags:\"b c\"", ""),
        ("load:[0.1 TO 2}", "1"),
        ("ok:true", "2 3"),
        ("true", ""),
        ("host.name:db1", "max"),
        ("ts:>=2026-01-01T01:00:00Z", "3 max"),
    ] {
        assert_eq!(index.find(search(query)).unwrap(), ids, "{query}");
    }
}

#[test]
fn each_form_of_query_finds_its_documents() {
    check_queries(&sample());
}

#[test]
fn an_index_of_format_1_keeps_opening() {
    let mut index = sample();
    let path = Some(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/tantivy/format-1").into());
    index.settings.backend = crate::engine::Backend::Tantivy(crate::engine::TantivySettings { path });
    assert_eq!(index.engine().describe().unwrap().id_types[0], IdType::UInt64);
    check_queries(&index);
    // The first release took the build's number as the version, and misread some queries.
    let build = Packed::open(index.settings.path().unwrap()).unwrap().contents.build;
    assert_ne!(index.engine().versions(&[Window::default()]).unwrap().unwrap(), [build]);
}

#[test]
fn a_query_that_would_miss_matches_is_refused() {
    let index = sample();
    let deep = format!("{}disk{}", "(a ".repeat(3000), ")".repeat(3000));
    for (query, cause) in [
        ("(disk", "cannot read `(disk`"),
        ("txet:disk", "no field `txet`; it has host.name, id,"),
        ("user:bob", "of the kind signed, which `bob` is not"),
        ("level:>a", "takes no range"),
        ("d*sk", "`*` works only at a word's end"),
        ("disk~1", "`~` after a phrase"),
        (" ", "no word to search for"),
        ("level:\"-\"", "has no word"),
        (&deep, "nested deeper"),
    ] {
        assert!(index.refusal(query).contains(cause), "{}", index.refusal(query));
    }
}

#[test]
fn a_prefix_has_all_its_words_and_a_long_word_is_found() {
    let hash = "f".repeat(64);
    let rows: String = (0..200).map(|id| format!("{{\"id\":{id},\"text\":\"user u{id} {hash}\"}}\n")).collect();
    let index = indexed("id_type = 'Int32'", &rows);
    for query in ["u*", "\"user u\"*", &hash] {
        assert_eq!(index.find(search(query)).unwrap().split(' ').count(), 200, "{query}");
    }
}

#[test]
fn filter_fields_and_window_narrow_a_search() {
    let mut index = sample();
    let hour = |since: u32, until: u32| Window { since: NEW_YEAR + since * 3600, until: NEW_YEAR + until * 3600 };
    assert_eq!(index.find(Search { window: hour(0, 1), ..search("*") }).unwrap(), "1 2");
    assert_eq!(index.find_in_slices(Search::new("*", hour(1, 3)), Some(3600)).unwrap(), "3@3600 max@9000");
    assert_eq!(index.find(Search { fields: vec!["text".into()], ..search("error") }).unwrap(), "");
    index.settings.filter = Some("user:8".into());
    assert_eq!(index.find(search("full OR *")).unwrap(), "2");
    assert!(index.refusal("x) OR (*").contains("cannot read"));
}

#[test]
fn each_id_comes_with_each_key() {
    let keys =
        "id_type = 'String'\nsharding_key = 'u'\nshard_weights = [1]\nsharding_field = { name = 'u', type = 'Int32' }";
    let index = indexed(keys, "{\"id\":[\"b\",\"é\"],\"u\":[-1,\"2\"]}\n{\"id\":\"A\"}\n{\"id\":null,\"u\":3}");
    assert_eq!(index.find(search("*")).unwrap(), "A b/2 b/-1 é/2 é/-1");
    index.build("{\"id\":\"A\",\"u\":null}");
    assert_eq!(index.find(search("*")).unwrap(), "A");
}

#[test]
fn ties_at_the_cut_go_to_the_least_ids() {
    let row = |id, text| format!("{{\"id\":{id},\"text\":\"{text}\"}}\n");
    let rows: String = (-50..50).rev().map(|id| row(id, "disk and more")).collect();
    let index = indexed("id_type = 'Int64'", &(rows + &row(70, "disk") + &row(70, "disk") + &row(80, "other")));
    assert_eq!(index.top("disk", 3), ["70", "-50", "-49"]);
    assert_eq!(index.top("disk", 1000).len(), 101);
}

#[test]
fn a_search_keeps_its_index_while_another_takes_its_place() {
    let index = sample();
    let version = || index.engine().versions(&[Window::default()]).unwrap();
    let (old, before) = (OpenIndex::open(&index.settings).unwrap(), version());
    assert_eq!(version(), before);
    index.build("{\"id\":9,\"ts\":0,\"text\":\"disk\"}");
    let query = query::whole(&index.settings, &search("disk"), &old.packed.contents.columns).unwrap();
    assert_eq!(old.searcher.search(&query, &tantivy::collector::Count).unwrap(), 3);
    assert_eq!(index.find(search("disk")).unwrap(), "9");
    assert_ne!(version(), before);
}

#[test]
fn a_damaged_index_or_another_format_is_named() {
    let index = sample();
    let path = folder(&index.settings).unwrap().join(file::NAME);
    let whole = std::fs::read(&path).unwrap();
    std::fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert!(index.refusal("*").contains("is damaged"));
    std::fs::write(&path, [b"clickwit index 4", &whole[16..]].concat()).unwrap();
    assert!(index.refusal("*").contains("has format 4, but this release reads up to 3"));

    std::fs::write(&path, &whole).unwrap();
    let files = Packed::open(path.parent().unwrap()).unwrap().contents.files.clone();
    let (_, postings) = files.iter().find(|(name, _)| name.extension() == Some("idx".as_ref())).unwrap();
    let mut flipped = whole;
    flipped[postings.start + 9] ^= 1;
    std::fs::write(&path, flipped).unwrap();
    assert!(index.engine().describe().unwrap_err().to_string().contains("is damaged"));
}

/// A query, and which of the 128 documents match it. A document has the word `wN` if its id has the bit N.
fn random_query(random: &mut fastrand::Rng, depth: u32) -> (String, u128) {
    if depth == 0 || random.u8(..5) == 0 {
        let having = |bit: u32| (0..128).filter(|id| id >> bit & 1 == 1).map(|id| 1 << id).sum::<u128>();
        return match random.u32(..12) {
            7 => ("*".into(), u128::MAX),
            8 => ("absent".into(), 0),
            9 => ("id:<64".into(), u64::MAX.into()),
            10 => ("\"w1 w2\"".into(), having(1) & having(2)),
            11 => ("w*".into(), !1),
            bit => (format!("w{bit}"), having(bit)),
        };
    }
    let [(a, in_a), (b, in_b), (c, in_c)] = [(); 3].map(|()| random_query(random, depth - 1));
    match random.u8(..7) {
        0 => (format!("({a} {b})"), in_a & in_b),
        1 => (format!("({a} OR {b} OR {c})"), in_a | in_b | in_c),
        2 => (format!("(NOT {a})"), !in_a),
        3 => (format!("({a} AND NOT {b})"), in_a & !in_b),
        4 => (format!("({a} OR {b} AND {c})"), in_a | in_b & in_c),
        5 => (format!("(({a} OR -{b}) -{c})"), (in_a | !in_b) & !in_c),
        _ => (format!("({a} AND {b} {c})"), in_a & in_b & in_c),
    }
}

#[test]
fn boolean_queries_agree_with_arithmetic() {
    let words = |id: u32| (0..7).filter(|bit| id >> bit & 1 == 1).map(|bit| format!("w{bit} ")).collect::<String>();
    let rows: String = (0..128).map(|id| format!("{{\"id\":{id},\"text\":\"{}\"}}\n", words(id))).collect();
    let (index, mut random) = (indexed("id_type = 'UInt32'", &rows), fastrand::Rng::with_seed(1));
    for _ in 0..500 {
        let (query, matching) = random_query(&mut random, 3);
        let ids: Vec<_> = (0..128).filter(|id| matching >> id & 1 == 1).map(|id| id.to_string()).collect();
        assert_eq!(index.find(search(&query)).unwrap(), ids.join(" "), "{query}");
        assert_eq!(index.top(&query, 200).len(), ids.len(), "{query}");
    }
}

const TYPED: &str = concat!(
    r#"(?s)(.|[-"'“\\ ():*~^=<>!\[\]/?]|[:= ]| or | OR | NOT | IN | TO | -|now|10\.0\.0\.0/8|1e9"#,
    r"| body| body\.k| tag| n| ts| m\.k| m\.\*){0,16}",
);

proptest::proptest! {
    #![proptest_config(crate::fuzz::proptest_config(1500))]

    #[test]
    fn no_text_of_a_box_is_an_error(text in TYPED, is_fuzzy: bool) {
        use crate::query::{Analysis, SearchBox};
        let source = "[source.s]\nengine = 'tantivy'\npath = 'index'\nid_type = 'UInt64'";
        let settings = Config::parse(source, "/c.toml".as_ref()).unwrap().source("s").unwrap().engine;
        let kinds = [("body", Kind::Text), ("tag", Kind::Keyword), ("n", Kind::Unsigned), ("ts", Kind::Time)];
        let kinds = kinds.into_iter().chain([("m", Kind::Map), ("m_values", Kind::Text)]);
        let columns = column::Columns::new(kinds.map(|(name, kind)| (name.to_owned(), kind, Some(Analysis::Words))));
        let kind = if is_fuzzy { SearchBox::Fuzzy } else { SearchBox::Plain };
        query::explain(&settings, &search(&kind.wrap(&text)), &columns).unwrap();
    }
}
