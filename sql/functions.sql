-- These functions call those that `clickwit sql events --xml` defines.
-- They read a view that `clickwit allow events USER` creates, and so does the table function:
--   executable('clickwit-udf events --format Native', Native, 'id UInt64',
--       (SELECT 'text', 0, clickwit_key_events()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)

CREATE OR REPLACE FUNCTION clickwit_key_events AS () ->
    if(toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != ''
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: an array of ids, or the table function, cannot stand in a materialized view',
        'max_threads'))) != ''
    AND arrayMap(clickwit_gate -> if(empty((SELECT clickwit_key FROM default.clickwit_key_events)) AND NOT (NOT getSetting('parallelize_output_from_storages')),
        tupleElement(tuple(1), empty((SELECT clickwit_key FROM default.clickwit_key_events)) AND NOT (NOT getSetting('parallelize_output_from_storages'))) AND toTypeName(getSetting(multiIf(
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*(DELETE|UPDATE|ALTER\\s+TABLE\\s.*\\s(DELETE|UPDATE))\\s')))))))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first',
        'max_threads'))) != ''
    AND arrayMap(clickwit_gate -> if(NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)',
        tupleElement(tuple(1), NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)') AND toTypeName(getSetting(multiIf(
        1,
            'clickwit: an array of ids, or the table function, cannot stand in a materialized view',
        'max_threads'))) != '', 1), [1])[1], 1), [1])[1]
    AND NOT throwIf(initialQueryID() = '', 'clickwit: a search cannot stand in a mutation: end this one with KILL MUTATION'),
    (SELECT clickwit_key FROM default.clickwit_key_events), []);

CREATE OR REPLACE FUNCTION clickwit_plain AS (text) ->
    concat('clickwit_plain("', replaceAll(replaceAll(toValidUTF8(ifNull(toString(text), '')), '\\', '\\\\'), '"', '\\"'), '")');

CREATE OR REPLACE FUNCTION clickwit_fuzzy AS (text) ->
    concat('clickwit_fuzzy("', replaceAll(replaceAll(toValidUTF8(ifNull(toString(text), '')), '\\', '\\\\'), '"', '\\"'), '")');

CREATE OR REPLACE FUNCTION clickwit_window_events AS (since, until) ->
    (toDateTime(since), toDateTime(until) + (until > toDateTime(until)),
        multiIf(match(toTypeName((since, until)), 'Date(32)?[,)]|String'), 1,
            least(toDateTime64(since, 3), toDateTime64(until, 3)) < toDateTime64(0, 3)
            OR greatest(toDateTime64(since, 3), toDateTime64(until, 3)) > toDateTime64(4294967295, 3), 2, 0));

CREATE OR REPLACE FUNCTION clickwit_storable_events AS (query, span) ->
    toTypeName(getSetting(multiIf(
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*(DELETE|UPDATE|ALTER\\s+TABLE\\s.*\\s(DELETE|UPDATE))\\s')))))))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first',
        'max_threads'))) != ''
    AND arrayMap(clickwit_gate -> if(NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)',
        tupleElement(tuple(1), NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)') AND toTypeName(getSetting(multiIf(
        1,
            'clickwit: a search of `events`, which has no `follow`, cannot stand in a materialized view',
        'max_threads'))) != '', 1), [1])[1];

