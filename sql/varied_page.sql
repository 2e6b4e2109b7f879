-- A page of {size} from the best {top} matches, in which no category comes three times in a row.
-- Each place takes the best match that is left and allowed. The page ends early if none is.
-- On a table that the source does not describe, write toUInt32(0) for shardNum(), or rows are lost.
WITH hits AS (
    SELECT hit.id AS id, hit.rank AS rank, hit.score AS score
    FROM (SELECT arrayJoin(clickwit_top_events({query:String}, shardNum(), toDateTime(0), toDateTime(0), {top:UInt32})) AS hit)
),
candidates AS (
    SELECT arraySort(groupArray((hits.rank, e.id, e.category))) AS matches
    FROM events AS e
    JOIN hits ON e.id = hits.id
    WHERE e.id IN (SELECT id FROM hits)
)
SELECT chosen.2 AS id, chosen.3 AS category, chosen.1 AS rank
FROM candidates
ARRAY JOIN arrayFold(
    (page, place) -> arrayConcat(page, arraySlice(
        arrayFilter(
            next -> NOT has(page, next) AND NOT (length(page) >= 2 AND next.3 = page[-1].3 AND next.3 = page[-2].3),
            matches),
        1, 1)),
    range({size:UInt32}),
    arrayResize(matches, 0)) AS chosen;
