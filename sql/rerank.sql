-- A page of {size} matches, ordered by the score times a weight that only ClickHouse knows.
SELECT id, score_events(id, {query:String}) * (1 + log1p(likes)) * if(category = 'news', 2, 1) AS weighted
FROM events
WHERE search_events(id, {query:String})
ORDER BY weighted DESC, id
LIMIT {size:UInt32};
