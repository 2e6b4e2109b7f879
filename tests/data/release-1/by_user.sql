-- These functions call those that `clickwit sql by_user --xml` defines. The table function needs neither:
--   executable('clickwit-udf by_user --format Native', Native, 'id String',
--       (SELECT 'text', shardNum()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)

CREATE OR REPLACE FUNCTION search_by_user AS (x, k, q) ->
    indexHint(x IN (SELECT arrayJoin(clickwit_own_by_user(q, shardNum(), toDateTime(0), toDateTime(0), toUInt32(3122730085)))))
    AND (x IN (SELECT arrayJoin(clickwit_own_by_user(q, shardNum(), toDateTime(0), toDateTime(0), toUInt32(3122730085)))))
      + throwIf(shardNum() != 0 AND (toUInt64(k) % 3 + 1) != shardNum(),
        'clickwit: a row is not on the shard where source by_user places it, so rows would be lost. In a join, search in PREWHERE or a subquery; on another table, use search_by_user_all; else run clickwit doctor') = 1;

CREATE OR REPLACE FUNCTION search_by_user_between AS (x, k, q, since, until) ->
    indexHint(x IN (SELECT arrayJoin(clickwit_own_by_user(q, shardNum(), toDateTime(since),
        toDateTime(until) + (until > toDateTime(until))
        + throwIf(match(toTypeName((since, until)), 'Date(32)?[,)]'),
            'clickwit: a date has no time zone: give since and until as DateTime')
        + throwIf(NOT arrayAll(t -> toFloat64(t) BETWEEN 0 AND 4294967295, [toDateTime64(since, 3), toDateTime64(until, 3)]),
            'clickwit: since and until must be times from 1970 to 2106, or Unix seconds; 0 is no bound'), toUInt32(3122730085)))))
    AND (x IN (SELECT arrayJoin(clickwit_own_by_user(q, shardNum(), toDateTime(since),
        toDateTime(until) + (until > toDateTime(until))
        + throwIf(match(toTypeName((since, until)), 'Date(32)?[,)]'),
            'clickwit: a date has no time zone: give since and until as DateTime')
        + throwIf(NOT arrayAll(t -> toFloat64(t) BETWEEN 0 AND 4294967295, [toDateTime64(since, 3), toDateTime64(until, 3)]),
            'clickwit: since and until must be times from 1970 to 2106, or Unix seconds; 0 is no bound'), toUInt32(3122730085)))))
      + throwIf(shardNum() != 0 AND (toUInt64(k) % 3 + 1) != shardNum(),
        'clickwit: a row is not on the shard where source by_user places it, so rows would be lost. In a join, search in PREWHERE or a subquery; on another table, use search_by_user_all; else run clickwit doctor') = 1;

CREATE OR REPLACE FUNCTION search_by_user_all AS (x, q) ->
    x IN (SELECT arrayJoin(clickwit_ids_by_user(q, toUInt32(0), toDateTime(0), toDateTime(0))));
