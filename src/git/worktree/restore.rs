//! Restores individual paths in a worktree that is in use. No other path is modified.

use anyhow::Result;

use super::checkout::Checkout;
use super::status::list_parent_paths;
use crate::git::binary;
use crate::git::repo::tree::to_entry_kind;
use crate::model::change::FileMode;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::fs::file;

impl Checkout {
    /// Restores `paths` from the tree `source`, on disk and in the index. Only files that are in the
    /// tree `snapshot` are replaced: an ignored file at one of the paths is an error.
    pub fn restore_paths(&self, paths: &[RepoPath], source: Oid, snapshot: Oid) -> Result<()> {
        self.repo.persist_objects()?;
        let source_entries = self.repo.open_tree(source)?.find_entries(paths)?;
        let current_entries = self.repo.open_tree(snapshot)?.find_entries(paths)?;
        let null_id = "00".repeat(self.repo.get_empty_tree_id().as_bytes().len());
        let mut index_removals = Vec::new();
        let mut index_updates = Vec::new();
        let mut checkout_paths = Vec::new();
        let mut stale_entries = Vec::new();
        for ((path, source_entry), current_entry) in
            paths.iter().zip(source_entries).zip(current_entries)
        {
            let terminated_path = [path.as_bstr(), &b"\0"[..]].concat();
            match &source_entry {
                None => index_removals
                    .extend([format!("0 {null_id}\t").as_bytes(), &terminated_path].concat()),
                Some(entry) => {
                    let prefix =
                        format!("{} {}\t", to_entry_kind(entry.mode).as_octal_str(), entry.id);
                    index_updates.extend([prefix.as_bytes(), &terminated_path].concat());
                }
            }
            if source_entry != current_entry {
                stale_entries
                    .extend(current_entry.filter(|entry| entry.mode != FileMode::Submodule));
                if source_entry.is_some_and(|entry| entry.mode != FileMode::Submodule) {
                    checkout_paths.extend(terminated_path);
                }
            }
        }
        let update_command = self.build_git_command()?.args(["update-index", "-z", "--index-info"]);
        binary::run_git(update_command.stdin([index_removals, index_updates].concat()))?;
        for entry in stale_entries {
            let path = entry.path.as_bstr();
            file::remove(&self.to_absolute_path(path))?;
            // Remove the parent directories that are now empty.
            let _ = list_parent_paths(path)
                .rev()
                .try_for_each(|directory| std::fs::remove_dir(self.to_absolute_path(directory)));
        }
        let checkout_command =
            self.build_git_command()?.args(["checkout-index", "--index", "-z", "--stdin"]);
        binary::run_git(checkout_command.stdin(checkout_paths)).map(drop)
    }
}
