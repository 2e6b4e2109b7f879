-- A page of the matches in one category, best first. It is exact, since each match is scored before the page is cut.
SELECT id, category, score_events(id, {query:String}) AS score
FROM events
WHERE search_events(id, {query:String}) AND category = {category:String}
ORDER BY score DESC, id
LIMIT {size:UInt32} OFFSET {skip:UInt32};
