//! Detects the git operation that is in progress in a worktree, from git's state files.

use std::fmt;

use super::checkout::Checkout;
use crate::git::binary;
use crate::model::oid::Oid;
use crate::model::strand::name::Branch;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum GitOperation {
    Merge,
    /// A rebase, with its branch, or `None` if it started on a detached HEAD.
    Rebase(Option<Branch>),
    /// A bisection, with the branch that it started on.
    Bisect(Option<Branch>),
    CherryPick,
    Revert,
    /// `git am`.
    Apply,
}

impl GitOperation {
    /// Returns the branch that git checks out again when the operation ends. HEAD is detached until
    /// then.
    pub fn branch(&self) -> Option<&Branch> {
        match self {
            Self::Rebase(branch) | Self::Bisect(branch) => branch.as_ref(),
            _ => None,
        }
    }
}

/// Formats the name of the git subcommand.
impl fmt::Display for GitOperation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Merge => "merge",
            Self::Rebase(_) => "rebase",
            Self::Bisect(_) => "bisect",
            Self::CherryPick => "cherry-pick",
            Self::Revert => "revert",
            Self::Apply => "am",
        })
    }
}

impl Checkout {
    pub fn detect_operation(&self) -> Option<GitOperation> {
        let has_state_file = |name: &str| self.git_dir.join(name).exists();
        let read_state_file = |name: &str| {
            let text = std::fs::read_to_string(self.git_dir.join(name)).ok()?;
            Some(text.trim().to_owned())
        };
        if has_state_file("rebase-apply/applying") {
            return Some(GitOperation::Apply);
        }
        if let Some(directory) =
            ["rebase-merge", "rebase-apply"].into_iter().find(|name| has_state_file(name))
        {
            let name = read_state_file(&format!("{directory}/head-name"));
            return Some(GitOperation::Rebase(name.as_deref().and_then(Branch::from_ref)));
        }
        if let Some(start_point) = read_state_file("BISECT_START") {
            let is_detached = start_point.parse::<Oid>().is_ok();
            return Some(GitOperation::Bisect((!is_detached).then(|| Branch::new(start_point))));
        }
        if has_state_file("MERGE_HEAD") {
            return Some(GitOperation::Merge);
        }
        // Between two commits of a sequence, only `sequencer/todo` identifies the operation.
        let todo_list = read_state_file("sequencer/todo").unwrap_or_default();
        if todo_list.starts_with("revert") || self.has_ref("REVERT_HEAD") {
            return Some(GitOperation::Revert);
        }
        (todo_list.starts_with("pick") || self.has_ref("CHERRY_PICK_HEAD"))
            .then_some(GitOperation::CherryPick)
    }

    fn has_ref(&self, name: &str) -> bool {
        if !self.repo.layout.refs_require_git_binary {
            return self.git_dir.join(name).exists();
        }
        let Ok(command) = self.build_git_command() else { return false };
        let lookup_result =
            binary::query_git(command.args(["rev-parse", "--verify", "--quiet", name]));
        matches!(lookup_result, Ok(Some(_)))
    }
}
