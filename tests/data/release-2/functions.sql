-- These functions call those that `clickwit sql logs --xml` defines. The table function needs neither:
--   executable('clickwit-udf logs --format Native', Native, 'id UInt64',
--       (SELECT 'text', shardNum()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)

CREATE OR REPLACE FUNCTION clickwit_settle_logs AS (id, ticket, found) ->
    arrayMap(
        (clickwit_id, clickwit_found) -> clickwit_fetch_logs(tupleElement(ticket, 'token'), toUInt8(shardNum()), clickwit_id, toFloat32(clickwit_found), if(clickwit_found = -2, tupleElement(ticket, 'origin'), '')),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))], [found])[1];

CREATE OR REPLACE FUNCTION clickwit_within_logs AS (id, ticket) ->
    NOT tupleElement(ticket, 'listed') OR id IN tupleElement(ticket, 'ids');

CREATE OR REPLACE FUNCTION clickwit_decide_logs AS (id, ticket, found) ->
    found != 0 AND (found = 1 OR clickwit_settle_logs(id, ticket, found) > 0);

CREATE OR REPLACE FUNCTION clickwit_matches_logs AS (sorted1, sorted2, id, ticket) ->
    isNotNull(id)
    AND indexHint((position(toTypeName(sorted2), 'DateTime') = 0 OR empty(tupleElement(ticket, 'cells1')) OR (sorted1, intDiv(toUInt32(toDateTime(sorted2)), tupleElement(ticket, 'step'))) IN tupleElement(ticket, 'cells1')))
    AND indexHint((position(toTypeName(sorted2), 'DateTime') = 0 OR empty(tupleElement(ticket, 'cells0')) OR (intDiv(toUInt32(toDateTime(sorted2)), tupleElement(ticket, 'step'))) IN tupleElement(ticket, 'cells0')))
    AND indexHint((position(toTypeName(sorted2), 'DateTime') = 0 OR tupleElement(ticket, 'step') != 1 OR empty(tupleElement(ticket, 'cells1')) OR (sorted1, toUInt32(toDateTime(sorted2))) IN tupleElement(ticket, 'cells1')))
    AND NOT ignore(sorted1, sorted2)
    AND clickwit_within_logs(id, ticket)
    AND (tupleElement(ticket, 'listed') OR id BETWEEN tupleElement(ticket, 'low') AND tupleElement(ticket, 'high')
        AND indexHint(empty(tupleElement(ticket, 'buckets')) OR intDiv(id, tupleElement(ticket, 'width')) IN tupleElement(ticket, 'buckets'))
        AND (empty(tupleElement(ticket, 'sieve')) OR bitTest(reinterpretAsUInt8(substring(tupleElement(ticket, 'sieve'), bitAnd(bitShiftRight(toUInt64(id) * 11400714819323198485, 44), length(tupleElement(ticket, 'sieve')) - 1) + 1, 1)), bitShiftRight(toUInt64(id) * 11400714819323198485, 61)))
        AND clickwit_decide_logs(id, ticket, arrayMap(
        (clickwit_id) -> clickwit_has_logs(tupleElement(ticket, 'token'), toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))])[1]));

CREATE OR REPLACE FUNCTION clickwit_scores_logs AS (id, ticket) ->
    if(isNull(id), toFloat32(0), clickwit_settle_logs(id, ticket, arrayMap(
        (clickwit_id) -> clickwit_score_logs(tupleElement(ticket, 'token'), toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))])[1]));

CREATE OR REPLACE FUNCTION search_logs AS (service_column1, ts_column2, id, query) ->
    clickwit_matches_logs(service_column1, ts_column2, id, clickwit_ticket_logs(query, toDateTime(0), toDateTime(0), 0, 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION search_logs_between AS (service_column1, ts_column2, id, query, since, until) ->
    clickwit_matches_logs(service_column1, ts_column2, id, clickwit_ticket_logs(query, toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0), 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION score_logs AS (service_column1, ts_column2, id, query) ->
    clickwit_scores_logs(id, clickwit_ticket_logs(query, toDateTime(0), toDateTime(0), 0, 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION score_logs_between AS (service_column1, ts_column2, id, query, since, until) ->
    clickwit_scores_logs(id, clickwit_ticket_logs(query, toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0), 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))));

CREATE OR REPLACE FUNCTION search_logs_all AS (id, query) ->
    id IN (SELECT arrayJoin(clickwit_ids_logs(query, toUInt32(0), toDateTime(0), toDateTime(0))));

CREATE OR REPLACE FUNCTION clickwit_plain AS (text) ->
    concat('clickwit_plain("', replaceAll(replaceAll(toValidUTF8(ifNull(toString(text), '')), '\\', '\\\\'), '"', '\\"'), '")');