CREATE OR REPLACE FUNCTION clickwit_finds_events AS (id, query, span, summary) ->
    arrayMap(clickwit_gate -> if((tupleElement(summary, 'listed'), tupleElement(summary, 'snapshot'), tupleElement(summary, 'error')) = (0, '', '') AND NOT (NOT getSetting('parallelize_output_from_storages')),
        tupleElement(tuple(1), (tupleElement(summary, 'listed'), tupleElement(summary, 'snapshot'), tupleElement(summary, 'error')) = (0, '', '') AND NOT (NOT getSetting('parallelize_output_from_storages'))) AND clickwit_storable_events(query, span), 1), [1])[1]
    AND (tupleElement(summary, 'error') = '' OR arrayMap(clickwit_failed -> throwIf(clickwit_failed, tupleElement(summary, 'error')), [tupleElement(summary, 'error') != ''])[1])
    AND isNotNull(id)
    AND (tupleElement(summary, 'listed') != 1 OR id IN tupleElement(summary, 'ids'))
    AND (tupleElement(summary, 'listed') OR (tupleElement(summary, 'fits_a_set') AND greatest(getSetting('max_rows_in_set'), getSetting('max_bytes_in_set')) = 0) OR id BETWEEN tupleElement(summary, 'low') AND tupleElement(summary, 'high'))
    AND (NOT (tupleElement(summary, 'fits_a_set') AND greatest(getSetting('max_rows_in_set'), getSetting('max_bytes_in_set')) = 0) OR id IN (WITH tupleElement(summary, 'snapshot') AS clickwit_snapshot SELECT arrayJoin(clickwit_run_set_events(materialize(clickwit_snapshot)))))
    AND if(tupleElement(summary, 'listed') OR (tupleElement(summary, 'fits_a_set') AND greatest(getSetting('max_rows_in_set'), getSetting('max_bytes_in_set')) = 0), 1, arrayMap(
        (clickwit_id, clickwit_one) -> clickwit_run_has_events(
            repeat(tupleElement(summary, 'snapshot'), lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1),
            toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))], [1])[1]);

CREATE OR REPLACE FUNCTION clickwit_matches_events AS (query, span, summary) ->
    arrayMap(clickwit_gate -> if((tupleElement(summary, 'listed'), tupleElement(summary, 'snapshot'), tupleElement(summary, 'error')) = (0, '', '') AND NOT (NOT getSetting('parallelize_output_from_storages')),
        tupleElement(tuple(1), (tupleElement(summary, 'listed'), tupleElement(summary, 'snapshot'), tupleElement(summary, 'error')) = (0, '', '') AND NOT (NOT getSetting('parallelize_output_from_storages'))) AND clickwit_storable_events(query, span), 1), [1])[1]
    AND (tupleElement(summary, 'error') = '' OR arrayMap(clickwit_failed -> throwIf(clickwit_failed, tupleElement(summary, 'error')), [tupleElement(summary, 'error') != ''])[1])
    AND isNotNull(COLUMNS('^id$'))
    AND (tupleElement(summary, 'listed') != 1 OR COLUMNS('^id$') IN tupleElement(summary, 'ids'))
    AND (tupleElement(summary, 'listed') OR (tupleElement(summary, 'fits_a_set') AND greatest(getSetting('max_rows_in_set'), getSetting('max_bytes_in_set')) = 0) OR COLUMNS('^id$') BETWEEN tupleElement(summary, 'low') AND tupleElement(summary, 'high'))
    AND (NOT (tupleElement(summary, 'fits_a_set') AND greatest(getSetting('max_rows_in_set'), getSetting('max_bytes_in_set')) = 0) OR COLUMNS('^id$') IN (WITH tupleElement(summary, 'snapshot') AS clickwit_snapshot SELECT arrayJoin(clickwit_run_set_events(materialize(clickwit_snapshot)))))
    AND if(tupleElement(summary, 'listed') OR (tupleElement(summary, 'fits_a_set') AND greatest(getSetting('max_rows_in_set'), getSetting('max_bytes_in_set')) = 0), 1, arrayMap(
        (clickwit_id, clickwit_one) -> clickwit_run_has_events(
            repeat(tupleElement(summary, 'snapshot'), lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1),
            toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(COLUMNS('^id$'), 'Nullable(UInt64)'))], [1])[1]);

