CREATE TABLE logs (id UInt64, ts DateTime('UTC'), Body String, service LowCardinality(String))
ENGINE = ReplacingMergeTree ORDER BY id SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0;
INSERT INTO logs VALUES
    (1, '2026-01-01 10:00:00', 'Disk full', 'api'),
    (2, '2026-01-01 11:00:00', 'disk mended', 'web'),
    (3, '2026-01-02 10:00:00', 'disk, until it is replaced', 'web');
INSERT INTO logs VALUES (3, '2026-01-02 10:00:00', 'net down', 'api'), (4, '2026-01-02 11:00:00', 'disk gone', 'api');
