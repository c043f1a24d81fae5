//! The paths that are protected because of how one repository uses them, whatever their names.

use serde::{Deserialize, Serialize};

use crate::model::oid::Oid;
use crate::model::path::RepoPath;

/// A protected file, or a protected directory with all of its contents.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Protection {
    pub path: RepoPath,
    pub reason: ProtectionReason,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ProtectionReason {
    GateScript,
    /// These dotted keys of the file define the tasks of a runner that a gate calls.
    TaskKeys(&'static [&'static str]),
    /// Git runs hooks from the path.
    GitHook,
    /// A git hook, a filter, a merge driver or `core.fsmonitor` executes the file.
    GitScript,
    /// This protected symlink resolves to the path, or through it.
    SymlinkTarget(RepoPath),
    /// This symlink, whose name implies test or lint settings, resolves to the file.
    SettingsSymlinkTarget(RepoPath),
}

impl ProtectionReason {
    /// Returns true if only some settings in the file are protected.
    pub fn is_partial(&self) -> bool {
        matches!(self, Self::TaskKeys(_) | Self::SettingsSymlinkTarget(_))
    }
}

/// A protected file with the content that the user approved. Any other content requires a grant.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApprovedFile {
    pub path: RepoPath,
    pub blob: Oid,
}
