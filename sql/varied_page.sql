-- A page of {size} from the best {top} matches, in which no category comes three times in a row.
-- Each place takes the best match that is left and allowed. The page ends early if none is.
WITH best AS (
    SELECT id, category, score_events(id, {query:String}) AS score
    FROM events
    WHERE search_events(id, {query:String})
    ORDER BY score DESC, id
    LIMIT {top:UInt32}
),
candidates AS (
    SELECT arraySort(groupArray((-score, id, category))) AS matches FROM best
)
SELECT chosen.2 AS id, chosen.3 AS category, -chosen.1 AS score
FROM candidates
ARRAY JOIN arrayFold(
    (page, place) -> arrayConcat(page, arraySlice(
        arrayFilter(
            next -> NOT has(page, next) AND NOT (length(page) >= 2 AND next.3 = page[-1].3 AND next.3 = page[-2].3),
            matches),
        1, 1)),
    range({size:UInt32}),
    arrayResize(matches, 0)) AS chosen;