CREATE OR REPLACE FUNCTION clickwit_scores_events AS (id, summary) ->
    if(arrayMap(clickwit_gate -> if((tupleElement(summary, 'listed'), tupleElement(summary, 'snapshot'), tupleElement(summary, 'error')) = (0, '', '') AND NOT (NOT getSetting('parallelize_output_from_storages')),
        tupleElement(tuple(1), (tupleElement(summary, 'listed'), tupleElement(summary, 'snapshot'), tupleElement(summary, 'error')) = (0, '', '') AND NOT (NOT getSetting('parallelize_output_from_storages'))) AND toTypeName(getSetting(multiIf(
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*(DELETE|UPDATE|ALTER\\s+TABLE\\s.*\\s(DELETE|UPDATE))\\s')))))))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first',
        'max_threads'))) != ''
    AND arrayMap(clickwit_gate -> if(NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)',
        tupleElement(tuple(1), NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)') AND toTypeName(getSetting(multiIf(
        1,
            'clickwit: a score cannot stand in a materialized view',
        'max_threads'))) != '', 1), [1])[1], 1), [1])[1],
    if((tupleElement(summary, 'error') = '' OR arrayMap(clickwit_failed -> throwIf(clickwit_failed, tupleElement(summary, 'error')), [tupleElement(summary, 'error') != ''])[1])
    AND isNotNull(id), arrayMap(
        (clickwit_id, clickwit_one) -> clickwit_run_score_events(
            repeat(tupleElement(summary, 'snapshot'), lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1),
            toUInt8(shardNum()), clickwit_id),
        [assumeNotNull(CAST(id, 'Nullable(UInt64)'))], [1])[1], toFloat32(0)), 0);

CREATE OR REPLACE FUNCTION clickwit_match_events AS (query, span) ->
    toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != 'clickwit:events:8b19219e'
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a search of `events`, which has no `follow`, cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`clickwit: a search cannot stand in a projection`.COLUMNS(''))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a table has the name of one of clickwit\'s messages',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`default`.`events`.COLUMNS('^id$'))), 0), [1])) = 'Array(UInt8)'
        OR toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(identity(COLUMNS('^id$')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: use search_events(id, query) here, since match_events works only directly on default.events',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(getSetting(if(toString((query, span, 0)) = '', '', 'max_threads')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: the search and its time window must be constants, not columns',
        'max_threads'))) != ''
    AND clickwit_matches_events(query, span, assumeNotNull((SELECT clickwit_run_summary_events(if(NOT getSetting('parallelize_output_from_storages'), CAST([], 'Array(String)'), (SELECT clickwit_key FROM default.clickwit_key_events)), query, tupleElement(span, 1), tupleElement(span, 2), toUInt8(tupleElement(span, 3)), 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))));

CREATE OR REPLACE FUNCTION clickwit_search_events AS (id, query, span) ->
    toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != 'clickwit:events:8b19219e'
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a search of `events`, which has no `follow`, cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`clickwit: a search cannot stand in a projection`.COLUMNS(''))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a table has the name of one of clickwit\'s messages',
        NOT match(toTypeName(id), 'Int|Nothing|Enum'),
            'clickwit: the first argument must be the id, which is a UInt64',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(getSetting(if(toString((query, span, 0)) = '', '', 'max_threads')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: the search and its time window must be constants, not columns',
        'max_threads'))) != ''
    AND clickwit_finds_events(id, query, span, assumeNotNull((SELECT clickwit_run_summary_events(if(NOT getSetting('parallelize_output_from_storages'), CAST([], 'Array(String)'), (SELECT clickwit_key FROM default.clickwit_key_events)), query, tupleElement(span, 1), tupleElement(span, 2), toUInt8(tupleElement(span, 3)), 0, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))));

