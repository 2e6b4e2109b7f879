-- A mutation cannot hold a search, so store the ids first. Run this on each shard; with replicas, make `doomed`
-- replicated too.
--
-- To delete the rows that do not match, put the NOT into the search's text, as in 'NOT error'. The index then names only
-- rows that it has seen. A NOT in the SQL would also delete every row that is too new to be in the index.
CREATE TABLE doomed ENGINE = MergeTree ORDER BY id AS
SELECT arrayJoin(clickwit_ids_events('spam', 0, 0, 0)) AS id;

DELETE FROM events_local WHERE id IN (SELECT id FROM doomed);

DROP TABLE doomed;
