-- These functions call those that `clickwit sql events --xml` defines. The table function needs neither:
--   executable('clickwit-udf events --format Native', Native, 'id UInt64',
--       (SELECT 'text', shardNum()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)

CREATE OR REPLACE FUNCTION search_events AS (x, q) ->
    indexHint(x IN (SELECT arrayJoin(clickwit_ids_events(q, shardNum(), toDateTime(0), toDateTime(0)))))
    AND (x IN (SELECT arrayJoin(clickwit_ids_events(q, shardNum(), toDateTime(0), toDateTime(0)))))
      + throwIf(shardNum() != 0 AND (cityHash64(toUInt64(x)) % 3 + 1) != shardNum(),
        'clickwit: a row is not on the shard where source events places it, so rows would be lost. Use search_events_all here, or run clickwit doctor') = 1;

CREATE OR REPLACE FUNCTION search_events_between AS (x, q, since, until) ->
    indexHint(x IN (SELECT arrayJoin(clickwit_ids_events(q, shardNum(), toDateTime(since), toDateTime(until) + (until > toDateTime(until))))))
    AND (x IN (SELECT arrayJoin(clickwit_ids_events(q, shardNum(), toDateTime(since), toDateTime(until) + (until > toDateTime(until))))))
      + throwIf(shardNum() != 0 AND (cityHash64(toUInt64(x)) % 3 + 1) != shardNum(),
        'clickwit: a row is not on the shard where source events places it, so rows would be lost. Use search_events_all here, or run clickwit doctor') = 1;

CREATE OR REPLACE FUNCTION search_events_all AS (x, q) ->
    x IN (SELECT arrayJoin(clickwit_ids_events(q, toUInt32(0), toDateTime(0), toDateTime(0))));