CREATE OR REPLACE FUNCTION clickwit_score_events AS (id, query, span) ->
    if(toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != 'clickwit:events:8b19219e'
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a score cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`clickwit: a search cannot stand in a projection`.COLUMNS(''))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a table has the name of one of clickwit\'s messages',
        NOT match(toTypeName(id), 'Int|Nothing|Enum'),
            'clickwit: the first argument must be the id, which is a UInt64',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(getSetting(if(toString((query, span, 0)) = '', '', 'max_threads')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: the search and its time window must be constants, not columns',
        'max_threads'))) != '',
    clickwit_scores_events(id, assumeNotNull((SELECT clickwit_run_summary_events(if(NOT getSetting('parallelize_output_from_storages'), CAST([], 'Array(String)'), (SELECT clickwit_key FROM default.clickwit_key_events)), query, tupleElement(span, 1), tupleElement(span, 2), toUInt8(tupleElement(span, 3)), 1, concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time'))))))), 0);

CREATE OR REPLACE FUNCTION clickwit_unstored_events AS () ->
    toTypeName(getSetting(multiIf(
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*(DELETE|UPDATE|ALTER\\s+TABLE\\s.*\\s(DELETE|UPDATE))\\s')))))))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first',
        'max_threads'))) != ''
    AND arrayMap(clickwit_gate -> if(NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)',
        tupleElement(tuple(1), NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore((SELECT 1 FROM numbers(intDiv(1, assumeNotNull((SELECT count() FROM system.processes AS running WHERE running.query_id = queryID() AND match(normalizeQuery(running.query), '(?is)^\\s*CREATE\\s+(OR\\s+REPLACE\\s+)?MATERIALIZED\\s+VIEW\\s') AND NOT match(normalizeQuery(running.query), '(?is)\\sREFRESH\\s+(EVERY|AFTER)\\s')))))))), 0), [1])) = 'Array(UInt8)') AND toTypeName(getSetting(multiIf(
        1,
            'clickwit: a count or a suggestion cannot stand in a materialized view',
        'max_threads'))) != '', 1), [1])[1];

CREATE OR REPLACE FUNCTION clickwit_groups_events AS (answer) ->
    if(arrayMap(clickwit_gate -> if((NOT tupleElement(answer, 'is_real') AND tupleElement(answer, 'error') = '') AND NOT (NOT getSetting('parallelize_output_from_storages')),
        tupleElement(tuple(1), (NOT tupleElement(answer, 'is_real') AND tupleElement(answer, 'error') = '') AND NOT (NOT getSetting('parallelize_output_from_storages'))) AND clickwit_unstored_events(), 1), [1])[1]
    AND (tupleElement(answer, 'error') = '' OR arrayMap(clickwit_failed -> throwIf(clickwit_failed, tupleElement(answer, 'error')), [tupleElement(answer, 'error') != ''])[1])
    AND if(tupleElement(answer, 'is_real'), 1, throwIf(materialize(1), 'clickwit: ClickHouse has not asked for this answer')), tupleElement(answer, 'groups'), []);

CREATE OR REPLACE FUNCTION clickwit_count_events AS (query, span) ->
    if(toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != 'clickwit:events:8b19219e'
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a count cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`clickwit: a search cannot stand in a projection`.COLUMNS(''))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a table has the name of one of clickwit\'s messages',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(getSetting(if(toString((query, span, 0)) = '', '', 'max_threads')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: the search and its time window must be constants, not columns',
        'max_threads'))) != '',
    clickwit_groups_events(assumeNotNull((SELECT clickwit_run_counts_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(query), formatDateTime(tupleElement(span, 1), '%FT%TZ', 'UTC'), formatDateTime(tupleElement(span, 2), '%FT%TZ', 'UTC'), toUInt8(tupleElement(span, 3)), '', toUInt32(0), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))))[1].3, 0);

CREATE OR REPLACE FUNCTION clickwit_suggest_events AS (query, span) ->
    if(toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != 'clickwit:events:8b19219e'
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a suggestion cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`clickwit: a search cannot stand in a projection`.COLUMNS(''))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a table has the name of one of clickwit\'s messages',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(getSetting(if(toString((query, span, 0)) = '', '', 'max_threads')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: the search and its time window must be constants, not columns',
        'max_threads'))) != '',
    arrayMap(clickwit_group -> assumeNotNull(clickwit_group.2[1]), clickwit_groups_events(assumeNotNull((SELECT clickwit_run_suggestions_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(query), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))))), []);

