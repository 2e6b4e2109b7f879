-- A name for the table function, for ClickHouse 26.9 and later. Create it on every node, and then write
--   WHERE id IN (SELECT id FROM events_matching(q = 'disk AND error'))
CREATE OR REPLACE VIEW events_matching AS
SELECT id FROM executable('clickwit-udf events --format Native', Native, 'id UInt64',
    (SELECT {q:String}, 0, clickwit_key_events()),
    SETTINGS check_exit_code = 1, command_read_timeout = 310000);
