//! Detects unresolved conflict markers. After a sync conflict, each file that still has markers is
//! a contract violation, even if no gate would fail.

use anyhow::Result;

use super::Workspace;
use crate::git::Repo;
use crate::model::change::FileMode;
use crate::model::contract::violation::{Violation, ViolationKind};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::Strand;
use crate::model::strand::restack::count_marker_lines;

/// Returns the files in `head` with more markers than both sides of the last conflict of `strand`.
pub fn find_unresolved_markers(
    workspace: &Workspace,
    repo: &Repo,
    strand: &Strand,
    (base, head): (Oid, Oid),
) -> Result<Vec<RepoPath>> {
    let Some(conflict_commit) = workspace.store.find_conflict_commit(strand.id)? else {
        return Ok(Vec::new());
    };
    find_new_markers(repo, [base, conflict_commit], head)
}

/// Returns the files that differ between `base` and `head`, and that have more markers in `head`
/// than in `base` and `conflict_commit` together.
pub fn find_new_markers(
    repo: &Repo,
    [base, conflict_commit]: [Oid; 2],
    head: Oid,
) -> Result<Vec<RepoPath>> {
    let count_markers = |revision: Oid, path: &RepoPath| -> Result<usize> {
        let entry = if repo.has_object(revision) {
            repo.open_tree(revision)?.find_entry(path)?
        } else {
            None
        };
        let file = entry.filter(|entry| entry.mode != FileMode::Submodule);
        file.map_or(Ok(0), |file| Ok(count_marker_lines(path, &repo.read_blob(file.id)?)))
    };
    let mut paths = Vec::new();
    for change in repo.diff_trees_without_renames(base, head)? {
        let path = change.get_path();
        let marker_count = count_markers(head, path)?;
        if marker_count > 0
            && marker_count > count_markers(base, path)? + count_markers(conflict_commit, path)?
        {
            paths.push(path.clone());
        }
    }
    Ok(paths)
}

pub fn create_marker_violation(path: RepoPath) -> Violation {
    Violation {
        kind: ViolationKind::Conflict,
        rule: "conflict markers".into(),
        message: format!("left conflict markers in {path}"),
        hint: "resolve the conflict, delete the markers and commit".into(),
        path,
        line: None,
        is_standing: false,
    }
}
