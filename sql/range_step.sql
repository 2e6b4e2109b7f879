-- One range of range_bounds.sql. The bounds are tested inside the subquery, so the set holds only this range's ids.
SELECT count(), sum(likes)
FROM events
WHERE id IN (
    SELECT id
    FROM executable('clickwit-udf events --format Native', Native, 'id ' || {id_type:String},
        (SELECT {query:String}, 0, clickwit_key_events()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)
    WHERE ifNull(id >= {low:Nullable(String)}, true) AND ifNull(id < {high:Nullable(String)}, true)
);