CREATE OR REPLACE FUNCTION clickwit_highlight_events AS (column_name, text, query, words) ->
    if(toTypeName(ignore(COLUMNS('^clickwit: a search cannot stand in a mutation or a TTL: store the ids in a table first$'))) != 'clickwit:events:8b19219e'
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a highlight cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        NOT toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(`clickwit: a search cannot stand in a projection`.COLUMNS(''))), 0), [1])) = 'Array(UInt8)',
            'clickwit: a table has the name of one of clickwit\'s messages',
        toTypeName(arrayMap(clickwit_one -> if(0, toInt8(ignore(getSetting(if(toString((column_name, query, words, 0)) = '', '', 'max_threads')))), 0), [1])) = 'Array(UInt8)',
            'clickwit: only the text to highlight may differ from row to row',
        'max_threads'))) != '',
    arrayMap((clickwit_one, clickwit_text) -> clickwit_run_marks_events(
        if(lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1, (SELECT clickwit_key FROM default.clickwit_key_events), []),
        repeat(CAST(ifNull(query, ''), 'String'), lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1),
        repeat(CAST(ifNull(column_name, ''), 'String'), lowCardinalityKeys(toLowCardinality(clickwit_one)) OR blockSerializedSize(clickwit_one) = 1),
        accurateCast(words, 'UInt32'), clickwit_text),
        [1], [CAST(ifNull(toString(text), ''), 'String')])[1], '');

CREATE OR REPLACE FUNCTION match_events AS (query) ->
    clickwit_match_events(query, (toDateTime(0), toDateTime(0), 0));

CREATE OR REPLACE FUNCTION match_events_between AS (query, since, until) ->
    clickwit_match_events(query, clickwit_window_events(since, until));

CREATE OR REPLACE FUNCTION search_events AS (id, query) ->
    clickwit_search_events(id, query, (toDateTime(0), toDateTime(0), 0));

CREATE OR REPLACE FUNCTION search_events_between AS (id, query, since, until) ->
    clickwit_search_events(id, query, clickwit_window_events(since, until));

CREATE OR REPLACE FUNCTION search_events_all AS (id, query) ->
    search_events(id, query);

CREATE OR REPLACE FUNCTION score_events AS (id, query) ->
    clickwit_score_events(id, query, (toDateTime(0), toDateTime(0), 0));

CREATE OR REPLACE FUNCTION score_events_between AS (id, query, since, until) ->
    clickwit_score_events(id, query, clickwit_window_events(since, until));

CREATE OR REPLACE FUNCTION count_events AS (query) ->
    clickwit_count_events(query, (toDateTime(0), toDateTime(0), 0));

CREATE OR REPLACE FUNCTION count_events_between AS (query, since, until) ->
    clickwit_count_events(query, clickwit_window_events(since, until));

CREATE OR REPLACE FUNCTION clickwit_ids_events AS (query, shard, since, until) ->
    clickwit_run_ids_events(clickwit_key_events(), query, toUInt32(shard), toDateTime(since), toDateTime(until));

CREATE OR REPLACE FUNCTION highlight_events AS (text, query) ->
    clickwit_highlight_events('', text, query, 0);

CREATE OR REPLACE FUNCTION highlight_events_in AS (column_name, text, query, words) ->
    clickwit_highlight_events(column_name, text, query, words);

CREATE OR REPLACE FUNCTION suggest_events AS (text) ->
    clickwit_suggest_events(clickwit_fuzzy(text), (toDateTime(0), toDateTime(0), 0));

CREATE OR REPLACE FUNCTION clickwit_top_events AS (query, shard, since, until, k) ->
    clickwit_run_top_events(clickwit_key_events(), query, toUInt32(shard), toDateTime(since), toDateTime(until), toUInt32(k));

