use proptest::prelude::*;

use super::pattern::{Terms, of_regex};
use super::*;
use crate::fuzz;

fn spelled(text: &str) -> String {
    canonical(Syntax::Portable, text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn refusal(text: &str) -> String {
    canonical(Syntax::Portable, text).unwrap_err().to_string()
}

const FORMS: &[(&str, &str)] = &[
    ("", "*"),
    ("\u{feff} b\ta\r\n", "a AND b"),
    ("good OR error disk", "disk AND error OR good"),
    ("disk OR NOT error", "NOT error OR disk"),
    ("a||b&&!c", "NOT c AND b OR a"),
    ("+a -(b | c) & --d", "NOT (b OR c) AND a AND d"),
    ("w1 OR(w2)OR\nw1", "w1 OR w2"),
    ("ERROR IN CONTACTING RM", "\"IN\" AND CONTACTING AND ERROR AND RM"),
    ("can't 22:52 hdfs://host:9000", r#""22:52" AND "can't" AND "hdfs://host:9000""#),
    ("y+(y+25) /var/log std::vec [x]", r#""/var/log" AND "[x]" AND "std::vec" AND "y+" AND "y+25""#),
    ("status: 200, n:-5", "n:\"-5\" AND status:200"),
    (r#""my field":“a b” a.b-c:"\"\\""#, r#""my field":"a b" AND a.b-c:"\"\\""#),
    ("t:(a OR u:b -c)", "NOT t:c AND u:b OR t:a"),
    ("\"a b\"~2 \"a b\"~0 \"a b\"*", r#""a b" AND "a b"* AND "a b"~2"#),
    (r"*Exception a?c** ab** a\*", r#""a*" AND *Exception AND a?c** AND ab*"#),
    ("conection~1 x~ y~0", "conection~1 AND x~2 AND y"),
    (r"body:/.*a\/b/^2", r"body:/.*a\/b/^2"),
    ("n:>=5 n:{1 TO *] n:<\"a b\" n:[* TO *] u:*", r#"n:* AND n:[* TO "a b"} AND n:[5 TO *] AND n:{1 TO *] AND u:*"#),
    ("l:IN [b, \"a a\",-1] m:IN (x y)", r#"(l:"-1" OR l:"a a" OR l:b) AND (m:x OR m:y)"#),
    ("2 OF (c, (a b) -d)", "2 OF (NOT d (a AND b) c)"),
    ("(a OR b)^0.5 (-c)^2 d^1", "(NOT c)^2 AND (a OR b)^0.5 AND d"),
    ("t:clickwit_plain(\"a -b\") c", "c AND t:clickwit_plain(\"a -b\")"),
    (r#"t:Api-2 t:"Api-2" t:"a"* t:a\ b* t:"7""#, r#"t:"Api-2" AND t:"a"* AND t:7 AND t:Api-2 AND t:a\ b*"#),
    (
        "l NOT IN ('a b', c) l:'x' l:IN ['a', b] t:>2026-01-31 12:00",
        r#"l NOT IN ('a b', c) AND (l:"a" OR l:b) AND l:'x' AND t:{"2026-01-31 12:00" TO *]"#,
    ),
    (r#"-a=b (n >= 5)^2 m['k']:(x OR y) a.b/c:"d e""#, r#"NOT a=b AND a.b/c:"d e" AND m['k']:(x OR y) AND n >= 5^2"#),
];

#[test]
fn each_form_has_one_spelling_that_reads_the_same() {
    for (text, spelling) in FORMS {
        assert_eq!(spelled(text), *spelling);
        assert_eq!(spelled(spelling), *spelling);
    }
}

#[test]
fn an_error_points_at_its_place() {
    for (text, message) in [
        ("né \"disk full", "at character 4, `\"disk full`: this quote is never closed"),
        ("a (b OR c", "at character 3, `(b OR c`: a `)` is missing"),
        ("a) OR (b", "at character 2, `) OR (b`: this parenthesis closes nothing"),
        ("a AND", "at its end: a term is missing"),
        ("a OR OR b", "at character 6, `OR b`: a term is missing"),
        ("a - b", "`- b`: put `-` right before a term"),
        ("200 != status", "write a comparison"),
        ("status >", "write a comparison"),
        ("level:!info", "an operator stands before the field"),
        ("7 IN [a]", "a list needs a field"),
        ("l:IN [a* b]", "a list holds plain values"),
        ("n:[1 5]", "`[1 5]`: write a range"),
        ("a~3", "1 or 2 edits"),
        ("a*~1", "both fuzzy and a wildcard"),
        ("\"a b\"~51", "up to 50"),
        ("a^x", "a boost is a number"),
        ("3 OF (a b)", "from 1 to 2"),
        ("x /a(/", "at character 3, `/a(/`: bad regular expression: unclosed group"),
        (r"/a\bc/", "no anchor"),
    ] {
        assert!(refusal(text).contains(message), "{text}: {}", refusal(text));
    }
}

#[test]
fn each_limit_is_kept_and_a_flat_query_may_be_long() {
    let nested =
        |depth| (0..depth).fold("x".to_owned(), |inner, level| format!("a {} ({inner})", ["OR", "AND"][level % 2]));
    let listed =
        |count, term: &str| Vec::from_iter((0..count).map(|n: u32| term.replace('#', &n.to_string()))).join(" OR ");
    assert_eq!(spelled(&spelled(&nested(parser::MAX_DEPTH))), spelled(&nested(parser::MAX_DEPTH)));
    assert_eq!(spelled(&listed(20_000, "(w#)")).matches("OR").count(), 19_999);
    for (text, limit) in [
        (nested(parser::MAX_DEPTH + 1), "32 levels"),
        ("(".repeat(100_000), "32 levels"),
        ("NOT ".repeat(50_000), "32 levels"),
        ("f:(2 OF (".repeat(10_000), "32 levels"),
        (listed(20_001, "w#"), "20000 terms"),
        (listed(101, "*w#"), "100 wildcards"),
        (format!("{}~1", "a".repeat(256)), "255 characters"),
        (format!("{}:a", "f".repeat(256)), "255 characters"),
        ("/(a{100}){100}/".to_owned(), "300 characters"),
        (r"/\pL{9}/".to_owned(), "300 characters"),
    ] {
        assert!(refusal(&text).contains(limit), "{}", refusal(&text));
    }
}

#[test]
fn a_search_box_is_taken_under_either_syntax() {
    assert_eq!(canonical(Syntax::Native, &SearchBox::Fuzzy.wrap("b a")).unwrap(), "clickwit_fuzzy(\"b a\")");
    assert_eq!(read(Syntax::Native, "b (a").unwrap(), None);
}

#[test]
fn a_regular_expression_is_fitted_to_the_terms() {
    assert_eq!(of_regex(r"^É\d+?$", Terms::Folded).unwrap(), "()e([0-9]){1,}()");
    assert_eq!(of_regex("cafe\u{301}s?", Terms::Folded).unwrap(), of_regex("cafés?", Terms::Folded).unwrap());
    assert_eq!(of_regex("ｶﾞ", Terms::Folded).unwrap(), "ガ");
    assert_eq!(of_regex("(?:A|b\")x.", Terms::Whole).unwrap(), "(A|b\\\")x(.|\n)");
    assert!(of_regex(r"java\.io", Terms::Folded).unwrap_err().to_string().contains("one word at a time"));
}

#[test]
fn damaged_queries_are_refused_or_keep_their_tree_when_spelled() {
    let samples: Vec<&[u8]> = FORMS.iter().skip(1).map(|(text, _)| text.as_bytes()).collect();
    let mut valid = 0;
    for bytes in fuzz::mutations(&samples) {
        let text = String::from_utf8_lossy(&bytes);
        if let Ok(tree) = parser::parse(&text) {
            assert_eq!(parser::parse(&spelled(&text)).ok().as_ref(), Some(&tree), "{text}");
            assert!(spelled(&text) == tree.to_string() || text.contains(['\'', '/']), "{text}");
            valid += 1;
        }
    }
    assert!(valid > fuzz::rounds() / 4);
}

proptest! {
    #![proptest_config(fuzz::proptest_config(2000))]

    #[test]
    fn no_plain_text_is_an_error(text in r#"(?s)(.|[-"“\\ ():*~^]| or | OR | -){0,30}"#) {
        let tree = parser::parse(&SearchBox::Plain.wrap(&text)).unwrap();
        prop_assert_eq!(parser::parse(&tree.to_string()).unwrap(), tree);
    }
}

/// The tests with real servers make their indexes from this file.
#[test]
fn the_servers_are_given_the_recorded_analysis() {
    let english = Analysis::try_from("english".to_owned()).unwrap();
    let given = serde_json::json!({
        "settings": Analysis::elasticsearch_settings([english]),
        "words": Analysis::Words.elasticsearch_field(),
        "english": english.elasticsearch_field(),
        "quickwit": Analysis::quickwit_tokenizers(),
    });
    let recorded = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/analysis.json")).unwrap();
    assert_eq!(given, serde_json::from_slice::<serde_json::Value>(&recorded).unwrap());
}

/// Quickwit's `regex` tokenizer is tantivy's.
#[test]
fn the_pattern_for_quickwit_cuts_the_same_words() {
    use tantivy::tokenizer::{RegexTokenizer, TokenStream, Tokenizer};
    let mut tokenizer = RegexTokenizer::new(Analysis::quickwit_tokenizers()[0]["pattern"].as_str().unwrap()).unwrap();
    let (text, mut tokens) = ("java.io_x Café 连接timeout・ガス 연결 हिन्दी 🔥42", Vec::new());
    tokenizer.token_stream(text).process(&mut |token| tokens.push(token.text.clone()));
    assert_eq!(tokens, Vec::from_iter(words::Words::new(text).map(|word| word.text)));
}
