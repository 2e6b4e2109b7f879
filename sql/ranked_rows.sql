-- The rows of the best {top} matches, best first, from a table that is sorted by service and time.
-- A second search, for just those ids, tells ClickHouse where they lie. The 0 keeps its list from being empty.
WITH (SELECT clickwit_top_logs({query:String}, 0, 0, 0, {top:UInt32}).id) AS best
SELECT id, service, ts
FROM logs
WHERE match_logs(concat('id:IN [0 ', arrayStringConcat(best, ' '), ']')) AND has(best, id)
ORDER BY indexOf(best, id);
