-- A mutation runs its condition for each part, on each replica, and again after a restart, and a search may give
-- other ids each time. So store the ids first. Run this on each shard; with replicas, make `doomed` replicated too.
CREATE TABLE doomed ENGINE = MergeTree ORDER BY id AS
SELECT id FROM events_local WHERE search_events_all(id, 'spam');

DELETE FROM events_local WHERE id IN (SELECT id FROM doomed);

DROP TABLE doomed;
