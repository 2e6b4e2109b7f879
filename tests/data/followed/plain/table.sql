CREATE TABLE logs (
    id UInt64, ts DateTime('UTC'), Body String, note Nullable(String), service LowCardinality(String), status Int16,
    load Float32, level Enum('info', 'error'), tags Array(String), attrs Map(String, String), trace FixedString(2),
    peer Tuple(host String, port UInt16), extra JSON
) ENGINE = MergeTree PARTITION BY toDate(ts) ORDER BY id SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0;
INSERT INTO logs VALUES
    (1, '2026-01-01 10:00:00', 'Disk full', NULL, 'api', 500, 0.1, 'error', ['a'], {'k': 'v'}, 'ab', ('db', 1), '{"a": 1}'),
    (2, '2026-01-01 11:00:00', 'disk mended', 'slow', 'web', -1, 2, 'info', [], {}, 'cd', ('db', 2), '{}');
INSERT INTO logs VALUES
    (3, '2026-01-02 10:00:00', 'net down', NULL, 'api', 200, 0, 'error', ['a', 'b'], {'k': 'w'}, 'ef', ('', 0), '{}'),
    (4, '2026-01-02 11:00:00', 'disk gone', '', 'api', 200, 0, 'info', [], {}, '', ('', 0), '{"a": 2}');
