//! The record of moving a strand to a newer base, and the conflict markers that a move can leave.

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::Dependency;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

/// A branch move, recorded in advance so that the next command can update the worktree after a crash.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Restack {
    #[serde(rename = "from")]
    pub old_head: Oid,
    #[serde(rename = "to")]
    pub new_head: Oid,
    /// The strand's base after the move.
    pub base: Option<Oid>,
    #[serde(rename = "after")]
    pub dependencies: Vec<Dependency>,
}

/// The file that lists conflicts whose own files cannot contain markers, until an agent deletes it.
pub const UNRESOLVED_CONFLICTS_FILE: &str = "UNRESOLVED-CONFLICTS";

/// Formats one entry of [`UNRESOLVED_CONFLICTS_FILE`]. A side is `None` if `path` does not exist in it.
pub fn format_conflict_entry(path: &RepoPath, sides: [Option<Oid>; 2]) -> String {
    let [ours, theirs] =
        sides.map(|side| side.map_or("no such file".into(), |id| format!("git show {id}")));
    format!("{path}\n<<<<<<< the other work\n{ours}\n=======\n{theirs}\n>>>>>>> yours\n\n")
}

/// Returns the number of lines in `content` that are conflict markers.
pub fn count_marker_lines(path: &RepoPath, content: &[u8]) -> usize {
    let has_heading_underlines =
        [".rst", ".adoc"].iter().any(|extension| path.as_bstr().ends_with(extension.as_bytes()));
    let is_marker = |line: &&[u8]| {
        let marker_length = line.iter().take_while(|byte| Some(*byte) == line.first()).count();
        let label = line[marker_length..].trim_ascii_end();
        match line.first() {
            Some(b'<' | b'>' | b'|') => {
                marker_length >= 7 && (label.is_empty() || label.starts_with(b" "))
            }
            Some(b'=') => marker_length == 7 && label.is_empty() && !has_heading_underlines,
            _ => false,
        }
    };
    content.lines().filter(is_marker).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_conflict_markers_and_ignores_similar_lines() {
        let table = [
            ("a.py", "<<<<<<< ours\r\nx\r\n=======\r\ny\r\n>>>>>>> theirs\r\n", 3),
            ("a.py", "x\n||||||| base\n=======", 2),
            ("a.py", ">>> 1 + 1\n========\n # <<<<<<< ours\n<<<<<<<x", 0),
            ("a.rst", "Changes\n=======\n>>>>>>> theirs\n", 1),
        ];
        for (path, content, expected_count) in table {
            assert_eq!(
                count_marker_lines(&path.into(), content.as_bytes()),
                expected_count,
                "{content}"
            );
        }
    }
}
