//! Decides which tool calls are refused before they run.
//!
//! The guard is an early check. It parses a shell command without running it, so the sandbox and
//! the diff check are what restrict the actions of a script. Every refusal states an alternative.

mod call;
mod commands;
mod path_policy;
mod shell;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use self::call::{MAX_EVENT_BYTES, ToolAction, ToolCall};
use self::path_policy::PathClass;
pub use self::path_policy::PathPolicy;
use crate::model::contract::rules::PathDecision;
use crate::model::path::RepoPath;
use crate::text;

const EDITING_TOOLS: [&str; 4] = ["Edit", "Write", "MultiEdit", "NotebookEdit"];

/// The permissions of one session.
#[derive(Debug, Clone)]
pub struct Guard {
    pub path_policy: PathPolicy,
    pub read_only: bool,
    /// The role's tools, by their Claude Code names. If empty, all tools are allowed.
    pub tools: Vec<String>,
    /// Whether the user runs the session interactively. It may then commit, and write outside the
    /// repository.
    pub is_interactive: bool,
    /// The function that resolves the symlinks and `..` of a path, as the kernel would.
    pub resolve_path: fn(&Path) -> PathBuf,
}

impl Guard {
    /// Returns the paths of `call` that must still be checked against the contract, or the reason
    /// to refuse it as an error.
    pub fn check_call(&self, call: &ToolCall) -> Result<Vec<RepoPath>, String> {
        let directory = self.path_policy.worktree.join(&call.cwd);
        match &call.action {
            ToolAction::Shell(_) if !self.has_any_tool(&["Bash"]) => {
                Err("your role has no shell".into())
            }
            ToolAction::Shell(command) => {
                shell::check_command(self, command, directory).map(|()| Vec::new())
            }
            ToolAction::Write(paths) => {
                let mut worktree_paths = Vec::new();
                for path in paths {
                    let path = self.path_policy.make_absolute(&directory, path);
                    // Agents differ on whether `link/..` is the parent of the symlink or of its
                    // target.
                    for interpretation in [path_policy::normalize_path(&path), path] {
                        worktree_paths
                            .extend(self.check_write(&(self.resolve_path)(&interpretation))?);
                    }
                }
                worktree_paths.dedup();
                Ok(worktree_paths)
            }
        }
    }

    fn check_write(&self, path: &Path) -> Result<Option<RepoPath>, String> {
        match self.classify_path(path) {
            PathClass::Writable => Ok(None),
            PathClass::Worktree(_) if self.read_only || !self.has_any_tool(&EDITING_TOOLS) => {
                Err("your role changes no files. Say in your answer what should change".into())
            }
            PathClass::Worktree(path) => Ok(Some(path)),
            PathClass::Forbidden => Err(self.format_outside_refusal(path)),
        }
    }

    fn classify_path(&self, path: &Path) -> PathClass {
        let default_class =
            if self.is_interactive { PathClass::Writable } else { PathClass::Forbidden };
        self.path_policy.classify_path(path).unwrap_or(default_class)
    }

    fn format_outside_refusal(&self, path: &Path) -> String {
        let path = text::escape_bytes(path.as_os_str().as_encoded_bytes());
        let worktree = text::escape_bytes(self.path_policy.worktree.as_os_str().as_encoded_bytes());
        format!(
            "{path} is not among the files of your worktree. Work in {worktree}, and keep scratch \
             files in $TMPDIR"
        )
    }

    fn has_any_tool(&self, tool_names: &[&str]) -> bool {
        let mut names = self.tools.iter().filter_map(|tool| tool.split('(').next());
        self.tools.is_empty() || names.any(|name| tool_names.contains(&name))
    }
}

/// Returns the refusal message for a write to `path`, or `None` if `decision` allows it.
/// `amend_hint` tells the session how to get a wider contract.
pub fn format_contract_refusal(
    path: &RepoPath,
    decision: &PathDecision,
    amend_hint: &str,
) -> Option<String> {
    let advice = match decision {
        _ if decision.is_allowed() => return None,
        PathDecision::Policy | PathDecision::Forbidden(_) => "Do the task without it".to_owned(),
        _ => format!("If the task cannot be done without it, {amend_hint}"),
    };
    Some(format!(
        "{path} is {decision}. {advice}. Writing it by other means fails the contract too; \
         `git restore` or `rm` reverts such a change"
    ))
}
