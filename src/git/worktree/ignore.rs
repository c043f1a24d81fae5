//! Checks whether a single path is ignored, without scanning the worktree.

use anyhow::Result;
use gix::index::entry::Mode;
use gix::worktree::stack::state::ignore::Source;

use super::checkout::Checkout;
use crate::model::path::RepoPath;

impl Checkout {
    /// Returns true if `path` is untracked and matches an ignore rule. The file need not exist.
    pub fn is_ignored(&self, path: &RepoPath) -> Result<bool> {
        let index = self.read_index()?;
        if path.as_bstr().is_empty() || index.entry_by_path(path.as_bstr()).is_some() {
            return Ok(false);
        }
        let source = Source::WorktreeThenIdMappingIfNotSkipped;
        let mut ignore_stack =
            self.build_rule_stack(&index, self.repo.gix_repo.excludes(&index, None, source)?);
        Ok(ignore_stack
            .at_entry(path.as_bstr(), Some(Mode::FILE), &self.repo.objects)?
            .is_excluded())
    }
}
