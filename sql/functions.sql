-- These functions call those that `clickwit sql events --xml` defines. The table function needs neither:
--   executable('clickwit-udf events --format Native', Native, 'id UInt64',
--       (SELECT 'text', shardNum()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)

CREATE OR REPLACE FUNCTION clickwit_matches_events AS (id, summary) ->
    isNotNull(id)
    AND (NOT tupleElement(summary, 'listed') OR id IN tupleElement(summary, 'ids'))
    AND (tupleElement(summary, 'listed') OR id BETWEEN tupleElement(summary, 'low') AND tupleElement(summary, 'high'))
    AND indexHint(empty(tupleElement(summary, 'buckets')) OR intDiv(id, tupleElement(summary, 'width')) IN tupleElement(summary, 'buckets'))
    AND if(tupleElement(summary, 'listed'), 1, arrayMap(
        (clickwit_id) -> clickwit_has_events(repeat(tupleElement(summary, 'snapshot'), rowNumberInBlock() = 0), toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))])[1]);

CREATE OR REPLACE FUNCTION clickwit_scores_events AS (id, summary) ->
    if(isNull(id), toFloat32(0), arrayMap(
        (clickwit_id) -> clickwit_score_events(repeat(tupleElement(summary, 'snapshot'), rowNumberInBlock() = 0), toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))])[1]);

CREATE OR REPLACE FUNCTION search_events AS (id, query) ->
    clickwit_matches_events(id, clickwit_summary_events(query, toDateTime(0), toDateTime(0), 0, 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION search_events_between AS (id, query, since, until) ->
    clickwit_matches_events(id, clickwit_summary_events(query, toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0), 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION score_events AS (id, query) ->
    clickwit_scores_events(id, clickwit_summary_events(query, toDateTime(0), toDateTime(0), 0, 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION score_events_between AS (id, query, since, until) ->
    clickwit_scores_events(id, clickwit_summary_events(query, toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0), 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION search_events_all AS (id, query) ->
    id IN (SELECT arrayJoin(clickwit_ids_events(query, toUInt32(0), toDateTime(0), toDateTime(0))));

CREATE OR REPLACE FUNCTION clickwit_plain AS (text) ->
    concat('clickwit_plain("', replaceAll(replaceAll(toValidUTF8(ifNull(toString(text), '')), '\\', '\\\\'), '"', '\\"'), '")');