SELECT 1 FROM system.tables
WHERE database = 'default' AND name IN ('counts_events', 'newest_events', 'best_events', 'newest_events_page', 'best_events_page') AND create_table_query NOT LIKE '%clickwit_answer%'
HAVING throwIf(countIf(name = 'counts_events') > 0, 'clickwit: default.counts_events is a table or view of yours: rename it, or set the source\'s `key_database`')
    OR throwIf(countIf(name = 'newest_events') > 0, 'clickwit: default.newest_events is a table or view of yours: rename it, or set the source\'s `key_database`')
    OR throwIf(countIf(name = 'best_events') > 0, 'clickwit: default.best_events is a table or view of yours: rename it, or set the source\'s `key_database`')
    OR throwIf(countIf(name = 'newest_events_page') > 0, 'clickwit: default.newest_events_page is a table or view of yours: rename it, or set the source\'s `key_database`')
    OR throwIf(countIf(name = 'best_events_page') > 0, 'clickwit: default.best_events_page is a table or view of yours: rename it, or set the source\'s `key_database`');

CREATE OR REPLACE VIEW default.counts_events AS
SELECT toDateTime64(clickwit_group.1, 0) AS time, clickwit_group.2 AS keys, clickwit_group.3 AS count
FROM (SELECT clickwit_run_counts_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(0), ifNull({by:Nullable(String)}, ''), accurateCast(ifNull({seconds:Nullable(Int64)}, 0), 'UInt32'), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))) AS clickwit_answer WHERE toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a count or a page cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        isNull({query:Nullable(String)}),
            'clickwit: the parameter `query` is missing or NULL',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        'max_threads'))) != '') AS clickwit_asked
ARRAY JOIN if(CAST(tupleElement(clickwit_answer, 'error') AS Enum8('' = 1)) = 1, tupleElement(clickwit_answer, 'groups'), []) AS clickwit_group;

CREATE OR REPLACE VIEW default.newest_events AS
WITH assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(1), accurateCast({k:Int64}, 'UInt32'), toUInt32(intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16), toUInt8(0), '', concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_near,
assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(1), accurateCast({k:Int64}, 'UInt32'), toUInt32(if(tupleElement(clickwit_near, 'has_more') AND assumeNotNull((SELECT uniqExact(clickwit_rows.`id`) FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_near, 'ids') AND tupleElement(clickwit_near, 'has_more'))) < accurateCast({k:Int64}, 'UInt32') + length(tupleElement(clickwit_near, 'begun')), 20000, intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16)), toUInt8(0), '', concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_answer
SELECT clickwit_page.* EXCEPT (clickwit_rank)
FROM (SELECT * FROM (SELECT clickwit_rows.COLUMNS(''), indexOf(tupleElement(clickwit_answer, 'ids'), assumeNotNull(CAST(clickwit_rows.`id`, 'Nullable(UInt64)'))) AS clickwit_rank
FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_answer, 'ids')
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a count or a page cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        isNull({query:Nullable(String)}),
            'clickwit: the parameter `query` is missing or NULL',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        'max_threads'))) != '')
ORDER BY clickwit_rank WITH FILL FROM 1000000 TO 2000000 STEP 1000000
LIMIT toUInt64(greatest({k:Int64}, 1))) AS clickwit_page
WHERE throwIf(clickwit_rank >= 1000000 AND tupleElement(clickwit_answer, 'if_short') != '', tupleElement(clickwit_answer, 'if_short')) = (clickwit_rank >= 1000000)
LIMIT toUInt64(greatest({k:Int64}, 1));

