-- The table function streams. The 0 asks for the ids of every shard,
-- so the rows may lie anywhere. Native checks types, brings a failure's cause to the error, and lets a query be
-- cancelled.
SELECT count()
FROM events
WHERE id IN (
    SELECT id FROM executable('clickwit-udf events --format Native', Native, 'id UInt64',
        (SELECT 'disk AND error', 0, clickwit_key_events()),
        SETTINGS check_exit_code = 1, command_read_timeout = 310000));

-- RowBinary has no types, so the structure must be exactly the source's `id_type`.
SELECT count()
FROM events
WHERE id IN (
    SELECT id FROM executable('clickwit-udf events', RowBinary, 'id UInt64',
        (SELECT 'disk AND error', 0, clickwit_key_events()),
        SETTINGS check_exit_code = 1, command_read_timeout = 310000));
