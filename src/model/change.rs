//! The change to one path between two trees.

use super::oid::Oid;
use super::path::RepoPath;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum FileMode {
    File,
    Executable,
    Symlink,
    Submodule,
}

/// A non-directory entry of a tree.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TreeEntry {
    pub path: RepoPath,
    pub mode: FileMode,
    pub id: Oid,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Change {
    Added(TreeEntry),
    Deleted(TreeEntry),
    /// The content or the mode changed.
    Modified {
        old: TreeEntry,
        new: TreeEntry,
    },
    Renamed {
        old: TreeEntry,
        new: TreeEntry,
    },
}

impl Change {
    pub fn get_old_entry(&self) -> Option<&TreeEntry> {
        match self {
            Self::Added(_) => None,
            Self::Deleted(old) | Self::Modified { old, .. } | Self::Renamed { old, .. } => {
                Some(old)
            }
        }
    }

    pub fn get_new_entry(&self) -> Option<&TreeEntry> {
        match self {
            Self::Deleted(_) => None,
            Self::Added(new) | Self::Modified { new, .. } | Self::Renamed { new, .. } => Some(new),
        }
    }

    /// Returns the new path, or the old path for a deletion.
    pub fn get_path(&self) -> &RepoPath {
        match self {
            Self::Added(entry)
            | Self::Deleted(entry)
            | Self::Modified { new: entry, .. }
            | Self::Renamed { new: entry, .. } => &entry.path,
        }
    }

    /// Returns every affected path: for a rename, the source and then the destination.
    pub fn iter_paths(&self) -> impl Iterator<Item = &RepoPath> {
        let source = match self {
            Self::Renamed { old, .. } => Some(&old.path),
            _ => None,
        };
        source.into_iter().chain([self.get_path()])
    }
}

/// The size of a diff. A rename counts as one file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct DiffStat {
    pub files: usize,
    pub added: usize,
    pub deleted: usize,
}