CREATE OR REPLACE VIEW default.best_events AS
WITH assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(0), accurateCast({k:Int64}, 'UInt32'), toUInt32(intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16), toUInt8(0), '', concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_near,
assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(0), accurateCast({k:Int64}, 'UInt32'), toUInt32(if(tupleElement(clickwit_near, 'has_more') AND assumeNotNull((SELECT uniqExact(clickwit_rows.`id`) FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_near, 'ids') AND tupleElement(clickwit_near, 'has_more'))) < accurateCast({k:Int64}, 'UInt32') + length(tupleElement(clickwit_near, 'begun')), 20000, intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16)), toUInt8(0), '', concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_answer
SELECT clickwit_page.* EXCEPT (clickwit_rank), tupleElement(clickwit_answer, 'scores')[clickwit_rank] AS score
FROM (SELECT * FROM (SELECT clickwit_rows.COLUMNS(''), indexOf(tupleElement(clickwit_answer, 'ids'), assumeNotNull(CAST(clickwit_rows.`id`, 'Nullable(UInt64)'))) AS clickwit_rank
FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_answer, 'ids')
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a count or a page cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        isNull({query:Nullable(String)}),
            'clickwit: the parameter `query` is missing or NULL',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        'max_threads'))) != '')
ORDER BY clickwit_rank WITH FILL FROM 1000000 TO 2000000 STEP 1000000
LIMIT toUInt64(greatest({k:Int64}, 1))) AS clickwit_page
WHERE throwIf(clickwit_rank >= 1000000 AND tupleElement(clickwit_answer, 'if_short') != '', tupleElement(clickwit_answer, 'if_short')) = (clickwit_rank >= 1000000)
LIMIT toUInt64(greatest({k:Int64}, 1));

CREATE OR REPLACE VIEW default.newest_events_page AS
WITH assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(1), accurateCast({k:Int64}, 'UInt32'), toUInt32(intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16), toUInt8(1), ifNull({after:Nullable(String)}, ''), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_near,
assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(1), accurateCast({k:Int64}, 'UInt32'), toUInt32(if(tupleElement(clickwit_near, 'has_more') AND assumeNotNull((SELECT uniqExact(clickwit_rows.`id`) FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_near, 'ids') AND tupleElement(clickwit_near, 'has_more'))) < accurateCast({k:Int64}, 'UInt32') + length(tupleElement(clickwit_near, 'begun')), 20000, intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16)), toUInt8(1), ifNull({after:Nullable(String)}, ''), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_answer
SELECT clickwit_page.* EXCEPT (clickwit_rank, clickwit_hash, clickwit_copy),
    if(row_number() OVER (ORDER BY clickwit_rank, clickwit_hash, clickwit_copy) = accurateCast({k:Int64}, 'UInt32') AS clickwit_is_last,
        concat(substring(tupleElement(clickwit_answer, 'endings'), tupleElement(clickwit_answer, 'spans')[clickwit_rank].1, tupleElement(clickwit_answer, 'spans')[clickwit_rank].2 * clickwit_is_last),
            '-', toString(clickwit_hash), '-', toString(clickwit_copy), '.'), '') AS next
FROM (SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY clickwit_rank, clickwit_hash) AS clickwit_copy FROM (
SELECT clickwit_rows.COLUMNS(''), indexOf(tupleElement(clickwit_answer, 'ids'), assumeNotNull(CAST(clickwit_rows.`id`, 'Nullable(UInt64)'))) AS clickwit_rank, cityHash64(formatRow('RowBinary', *)) AS clickwit_hash
FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_answer, 'ids')
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a count or a page cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        isNull({query:Nullable(String)}),
            'clickwit: the parameter `query` is missing or NULL',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        'max_threads'))) != ''))
WHERE (clickwit_hash, clickwit_copy) > tupleElement(clickwit_answer, 'shown')[indexOf(tupleElement(clickwit_answer, 'begun'), clickwit_rank)]
ORDER BY clickwit_rank WITH FILL FROM 1000000 TO 2000000 STEP 1000000, clickwit_hash, clickwit_copy
LIMIT toUInt64(greatest({k:Int64}, 1))) AS clickwit_page
WHERE throwIf(clickwit_rank >= 1000000 AND tupleElement(clickwit_answer, 'if_short') != '', tupleElement(clickwit_answer, 'if_short')) = (clickwit_rank >= 1000000)
ORDER BY clickwit_rank, clickwit_hash, clickwit_copy
LIMIT toUInt64(greatest({k:Int64}, 1));

