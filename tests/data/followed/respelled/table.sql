CREATE TABLE logs (id UInt64, Body String, j JSON, path String) ENGINE = MergeTree ORDER BY id;
INSERT INTO logs VALUES (1, 'disk', '{"f": 0.000001}', ''), (2, 'disk', '{"f": 2}', ''), (3, 'disk', '{}', repeat('x', 32000) || 'end');
