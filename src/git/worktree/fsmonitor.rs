//! Runs `git status` when the user has configured fsmonitor, which is faster than a stat of each
//! file. git trusts the index and runs programs inside the worktree, so it is used only when
//! neither can produce an incorrect result.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use gix::index::State;
use gix::index::entry::{Flags, Mode};

use super::checkout::Checkout;
use crate::model::path::RepoPath;

impl Checkout {
    /// Returns the dirty paths, or `None` if fsmonitor is unusable and the worktree must be
    /// scanned.
    pub(super) fn list_dirty_paths_with_fsmonitor(
        &self,
        index: &State,
    ) -> Result<Option<Vec<RepoPath>>> {
        let Some(monitor) = self.find_usable_monitor(index) else { return Ok(None) };
        let command = self.build_git_command()?.args(["-c", &format!("core.fsmonitor={monitor}")]);
        let command =
            command.args(["--no-optional-locks", "status", "--porcelain", "-z", "--no-renames"]);
        let output = command.arg("--untracked-files=normal").output()?;
        if !output.status.success() {
            return Ok(None);
        }
        let mut dirty_paths = BTreeSet::new();
        let mut unindexed_paths = Vec::new();
        let lines = output.stdout.split_str("\0").filter_map(|line| line.split_at_checked(3));
        for (status_code, path) in lines {
            if status_code != b"?? " {
                dirty_paths.insert(RepoPath::new(path));
            }
            // git does not list a directory that replaced a deleted file, so `D` paths are checked
            // too.
            if matches!(status_code[1], b'?' | b'D') {
                unindexed_paths.push(path.strip_suffix(b"/").unwrap_or(path).into());
            }
        }
        let untracked_files = self.classify_untracked(index, unindexed_paths)?.files;
        dirty_paths.extend(untracked_files.into_iter().map(|(path, _)| RepoPath::new(path)));
        Ok(Some(dirty_paths.into_iter().collect()))
    }

    fn find_usable_monitor(&self, index: &State) -> Option<String> {
        index.fs_monitor()?;
        let monitor =
            self.repo.get_config_value("core.fsmonitor").filter(|_| self.repo.drivers_enabled)?;
        let is_trusted = match self.repo.get_config_bool("core.fsmonitor") {
            Some(is_builtin_enabled) => is_builtin_enabled,
            None => self.is_main() || Path::new(&monitor).is_absolute(),
        };
        let filters = self.repo.get_config_section("filter");
        let are_filters_safe =
            self.is_main() || filters.iter().all(|(key, _)| key.starts_with("filter.lfs."));
        let is_regular_entry = |entry: &gix::index::Entry| {
            entry.mode != Mode::COMMIT
                && !entry.flags.intersects(Flags::ASSUME_VALID | Flags::EXTENDED)
        };
        // While a job runs, the index is a symlink to a private copy that the job can modify.
        let has_private_index = self.git_dir.join("index").is_symlink();
        (is_trusted
            && are_filters_safe
            && !has_private_index
            && index.entries().iter().all(is_regular_entry))
        .then_some(monitor)
    }
}
