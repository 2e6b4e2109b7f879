-- The rows of the best {top} matches, best first. The join brings the rank; the IN lets the primary key skip the rest.
-- It asks for the best matches of all shards, so the rows may lie anywhere.
WITH hits AS (
    SELECT hit.id AS id, hit.rank AS rank, hit.score AS score
    FROM (SELECT arrayJoin(clickwit_top_events({query:String}, 0, 0, 0, {top:UInt32})) AS hit)
)
SELECT e.id, e.category, hits.rank, hits.score
FROM events AS e
JOIN hits ON e.id = hits.id
WHERE e.id IN (SELECT id FROM hits)
ORDER BY hits.rank;
