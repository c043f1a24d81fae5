//! Saves and restores the exact bytes of the files that a checkout does not reproduce.
//!
//! A snapshot stores each file as `git add` does: after line-ending conversion, `ident`, re-encoding
//! and clean filters. Those conversions can lose data, so a backup also needs the original bytes.
//! What a filter removes may be a secret, so those bytes stay out of the object database, which
//! `git push --mirror` publishes. They are in a file, and their tree entry is a gitlink of their hash.

use std::collections::HashSet;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result};
use gix::filter::plumbing::driver::apply::Delay;
use gix::filter::plumbing::pipeline::convert::to_worktree;
use gix::index::State;
use gix::worktree::stack::state::attributes::Source;

use super::checkout::Checkout;
use super::reset::remove_path;
use super::scan::WorktreeScan;
use super::status::list_parent_paths;
use super::untracked::UntrackedPaths;
use crate::git::repo::Repo;
use crate::git::repo::commit::NewCommit;
use crate::git::repo::file_blobs::open_worktree_file;
use crate::model::change::{FileMode, TreeEntry};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::archive::VerbatimFiles;

/// The file in a worktree's git directory whose mtime is the end of the initial checkout.
const POPULATED_MARKER_FILE: &str = "team-populated";

/// Identifies the commit in a backup whose tree is [`VerbatimFiles::tree`].
const VERBATIM_COMMIT_MESSAGE: &str = "Keep the exact bytes of a backup";

const CONVERSION_ATTRIBUTES: [&str; 6] =
    ["filter", "text", "crlf", "eol", "ident", "working-tree-encoding"];

impl Checkout {
    /// Records that a checkout wrote every current file, so that no backup has to read them.
    pub fn mark_populated(&self) -> Result<()> {
        let marker_path = self.git_dir.join(POPULATED_MARKER_FILE);
        fs::write(&marker_path, "")
            .with_context(|| format!("cannot write {}", marker_path.display()))
    }

    /// Returns the files that may have been written since [`Self::mark_populated`].
    pub fn list_written_paths(&self) -> Result<Vec<RepoPath>> {
        let (index, scan, untracked_paths) = self.scan_with_untracked(self.read_index()?)?;
        Ok(self.select_written_paths(&index, &scan, &untracked_paths))
    }

    pub(super) fn select_written_paths(
        &self,
        index: &State,
        scan: &WorktreeScan,
        untracked_paths: &UntrackedPaths,
    ) -> Vec<RepoPath> {
        let marker_time = fs::metadata(self.git_dir.join(POPULATED_MARKER_FILE))
            .map_or((0, 0), |metadata| (metadata.mtime(), metadata.mtime_nsec()));
        let refreshed_entries = index.entries().iter().filter(|entry| {
            (entry.stat.ctime.secs.into(), entry.stat.ctime.nsecs.into()) >= marker_time
        });
        let modified_entries =
            scan.candidates.iter().map(|candidate| index.entry(candidate.entry_index));
        let tracked_paths =
            refreshed_entries.chain(modified_entries).map(|entry| RepoPath::new(entry.path(index)));
        let other_paths = untracked_paths.files.iter().map(|(path, _)| RepoPath::new(path.clone()));
        let mut paths: Vec<_> = tracked_paths.chain(other_paths).collect();
        paths.sort();
        paths.dedup();
        paths
    }

