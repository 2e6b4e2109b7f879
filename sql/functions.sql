-- These functions call those that `clickwit sql events --xml` defines. The table function needs neither:
--   executable('clickwit-udf events --format Native', Native, 'id UInt64',
--       (SELECT 'text', shardNum()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)

CREATE OR REPLACE FUNCTION clickwit_settle_events AS (id, ticket, found) ->
    arrayMap(
        (clickwit_id, clickwit_found) -> clickwit_fetch_events(tupleElement(ticket, 'token'), toUInt8(shardNum()), clickwit_id, toFloat32(clickwit_found), if(clickwit_found = -2, tupleElement(ticket, 'origin'), '')),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))], [found])[1];

CREATE OR REPLACE FUNCTION clickwit_within_events AS (id, ticket) ->
    NOT tupleElement(ticket, 'listed') OR id IN tupleElement(ticket, 'ids');

CREATE OR REPLACE FUNCTION clickwit_decide_events AS (id, ticket, found) ->
    found != 0 AND (found = 1 OR clickwit_settle_events(id, ticket, found) > 0);

CREATE OR REPLACE FUNCTION clickwit_matches_events AS (id, ticket) ->
    isNotNull(id)
    AND clickwit_within_events(id, ticket)
    AND (tupleElement(ticket, 'listed') OR id BETWEEN tupleElement(ticket, 'low') AND tupleElement(ticket, 'high'))
    AND indexHint(empty(tupleElement(ticket, 'buckets')) OR intDiv(id, tupleElement(ticket, 'width')) IN tupleElement(ticket, 'buckets'))
    AND if(tupleElement(ticket, 'listed'), 1, clickwit_decide_events(id, ticket, arrayMap(
        (clickwit_id) -> clickwit_has_events(tupleElement(ticket, 'token'), toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))])[1]));

CREATE OR REPLACE FUNCTION clickwit_scores_events AS (id, ticket) ->
    if(isNull(id), toFloat32(0), clickwit_settle_events(id, ticket, arrayMap(
        (clickwit_id) -> clickwit_score_events(tupleElement(ticket, 'token'), toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))])[1]));

CREATE OR REPLACE FUNCTION search_events AS (id, query) ->
    clickwit_matches_events(id, clickwit_ticket_events(query, toDateTime(0), toDateTime(0), 0, 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION search_events_between AS (id, query, since, until) ->
    clickwit_matches_events(id, clickwit_ticket_events(query, toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0), 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION score_events AS (id, query) ->
    clickwit_scores_events(id, clickwit_ticket_events(query, toDateTime(0), toDateTime(0), 0, 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION score_events_between AS (id, query, since, until) ->
    clickwit_scores_events(id, clickwit_ticket_events(query, toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0), 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION search_events_all AS (id, query) ->
    id IN (SELECT arrayJoin(clickwit_ids_events(query, toUInt32(0), toDateTime(0), toDateTime(0))));

CREATE OR REPLACE FUNCTION clickwit_plain AS (text) ->
    concat('clickwit_plain("', replaceAll(replaceAll(toValidUTF8(ifNull(toString(text), '')), '\\', '\\\\'), '"', '\\"'), '")');
