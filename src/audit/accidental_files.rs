//! Detects files that are almost always committed by accident: large files, core dumps, and
//! symlinks that leave the repository. Each requires a grant.

use anyhow::Result;

use super::Checker;
use crate::model::change::{Change, FileMode, TreeEntry};
use crate::model::contract::symlinks::resolve_path;
use crate::model::contract::violation::Violation;
use crate::model::oid::Oid;

/// The size limit of a new file. The blob of a file that Git LFS tracks is only a pointer.
const MAX_NEW_FILE_BYTES: u64 = 10 << 20;

impl Checker<'_> {
    /// Returns a violation if `change`, which results in `tree`, adds a file that looks accidental.
    pub(super) fn check_accidental_file(
        &self,
        change: &Change,
        tree: Oid,
    ) -> Result<Option<Violation>> {
        let Some(entry) = change.get_new_entry() else { return Ok(None) };
        let path = &entry.path;
        let (rule, message) = match (change, entry.mode) {
            (_, FileMode::Symlink) if self.is_external_symlink(entry, tree)? => {
                ("external symlink", format!("made {path} a symlink that leaves the repository"))
            }
            (Change::Added(_), FileMode::File | FileMode::Executable) => {
                if self.is_large_file(entry)? {
                    let size = self.repo.read_blob_size(entry.id)?.div_ceil(1 << 20);
                    let message = format!(
                        "added {path} ({size} MiB), over the limit of 10 MiB for a new file outside Git LFS"
                    );
                    ("large file", message)
                } else if self.is_core_dump(entry)? {
                    ("core dump", format!("added {path}, which is a core dump"))
                } else {
                    return Ok(None);
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(self.create_grant_violation(path, rule, message)))
    }

    /// Returns a violation for each large file that one commit adds with `changes`. It would stay
    /// in every clone, even if a later commit deletes it.
    pub(super) fn check_large_files_in_commit(&self, changes: &[Change]) -> Result<Vec<Violation>> {
        let mut violations = Vec::new();
        let mut deleted_count = 0;
        for change in changes {
            match change {
                Change::Added(entry)
                    if !self.is_granted(&entry.path)
                        && !self.is_approved(&entry.path)
                        && self.is_large_file(entry)? =>
                {
                    violations.extend(self.check_accidental_file(change, self.input.head)?);
                }
                Change::Deleted(entry) if self.is_large_file(entry)? => deleted_count += 1,
                _ => {}
            }
        }
        // `changes` has no renames, so a moved file appears as a deletion and an addition.
        Ok(if violations.len() > deleted_count { violations } else { Vec::new() })
    }

    fn is_large_file(&self, entry: &TreeEntry) -> Result<bool> {
        Ok(matches!(entry.mode, FileMode::File | FileMode::Executable)
            && self.repo.read_blob_size(entry.id)? > MAX_NEW_FILE_BYTES)
    }

    /// Returns true if `entry` has the name of a core dump, and the file type `ET_CORE` in an ELF
    /// header or `MH_CORE` in a Mach-O header.
    fn is_core_dump(&self, entry: &TreeEntry) -> Result<bool> {
        let name = entry.path.split_file_name().1;
        if !(name.starts_with(b"core") || name.ends_with(b".core")) {
            return Ok(false);
        }
        let content = self.repo.read_blob(entry.id)?;
        Ok(matches!(
            (content.get(..4), content.get(12..16), content.get(16..18)),
            (Some(b"\x7fELF"), _, Some([4, 0] | [0, 4]))
                | (Some(b"\xcf\xfa\xed\xfe"), Some([4, 0, 0, 0]), _)
        ))
    }

    fn is_external_symlink(&self, entry: &TreeEntry, tree: Oid) -> Result<bool> {
        let files = self.repo.open_tree(tree)?;
        let target = resolve_path(&files, &entry.path.as_bstr().to_string())?.path;
        Ok(target
            .is_none_or(|target| target.split('/').any(|name| name.eq_ignore_ascii_case(".git"))))
    }
}
