//! Merges with `git merge-tree`, for files that both sides modified. gix aligns repeated lines
//! differently from git, so its conflict-free merge can apply a hunk at a different position.

use anyhow::Result;
use bstr::ByteSlice;

use super::Repo;
use super::commit::NewCommit;
use super::merge::MergeOutcome;
use crate::git::binary;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

/// The first git version that supports `GIT_ATTR_SOURCE`.
const MIN_ATTR_SOURCE_VERSION: (u32, u32) = (2, 41);

impl Repo {
    /// Merges the trees `ours` and `theirs` from the tree `base`. Returns `None` if git is too old
    /// or aborts, as it does on some crossed renames.
    pub(super) fn merge_with_git_binary(
        &self,
        base: Oid,
        ours: Oid,
        theirs: Oid,
    ) -> Result<Option<MergeOutcome>> {
        if binary::require_git_version()? < MIN_ATTR_SOURCE_VERSION {
            return Ok(None);
        }
        let write_temporary_commit = |tree, parents| {
            let message = "One side of a merge\n".to_owned();
            self.write_commit(&NewCommit { tree, parents, message, author: None, is_public: false })
        };
        let base_commit = write_temporary_commit(base, Vec::new())?;
        let side_commits = [
            write_temporary_commit(ours, vec![base_commit])?,
            write_temporary_commit(theirs, vec![base_commit])?,
        ];
        self.persist_objects()?;
        let command = self.binary.build_command()?.env("GIT_ATTR_SOURCE", ours.to_string());
        let command =
            command.args(["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z"]);
        let output = command.args(side_commits.map(|side| side.to_string())).output()?;
        // Output from a merge driver may precede the tree id.
        let (header, path_list) = output.stdout.split_once_str("\0").unwrap_or_default();
        let tree = header.len().checked_sub(ours.to_string().len()).map(|offset| &header[offset..]);
        let Some(tree) = tree.and_then(|tree| tree.to_str().ok()?.parse().ok()) else {
            return Ok(None);
        };
        let paths = path_list.split_str("\0").filter(|path| !path.is_empty()).map(RepoPath::new);
        Ok(Some(if output.status.success() {
            MergeOutcome::Clean(tree)
        } else {
            MergeOutcome::Conflict { paths: paths.collect(), tree }
        }))
    }
}
