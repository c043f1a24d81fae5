//! Reads reflogs. A reflog may be disabled or expired, so a missing one has no entries.

use anyhow::Result;
use bstr::ByteSlice;

use super::Repo;
use crate::git::binary;
use crate::model::oid::Oid;
use crate::sys::fs::file;

/// The maximum number of entries that are read from one reflog.
const MAX_ENTRY_COUNT: usize = 2000;

pub struct ReflogEntry {
    /// The value of the ref after the update. The object may have been pruned.
    pub commit: Oid,
    pub message: String,
}

impl Repo {
    /// Returns the latest entries in the reflog of the shared ref `ref_name`, newest first.
    pub fn read_reflog(&self, ref_name: &str) -> Result<Vec<ReflogEntry>> {
        let (content, commit_column) = if !self.layout.refs_require_git_binary {
            let path = self.common_dir().join("logs").join(ref_name);
            (file::read_regular_file(&path).unwrap_or_default(), 1)
        } else if self.find_ref(ref_name)?.is_some() {
            let command = self.binary.build_command()?.args([
                "log",
                "--walk-reflogs",
                "--no-show-signature",
                "--format=%H%x09%gs",
                &format!("--max-count={MAX_ENTRY_COUNT}"),
                ref_name,
                "--",
            ]);
            let stdout = binary::run_git(command)?;
            (stdout.lines().rev().collect::<Vec<_>>().join("\n").into_bytes(), 0)
        } else {
            return Ok(Vec::new());
        };
        let parse_entry = |line: &[u8]| {
            let line = line.to_str_lossy();
            let (header, message) = line.split_once('\t').unwrap_or((&line, ""));
            let commit = header.split(' ').nth(commit_column)?.parse().ok()?;
            Some(ReflogEntry { commit, message: message.to_owned() })
        };
        Ok(content.lines().rev().take(MAX_ENTRY_COUNT).filter_map(parse_entry).collect())
    }
}