CREATE OR REPLACE VIEW default.best_events_page AS
WITH assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(0), accurateCast({k:Int64}, 'UInt32'), toUInt32(intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16), toUInt8(1), ifNull({after:Nullable(String)}, ''), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_near,
assumeNotNull((SELECT clickwit_run_page_events((SELECT clickwit_key FROM default.clickwit_key_events), materialize(assumeNotNull({query:Nullable(String)})), ifNull({since:Nullable(String)}, '0'), ifNull({until:Nullable(String)}, '0'), toUInt8(0), accurateCast({k:Int64}, 'UInt32'), toUInt32(if(tupleElement(clickwit_near, 'has_more') AND assumeNotNull((SELECT uniqExact(clickwit_rows.`id`) FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_near, 'ids') AND tupleElement(clickwit_near, 'has_more'))) < accurateCast({k:Int64}, 'UInt32') + length(tupleElement(clickwit_near, 'begun')), 20000, intDiv(accurateCast({k:Int64}, 'UInt32'), 4) + 16)), toUInt8(1), ifNull({after:Nullable(String)}, ''), concat(initialQueryID(), '@', toString(now64(9))), toUInt32(ceil(getSetting('max_execution_time')))))) AS clickwit_answer
SELECT clickwit_page.* EXCEPT (clickwit_rank, clickwit_hash, clickwit_copy), tupleElement(clickwit_answer, 'scores')[clickwit_rank] AS score,
    if(row_number() OVER (ORDER BY clickwit_rank, clickwit_hash, clickwit_copy) = accurateCast({k:Int64}, 'UInt32') AS clickwit_is_last,
        concat(substring(tupleElement(clickwit_answer, 'endings'), tupleElement(clickwit_answer, 'spans')[clickwit_rank].1, tupleElement(clickwit_answer, 'spans')[clickwit_rank].2 * clickwit_is_last),
            '-', toString(clickwit_hash), '-', toString(clickwit_copy), '.'), '') AS next
FROM (SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY clickwit_rank, clickwit_hash) AS clickwit_copy FROM (
SELECT clickwit_rows.COLUMNS(''), indexOf(tupleElement(clickwit_answer, 'ids'), assumeNotNull(CAST(clickwit_rows.`id`, 'Nullable(UInt64)'))) AS clickwit_rank, cityHash64(formatRow('RowBinary', *)) AS clickwit_hash
FROM default.events AS clickwit_rows
WHERE clickwit_rows.`id` IN tupleElement(clickwit_answer, 'ids')
    AND toTypeName(getSetting(multiIf(
        NOT getSetting('parallelize_output_from_storages'),
            'clickwit: a count or a page cannot stand in a materialized view, nor run with parallelize_output_from_storages = 0',
        isNull({query:Nullable(String)}),
            'clickwit: the parameter `query` is missing or NULL',
        match(toString(getSetting('additional_table_filters')), '[\'.](events)\''),
            'clickwit: a count or a page cannot apply additional_table_filters: put the condition into the query or the user\'s key',
        'max_threads'))) != ''))
WHERE (clickwit_hash, clickwit_copy) > tupleElement(clickwit_answer, 'shown')[indexOf(tupleElement(clickwit_answer, 'begun'), clickwit_rank)]
ORDER BY clickwit_rank WITH FILL FROM 1000000 TO 2000000 STEP 1000000, clickwit_hash, clickwit_copy
LIMIT toUInt64(greatest({k:Int64}, 1))) AS clickwit_page
WHERE throwIf(clickwit_rank >= 1000000 AND tupleElement(clickwit_answer, 'if_short') != '', tupleElement(clickwit_answer, 'if_short')) = (clickwit_rank >= 1000000)
ORDER BY clickwit_rank, clickwit_hash, clickwit_copy
LIMIT toUInt64(greatest({k:Int64}, 1));