    /// Writes to `output_repo` each file in `paths` whose bytes differ from a checkout of
    /// `snapshot`, the tree of the current files. Returns `None` if there is no such file.
    pub fn save_verbatim_files(
        &self,
        snapshot: Oid,
        paths: &[RepoPath],
        output_repo: &Repo,
    ) -> Result<Option<VerbatimFiles>> {
        if paths.is_empty() {
            return Ok(None);
        }
        let index = self.read_index()?;
        let attributes =
            self.repo.gix_repo.attributes_only(&index, Source::WorktreeThenIdMapping)?;
        let mut stack = self.build_rule_stack(&index, attributes);
        let mut matches = stack.selected_attribute_matches(CONVERSION_ATTRIBUTES);
        let mut pipeline = self.repo.build_filter_pipeline(&self.path)?;
        let has_autocrlf = self.repo.get_config_value("core.autocrlf").is_some()
            && self.repo.get_config_bool("core.autocrlf") != Some(false);
        let mut edits = Vec::new();
        for entry in output_repo.open_tree(snapshot)?.find_entries(paths)?.into_iter().flatten() {
            if matches!(entry.mode, FileMode::Symlink | FileMode::Submodule) {
                continue;
            }
            let path = entry.path.as_bstr();
            let attributes = stack.at_entry(path, None, &self.repo.objects)?;
            attributes.matching_attributes(&mut matches);
            let mut is_converted = has_autocrlf;
            let mut filter_name = None;
            for assignment in matches.iter_selected().map(|attribute| attribute.assignment) {
                is_converted |= assignment.state.is_set() || assignment.state.as_bstr().is_some();
                if assignment.name.as_str() == "filter" {
                    filter_name = assignment.state.as_bstr().map(ToOwned::to_owned);
                }
            }
            // Git LFS is lossless, and its files may not fit in memory.
            let is_lfs_file = filter_name.as_ref().is_some_and(|name| name == "lfs");
            if !is_converted || is_lfs_file || !self.is_regular_file(&entry.path) {
                continue;
            }
            let mut content = Vec::new();
            open_worktree_file(&self.to_absolute_path(path))
                .and_then(|mut file| file.read_to_end(&mut content))
                .with_context(|| format!("cannot read {}", entry.path))?;
            let blob = output_repo.read_blob(entry.id)?;
            let mut checked_out_content = Vec::new();
            let conversion = pipeline.convert_to_worktree(
                &blob,
                path,
                &mut |_, attribute_matches| _ = attributes.matching_attributes(attribute_matches),
                to_worktree::Options { can_delay: Delay::Forbid, ..Default::default() },
            );
            let is_checked_out = conversion
                .is_ok_and(|mut output| output.read_to_end(&mut checked_out_content).is_ok());
            let saved_entry = match filter_name {
                _ if is_checked_out && checked_out_content == content => continue,
                // A filter fails if the user has withdrawn its key, as `git-crypt lock` does.
                Some(_) if !is_checked_out => continue,
                Some(_) => {
                    (FileMode::Submodule, self.repo.write_unfiltered_file(&entry.path, &content)?)
                }
                None => (entry.mode, output_repo.write_blob(&content)?),
            };
            edits.push((entry.path.clone(), Some(saved_entry)));
        }
        if edits.is_empty() {
            return Ok(None);
        }
        let tree = output_repo.edit_tree(output_repo.get_empty_tree_id(), edits)?;
        Ok(Some(VerbatimFiles { snapshot, tree }))
    }

    /// Replaces the files that were just checked out from `tree` with their bytes in `files`, if
    /// `is_selected` accepts their path. The caller must then call [`Self::reset_index`].
    /// Returns the paths whose unfiltered file no longer exists.
    pub fn restore_verbatim_files(
        &self,
        files: Option<VerbatimFiles>,
        tree: Oid,
        is_selected: impl Fn(&RepoPath) -> bool,
    ) -> Result<Vec<RepoPath>> {
        let mut missing_paths = Vec::new();
        for TreeEntry { path, id, mode } in self.repo.list_verbatim_entries(files, tree)? {
            if !is_selected(&path) || !self.is_regular_file(&path) {
                continue;
            }
            let content = match mode {
                FileMode::Submodule => self.repo.read_unfiltered_file(id, &path)?,
                _ => Some(self.repo.read_blob(id)?),
            };
            let Some(content) = content else {
                missing_paths.push(path);
                continue;
            };
            let absolute_path = self.to_absolute_path(path.as_bstr());
            let permissions = absolute_path.symlink_metadata()?.permissions();
            // A new file is created, so that no write follows a link.
            remove_path(&absolute_path)?;
            fs::File::create_new(&absolute_path)
                .and_then(|mut file| {
                    file.write_all(&content).and(file.set_permissions(permissions))
                })
                .with_context(|| format!("cannot write {}", absolute_path.display()))?;
        }
        Ok(missing_paths)
    }

