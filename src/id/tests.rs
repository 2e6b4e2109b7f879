//! The names and encodings of types. `tests/test_types.py` holds them to a real ClickHouse.

use anyhow::Result;

use super::{IdType, Value};

const LEVEL: &str = r"Enum8('2' = 1, 'it\'s, (a) = b\n' = -2, 'warn' = 2)";

fn encoded(id_type: &str, text: &str) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    id_type.parse::<IdType>()?.encode(Value::Text(text), &mut out).map(|()| out)
}

#[test]
fn ids_are_encoded_as_row_binary_and_read_back() {
    let uuid = b"\x77\x66\x55\x44\x33\x22\x11\x00\xff\xee\xdd\xcc\xbb\xaa\x99\x88";
    let cases: [(&str, &str, &[u8]); 15] = [
        ("UInt64", "18446744073709551615", &[0xff; 8]),
        ("UInt32", "258", &[2, 1, 0, 0]),
        ("Int64", "-9223372036854775808", &[0, 0, 0, 0, 0, 0, 0, 0x80]),
        ("Int32", "-2", &[0xfe, 0xff, 0xff, 0xff]),
        ("UUID", "00112233-4455-6677-8899-aabbccddeeff", uuid),
        ("String", "é", &[2, 0xc3, 0xa9]),
        ("UInt8", "255", &[0xff, 0, 0, 0]),
        ("Int16", "-2", &[0xfe, 0xff, 0xff, 0xff]),
        ("UInt128", "340282366920938463463374607431768211455", &[0xff; 16]),
        ("Int128", "-1", &[0xff; 16]),
        ("IPv4", "1.2.3.4", &[4, 3, 2, 1]),
        ("IPv6", "1::2", &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2]),
        ("FixedString(3)", "ab", b"ab\0"),
        ("FixedString(3)", "00ff61", b"\0\xffa"),
        (LEVEL, "2", &[1, 0, 0, 0]),
    ];
    for (name, text, bytes) in cases {
        let id_type: IdType = name.parse().unwrap();
        assert_eq!(encoded(name, text).unwrap(), bytes);
        assert_eq!(id_type.decode(bytes).to_string(), text);
        assert_eq!(serde_json::to_value(id_type).unwrap(), name);
    }
}

#[test]
fn other_spellings_of_a_value_are_the_same_value() {
    for (id_type, usual, other) in [
        ("FixedString(2)", "JK", "4A4b"),
        ("IPv4", "0.0.1.2", "258"),
        ("IPv4", "1.2.3.4", "::ffff:1.2.3.4"),
        ("IPv6", "::ffff:1.2.3.4", "1.2.3.4"),
        (LEVEL, "it's, (a) = b\n", "-2"),
        ("Date", "86400", "1970-01-02"),
        ("DateTime64(9, 'Asia/Tokyo')", "0.999999999", "1970-01-01 09:00:00"),
        ("DateTime('Asia/Tokyo')", "-0.5", "1969-12-31T23:59:59Z"),
    ] {
        assert_eq!(encoded(id_type, usual).unwrap(), encoded(id_type, other).unwrap(), "{other}");
    }
}

#[test]
fn several_columns_are_one_string() {
    let id_type: IdType = "Tuple(LowCardinality(Nullable(String)), Int8)".parse().unwrap();
    let mut out = vec![9];
    id_type.encode(Value::Columns(&[Value::Text("a'"), Value::Int(1)]), &mut out).unwrap();
    assert_eq!(out, b"\x09\x07\x02a'\x01\0\0\0");
    assert_eq!(id_type.decode(&out[1..]).to_string(), r"('a\'', 1)");
}

#[test]
fn a_type_or_a_value_that_does_not_fit_is_refused() {
    for (id_type, text, cause) in [
        ("UInt32", "4294967296", "4294967296 is out of the range of UInt32"),
        ("UInt64", "-1", "-1 is out of the range of UInt64"),
        ("Int8", "128", "128 is out of the range of Int8"),
        ("Int64", "1.0", "`1.0` is not a valid Int64"),
        ("UUID", "7", "`7` is not a valid UUID"),
        ("IPv4", "1::2", "`1::2` is not a valid IPv4"),
        ("FixedString(2)", "abc", "`abc` is not a valid FixedString(2)"),
        ("FixedString(2)", "wxyz", "`wxyz` is not a valid FixedString(2)"),
        (LEVEL, "3", "`3` is not a valid Enum8("),
        ("Date", "1767225600000", "is not a valid Date"),
        ("Tuple(String, String)", "a", "`a` is not a valid Tuple(String, String)"),
        ("Float64", "", "the type `Float64` is not supported"),
        ("Tuple(Tuple(Int8, Int8), Int8)", "", "is not supported"),
        (&format!("{}Int8{}", "Nullable(".repeat(100_000), ")".repeat(100_000)), "", "is not supported"),
        ("FixedString(0)", "", "1 to 2048 bytes"),
        ("Enum8(a = 1)", "", "as in `'name' = 1`"),
        ("DateTime64(3)", "", "needs its zone"),
        ("DateTime('Mars/Olympus')", "", "Mars/Olympus"),
    ] {
        let refusal = encoded(id_type, text).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
}

#[test]
fn a_type_need_not_be_spelled_as_a_server_prints_it() {
    for (written, meant) in [
        (" LowCardinality ( Nullable( String ) ) ", "String"),
        ("FixedString( 16 )", "FixedString(16)"),
        ("DateTime64(3,'UTC')", "DateTime('UTC')"),
        ("DateTime( 'Asia/Tokyo' )", "DateTime('Asia/Tokyo')"),
        ("Enum16('é=,)'=-300,'it''s'  =  2 , ''=0)", r"Enum16('' = 0, 'it\'s' = 2, 'é=,)' = -300)"),
        ("Enum8('warn' = 1, 'WARN' = 1)", "Enum8('WARN' = 1, 'warn' = 1)"),
        ("Tuple(Nullable(Date32) ,\n  UUID)", "Tuple(Date, UUID)"),
    ] {
        assert_eq!(written.parse::<IdType>().unwrap().to_string(), meant);
    }
}
