//! Finds the paths at which two change sets overlap. Change sets with no overlap always merge
//! cleanly, so only overlapping ones need a trial merge.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use bstr::ByteSlice;

use crate::model::change::Change;
use crate::model::path::RepoPath;
use crate::text::digest::Digest;

/// One edit to a text file.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hunk {
    /// The range of old lines that the edit replaces. It is empty for an insertion.
    pub lines: Range<u32>,
    pub replacement_digest: Digest,
}

/// Returns true if two lists of edits to one file conflict by git's rule: a pair of hunks overlaps
/// or is adjacent, and differs.
pub fn has_conflicting_hunks(left_hunks: &[Hunk], right_hunks: &[Hunk]) -> bool {
    left_hunks.iter().any(|left| {
        let start_index = right_hunks.partition_point(|right| right.lines.end < left.lines.start);
        right_hunks[start_index..]
            .iter()
            .take_while(|right| right.lines.start <= left.lines.end)
            .any(|right| right != left)
    })
}

/// A change set indexed by path, without rename detection.
#[derive(Debug, Default)]
pub struct ChangedPaths {
    files: HashMap<RepoPath, Change>,
    /// The ancestor directories of every added or modified file.
    populated_directories: HashSet<RepoPath>,
    /// The directories emptied by a change set that also adds files. Git may detect them as renamed.
    removed_directories: HashSet<RepoPath>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct PathOverlap<'a> {
    /// The files that both change sets modify: the change in `self`, then the change in `other`.
    pub files: Vec<(&'a Change, &'a Change)>,
    /// True if one side has a file where the other has a directory, or renames a directory it writes to.
    pub has_directory_conflict: bool,
}

impl PathOverlap<'_> {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && !self.has_directory_conflict
    }
}

fn iter_parent_directories(path: &RepoPath) -> impl Iterator<Item = RepoPath> {
    let path = path.as_bstr();
    path.find_iter("/").map(|slash_index| RepoPath::new(&path[..slash_index]))
}

impl ChangedPaths {
    /// Indexes `changes`. `directory_exists` returns true if a directory exists after the changes.
    pub fn new(changes: Vec<Change>, directory_exists: impl Fn(&RepoPath) -> bool) -> Self {
        let collect_directories = |has_new_entry: bool| -> HashSet<_> {
            changes
                .iter()
                .filter(|change| change.get_new_entry().is_some() == has_new_entry)
                .flat_map(|change| iter_parent_directories(change.get_path()))
                .collect()
        };
        let populated_directories = collect_directories(true);
        let mut removed_directories = collect_directories(false);
        let has_additions = changes.iter().any(|change| change.get_old_entry().is_none());
        removed_directories.retain(|directory| {
            has_additions
                && !populated_directories.contains(directory)
                && !directory_exists(directory)
        });
        let files = changes.into_iter().map(|change| (change.get_path().clone(), change)).collect();
        Self { files, populated_directories, removed_directories }
    }

    /// Returns the overlap with `other`, in time proportional to the smaller change set.
    pub fn find_overlap<'a>(&'a self, other: &'a Self) -> PathOverlap<'a> {
        if other.files.len() < self.files.len() {
            let PathOverlap { files, has_directory_conflict } = other.find_overlap(self);
            return PathOverlap {
                files: files
                    .into_iter()
                    .map(|(other_change, self_change)| (self_change, other_change))
                    .collect(),
                has_directory_conflict,
            };
        }
        let common_files =
            self.files.iter().filter_map(|(path, change)| Some((change, other.files.get(path)?)));
        let conflicts_with_other = |directory: &RepoPath| {
            other.files.contains_key(directory) || other.removed_directories.contains(directory)
        };
        PathOverlap {
            files: common_files.collect(),
            has_directory_conflict: self.populated_directories.iter().any(conflicts_with_other)
                || self
                    .files
                    .keys()
                    .chain(&self.removed_directories)
                    .any(|path| other.populated_directories.contains(path)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::change::{FileMode, TreeEntry};
    use crate::model::oid::Oid;

    /// Parses `changes`: `+path` adds and `-path` deletes. Only the directory `kept` survives a deletion.
    fn parse_changed_paths(changes: &str) -> ChangedPaths {
        let parse_change = |token: &str| {
            let id = Oid::from_bytes(&[1; 20]);
            let entry = TreeEntry { path: token[1..].into(), mode: FileMode::File, id };
            if token.starts_with('+') { Change::Added(entry) } else { Change::Deleted(entry) }
        };
        ChangedPaths::new(changes.split(' ').map(parse_change).collect(), |directory| {
            directory.as_bstr() == "kept"
        })
    }

    #[test]
    fn overlap_detects_file_and_directory_conflicts() {
        let table = [
            ("+a/x", "+a/y", false),
            ("+a/x", "+a/x", true),
            ("+x", "+x/y +z", true),
            ("-old/a +new/a", "+old/b", true),
            ("-old/a +new/a", "+old/deep/b +c +d", true),
            ("-old/a", "+old/b", false),
            ("-kept/a +new/a", "+kept/b", false),
        ];
        for (left_changes, right_changes, has_overlap) in table {
            let left = parse_changed_paths(left_changes);
            let right = parse_changed_paths(right_changes);
            assert_eq!(
                [left.find_overlap(&right).is_empty(), right.find_overlap(&left).is_empty()],
                [!has_overlap; 2],
                "{left_changes}"
            );
        }
    }

    #[test]
    fn hunks_conflict_if_adjacent_and_different() {
        let create_hunks = |lines, text: &str| {
            [Hunk { lines, replacement_digest: Digest::from_bytes(text.as_bytes()) }]
        };
        let table = [
            (create_hunks(1..2, "a"), create_hunks(1..2, "b"), true),
            (create_hunks(1..2, "a"), create_hunks(1..2, "a"), false),
            (create_hunks(1..2, "a"), create_hunks(2..3, "b"), true),
            (create_hunks(1..2, "a"), create_hunks(3..4, "b"), false),
            (create_hunks(5..5, "a"), create_hunks(5..5, "b"), true),
        ];
        for (left_hunks, right_hunks, expected) in table {
            assert_eq!(
                [
                    has_conflicting_hunks(&left_hunks, &right_hunks),
                    has_conflicting_hunks(&right_hunks, &left_hunks)
                ],
                [expected; 2],
                "{left_hunks:?} {right_hunks:?}"
            );
        }
    }
}
