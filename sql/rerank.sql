-- A page of {size} from the best {top} matches, ordered by the score times a weight that only ClickHouse knows.
-- On a table that the source does not describe, write toUInt32(0) for shardNum(), or rows are lost.
WITH hits AS (
    SELECT hit.id AS id, hit.rank AS rank, hit.score AS score
    FROM (SELECT arrayJoin(clickwit_top_events({query:String}, shardNum(), toDateTime(0), toDateTime(0), {top:UInt32})) AS hit)
)
SELECT e.id, hits.score * (1 + log1p(e.likes)) * if(e.category = 'news', 2, 1) AS weighted
FROM events AS e
JOIN hits ON e.id = hits.id
WHERE e.id IN (SELECT id FROM hits)
ORDER BY weighted DESC, hits.rank
LIMIT {size:UInt32};
