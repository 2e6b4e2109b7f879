-- For each user: the wanted columns that they may read, once for each table, and whether a row policy holds for them.
-- For a user and for each of their roles, the most specific row of system.grants decides. The user has the union.
WITH RECURSIVE holds AS (
    SELECT name AS user, name AS holder, toUInt8(0) AS is_role FROM system.users
    UNION ALL
    SELECT h.user, g.granted_role_name, toUInt8(1)
    FROM holds AS h
    JOIN system.role_grants AS g
        ON h.holder = assumeNotNull(coalesce(g.role_name, g.user_name)) AND h.is_role = isNotNull(g.role_name))
SELECT user, arrayMap(w -> w.3, groupUniqArray(wanted)) AS granted, toUInt8(user IN (
    SELECT user
    FROM (SELECT user, groupArray(holder) AS names FROM holds GROUP BY user) AS u, system.row_policies AS p
    WHERE arrayExists(w -> w.1 = p.database AND (p.table = '' OR p.table = w.2), {wanted})
        AND ifNull(select_filter, '1') != '1'
        AND (hasAny(apply_to_list, names) OR apply_to_all AND NOT has(apply_to_except, user)))) AS has_row_policy
FROM (
    SELECT user, holder, is_role, wanted,
        argMax(NOT is_partial_revoke, (length(ifNull(database, '')), NOT is_wildcard OR isNotNull(table),
            length(ifNull(table, '')), NOT is_wildcard, isNotNull(column))) AS may
    FROM holds AS h
    JOIN (SELECT *, arrayJoin({wanted}) AS wanted FROM system.grants) AS g
        ON h.holder = assumeNotNull(coalesce(g.role_name, g.user_name)) AND h.is_role = isNotNull(g.role_name)
    WHERE toString(access_type) IN ('SELECT', 'ALL')
        AND (isNull(database) OR database = wanted.1 OR is_wildcard AND isNull(table) AND startsWith(wanted.1, database))
        AND (isNull(table) OR table = wanted.2 OR is_wildcard AND startsWith(wanted.2, table))
        AND (isNull(column) OR column = wanted.3)
    GROUP BY user, holder, is_role, wanted)
WHERE may
GROUP BY user
