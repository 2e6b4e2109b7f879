-- How many matches of a search box's text each category has, for the list beside a page of results.
SELECT category, count() AS matches
FROM events
WHERE search_events(id, clickwit_plain({box:String}))
GROUP BY category
ORDER BY matches DESC, category;
