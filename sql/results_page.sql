-- One page of results for the text of a search box, best first. An empty {category} takes every category.
-- The body comes as HTML: it is escaped and cut to 30 words, and what has matched is in <em>.
SELECT id, category, score, highlight_events_in('body', body, clickwit_fuzzy({box:String}), 30) AS html
FROM (
    SELECT id, category, body, score_events(id, clickwit_fuzzy({box:String})) AS score
    FROM events
    WHERE search_events(id, clickwit_fuzzy({box:String})) AND {category:String} IN ('', category)
    ORDER BY score DESC, id
    LIMIT {size:UInt32} OFFSET {size:UInt32} * ({page:UInt32} - 1)
)
ORDER BY score DESC, id;
