//! Recovers a worktree whose branch or administrative directory was deleted manually.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::checkout::Checkout;
use crate::git::repo::refs::Head;
use crate::git::repo::{Repo, canonicalize_path};
use crate::model::oid::Oid;
use crate::model::strand::name::Branch;
use crate::sys::fs::file::read_regular_file;

impl Checkout {
    /// Returns the latest existing commit in HEAD's reflog, which survives deletion of the branch.
    pub fn find_last_reflog_commit(&self) -> Option<Oid> {
        let reflog_bytes = fs::read(self.git_dir.join("logs/HEAD")).ok()?;
        let reflog = String::from_utf8_lossy(&reflog_bytes);
        // Each line starts with the old id and the new id.
        let hex_ids = reflog
            .lines()
            .rev()
            .flat_map(|line| line.split(' ').take(2).collect::<Vec<_>>().into_iter().rev());
        hex_ids.filter_map(|hex_id| hex_id.parse().ok()).find(|id| self.repo.has_object(*id))
    }
}

impl Repo {
    /// Returns the branches whose reflog shows that they were renamed from `old_branch`.
    pub fn list_renamed_branches(&self, old_branch: &Branch) -> Result<Vec<Branch>> {
        let rename_message = format!("\tBranch: renamed {} to ", old_branch.to_ref());
        let mut refs = self.list_refs("refs/heads/")?;
        refs.retain(|(name, _)| {
            let reflog = fs::read(self.common_dir().join("logs").join(name)).unwrap_or_default();
            String::from_utf8_lossy(&reflog).contains(&rename_message)
        });
        Ok(refs.iter().filter_map(|(name, _)| Branch::from_ref(name)).collect())
    }

    /// Returns true if `path` was a worktree of this repository and is no longer registered.
    pub fn is_orphaned_worktree(&self, path: &Path) -> bool {
        let gitfile_content = read_regular_file(&path.join(".git")).unwrap_or_default();
        let gitfile_content = String::from_utf8_lossy(&gitfile_content);
        let admin_dir = gitfile_content.trim_end().strip_prefix("gitdir: ").map(Path::new);
        !path.is_symlink()
            && admin_dir.is_some_and(|directory| {
                directory.starts_with(self.common_dir()) && !directory.exists()
            })
    }

    /// Registers the orphaned worktree at `path` again, at `head`, without modifying its files.
    pub fn reattach_worktree(&self, path: &Path, head: &Head) -> Result<Checkout> {
        ensure!(
            self.is_orphaned_worktree(path),
            "{} is not an orphaned worktree of this repository",
            path.display()
        );
        let commit = self.resolve_head(head)?.context("a worktree needs a branch that exists")?;
        let path = canonicalize_path(path)?;
        // git registers only an empty directory, so a temporary one is registered and then
        // relinked.
        let temp_dir = tempfile::tempdir_in(self.common_dir().join("team"))?;
        let (empty_checkout, _) = self
            .register_worktree(&temp_dir.path().join(path.file_name().unwrap_or_default()), head)?;
        let checkout = empty_checkout.relink_to(path)?;
        checkout.reset_index(commit)?;
        Ok(checkout)
    }
}
