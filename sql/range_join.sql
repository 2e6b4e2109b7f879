-- One range of range_bounds.sql: joins its matches in two large tables into a third.
-- It asks for every shard's ids, so the two tables may be sharded in any way.
INSERT INTO matches (id, likes, detail)
WITH ids AS (
    SELECT id
    FROM executable('clickwit-udf events --format Native', Native, 'id ' || {id_type:String},
        (SELECT {query:String}, clickwit_key_events()), SETTINGS check_exit_code = 1, command_read_timeout = 310000)
    WHERE ifNull(id >= {low:Nullable(String)}, true) AND ifNull(id < {high:Nullable(String)}, true)
)
SELECT e.id, e.likes, d.detail
FROM (SELECT id, likes FROM events WHERE id IN (SELECT id FROM ids)) AS e
JOIN (SELECT id, detail FROM details WHERE id IN (SELECT id FROM ids)) AS d ON e.id = d.id;
