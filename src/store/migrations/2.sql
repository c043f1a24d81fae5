-- A rejection now stores a structured blocker, the target's tip and the partners' heads.
-- Format 1 stored text and no target commit, so its rejections become the `imported` blocker.
-- They hold while the target is at its last landing. Without a landing they have expired.
UPDATE strands
SET rejection = json_object(
    'commit', json_extract(rejection, '$.commit'),
    'target_tip', (
        SELECT json_extract(intent, '$.merge.shift.to') FROM journal
        WHERE json_extract(intent, '$.merge.shift.branch') = strands.target
        ORDER BY id DESC LIMIT 1
    ),
    'partners', json_array(),
    'blocker', json_set(json_remove(rejection, '$.commit'), '$.kind', 'imported')
)
WHERE rejection IS NOT NULL;

-- `lineage` identifies the commits that came from the target. Format 1 stored two such commits for
-- a strand that is not stacked: its start, and the base of its last gate run. A stacked strand takes
-- them from the other strands of its run.
ALTER TABLE strands ADD COLUMN lineage TEXT NOT NULL DEFAULT '{}';
UPDATE strands
SET lineage = json_object('target_commits', json((
    SELECT json_group_array(DISTINCT candidate.value)
    FROM strands AS source,
        json_each(json_array(source.start, json_extract(source.verdict, '$.docket.patch.base')))
            AS candidate
    WHERE candidate.value IS NOT NULL AND (
        (source.id = strands.id AND source.base IS NULL)
        OR (strands.after <> '[]' AND source.run = strands.run AND source.base IS NULL
            AND source.after = '[]')
    )
)))
WHERE start IS NOT NULL;

-- The paths that a strand changed before another strand's contract claimed them.
ALTER TABLE strands ADD COLUMN prior_paths TEXT NOT NULL DEFAULT '[]';