    /// Returns true if `path` is a regular file, and none of its ancestors is a symlink.
    fn is_regular_file(&self, path: &RepoPath) -> bool {
        let read_metadata = |path: &[u8]| self.to_absolute_path(path).symlink_metadata();
        list_parent_paths(path.as_bstr())
            .all(|directory| read_metadata(directory).is_ok_and(|metadata| metadata.is_dir()))
            && read_metadata(path.as_bstr()).is_ok_and(|metadata| metadata.is_file())
    }
}

impl Repo {
    /// Returns the hashes of the unfiltered files in the backups that are reachable from `ref_name`.
    pub fn list_unfiltered_ids(&self, ref_name: &str) -> Result<HashSet<Oid>> {
        let mut ids = HashSet::new();
        let Some(tip) = self.find_ref(ref_name)? else { return Ok(ids) };
        // The first parent of a backup is the strand's branch, whose history has no backup.
        let parents = self.read_commit(tip)?.parents;
        let branch_tip = parents.first().filter(|_| parents.len() > 1).copied();
        for commit in self.list_commits(tip, branch_tip.as_slice())? {
            if self.read_commit(commit)?.message.starts_with(VERBATIM_COMMIT_MESSAGE) {
                let entries = self.open_tree(commit)?.list_entries()?.into_iter();
                let gitlinks = entries.filter(|entry| entry.mode == FileMode::Submodule);
                ids.extend(gitlinks.map(|entry| entry.id));
            }
        }
        Ok(ids)
    }

    /// Returns the entries of `files` whose converted content is the same in `tree`.
    fn list_verbatim_entries(
        &self,
        files: Option<VerbatimFiles>,
        tree: Oid,
    ) -> Result<Vec<TreeEntry>> {
        let Some(files) = files else { return Ok(Vec::new()) };
        let (snapshot, tree) = (self.open_tree(files.snapshot)?, self.open_tree(tree)?);
        let mut entries = Vec::new();
        for entry in self.open_tree(files.tree)?.list_entries()? {
            if snapshot.find_entry(&entry.path)? == tree.find_entry(&entry.path)? {
                entries.push(entry);
            }
        }
        Ok(entries)
    }

    /// Writes `commit`, a backup, with the bytes in `files` in place of their converted content.
    /// An additional last parent keeps the original tree and both trees of `files` reachable.
    pub fn write_backup_commit(
        &self,
        mut commit: NewCommit,
        files: Option<VerbatimFiles>,
    ) -> Result<Oid> {
        if let Some(VerbatimFiles { snapshot, tree }) = files {
            let mut parents = Vec::new();
            for (tree, subject) in [
                (commit.tree, "Keep the converted files of a backup"),
                (snapshot, "Keep the snapshot of a backup"),
                (tree, VERBATIM_COMMIT_MESSAGE),
            ] {
                let message = format!("{subject}\n");
                let parent = NewCommit { tree, parents, message, author: None, is_public: false };
                parents = vec![self.write_commit(&parent)?];
            }
            commit.parents.extend(parents);
            let entries = self.list_verbatim_entries(files, commit.tree)?.into_iter();
            let entries = entries.filter(|entry| entry.mode != FileMode::Submodule);
            let edits = entries.map(|entry| (entry.path, Some((entry.mode, entry.id))));
            commit.tree = self.edit_tree(commit.tree, edits)?;
        }
        self.write_commit(&commit)
    }
}
