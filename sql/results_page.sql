-- One page of results for the text of a search box, best first. An empty {category} takes every category.
-- The body comes as HTML: it is escaped, and the words of the box are in <em>.
WITH
    replaceRegexpAll({box:String}, '(?i)(^|\\s)(-"[^"]*"?|-\\pL\\S*|or(\\s|$))', ' ') AS wanted,
    -- `highlight` needs at least one word, so one is added that the text is cleared of.
    arrayPushBack(arraySlice(arrayDistinct(extractAll(wanted, '[\\pL\\pN]+')), 1, 100), '\x02') AS words
SELECT
    id,
    category,
    score,
    -- `highlight` escapes nothing, so it marks the words with two control characters, which then become tags.
    replaceAll(replaceAll(
        encodeXMLComponent(highlight(translate(body, '\x02\x03', '  '), words, '\x02', '\x03')),
        '\x02', '<em>'), '\x03', '</em>') AS html
FROM (
    SELECT id, category, body, score_events(id, clickwit_plain({box:String})) AS score
    FROM events
    WHERE search_events(id, clickwit_plain({box:String})) AND {category:String} IN ('', category)
    ORDER BY score DESC, id
    LIMIT {size:UInt32} OFFSET {size:UInt32} * ({page:UInt32} - 1)
)
ORDER BY score DESC, id;
