//! Tree diffs. A result depends only on the two trees, not on the index, attributes or config.

use std::ops::ControlFlow;

use anyhow::Result;
use gix::diff::blob::{self, pipeline};
use gix::diff::tree::recorder::Location;
use gix::diff::tree_with_rewrites::{ChangeRef, Options};
use gix::objs::FindExt;
use gix::worktree::{Stack, stack};

use super::Repo;
use super::objects::to_gix_id;
use super::tree::to_file_entry;
use crate::model::change::{Change, FileMode, TreeEntry};
use crate::model::oid::Oid;

/// git's default rename detection options, with its rename limit for merges.
pub(super) const RENAME_OPTIONS: gix::diff::Rewrites =
    gix::diff::Rewrites { copies: None, percentage: Some(0.5), limit: 7000, track_empty: false };

impl Repo {
    /// Returns the changes between two trees or commits, sorted by path, with rename detection.
    pub fn diff_trees(&self, old_tree: Oid, new_tree: Oid) -> Result<Vec<Change>> {
        let raw_changes = self.diff_trees_without_renames(old_tree, new_tree)?;
        let has_additions = raw_changes.iter().any(|change| matches!(change, Change::Added(_)));
        let has_deletions = raw_changes.iter().any(|change| matches!(change, Change::Deleted(_)));
        // Callers usually read the changed blobs next.
        self.prefetch_blobs(
            raw_changes
                .iter()
                .flat_map(|change| [change.get_old_entry(), change.get_new_entry()])
                .flatten(),
        )?;
        if !(has_additions && has_deletions) {
            return Ok(raw_changes);
        }
        // Rename detection keeps each added blob in memory, so those in worktree files are omitted.
        // An unmodified file that was moved is not among them, because its blob is stored.
        let file_entries = self.list_added_file_blobs(&raw_changes);
        let removals = file_entries.iter().map(|entry| (entry.path.clone(), None));
        let mut changes = self.compute_diff(
            old_tree,
            self.edit_tree(new_tree, removals)?,
            Some(gix::diff::Rewrites { track_empty: true, ..RENAME_OPTIONS }),
        )?;
        changes.extend(file_entries.into_iter().map(Change::Added));
        changes.sort_by(|left, right| left.get_path().cmp(right.get_path()));
        Ok(changes)
    }

    /// Fetches the blobs of `entries` that are missing from a partial clone, in a single request.
    pub fn prefetch_blobs<'a>(&self, entries: impl Iterator<Item = &'a TreeEntry>) -> Result<()> {
        let blobs = entries.filter(|entry| entry.mode != FileMode::Submodule);
        self.objects.fetch_missing(blobs.map(|entry| to_gix_id(entry.id))).map(drop)
    }

    /// Returns the changes with each rename as a deletion and an addition. Reads no blobs.
    pub fn diff_trees_without_renames(&self, old_tree: Oid, new_tree: Oid) -> Result<Vec<Change>> {
        self.compute_diff(old_tree, new_tree, None)
    }

    fn compute_diff(
        &self,
        old_tree: Oid,
        new_tree: Oid,
        rewrites: Option<gix::diff::Rewrites>,
    ) -> Result<Vec<Change>> {
        let old_tree = to_gix_id(self.peel_to_tree(old_tree)?);
        let new_tree = to_gix_id(self.peel_to_tree(new_tree)?);
        let mut changes = Vec::new();
        if old_tree == new_tree {
            return Ok(changes);
        }
        gix::diff::tree_with_rewrites(
            self.objects.find_tree_iter(&old_tree, &mut Vec::new())?,
            self.objects.find_tree_iter(&new_tree, &mut Vec::new())?,
            || Ok(self.build_similarity_cache()),
            &mut Default::default(),
            &self.objects,
            |gix_change| {
                changes.extend(convert_change(gix_change));
                Ok(ControlFlow::Continue(()))
            },
            Options { location: Some(Location::Path), rewrites },
        )?;
        changes.sort_by(|left, right| left.get_path().cmp(right.get_path()));
        Ok(changes)
    }

    /// Creates the cache of blobs that gix compares during rename detection.
    pub(super) fn build_similarity_cache(&self) -> blob::Platform {
        let empty_filters = gix::filter::plumbing::Pipeline::new(
            Default::default(),
            self.objects.hash_kind,
            Default::default(),
        );
        let blob_pipeline =
            blob::Pipeline::new(Default::default(), empty_filters, Vec::new(), Default::default());
        let state = stack::State::AttributesStack(Default::default());
        let empty_attributes =
            Stack::new(self.common_dir(), state, Default::default(), Vec::new(), Vec::new());
        blob::Platform::new(
            Default::default(),
            blob_pipeline,
            pipeline::Mode::ToGit,
            empty_attributes,
        )
    }
}

/// Converts `gix_change`. Returns `None` if it affects only a directory entry.
fn convert_change(gix_change: ChangeRef<'_>) -> Option<Change> {
    let (old_entry, new_entry) = match gix_change {
        ChangeRef::Addition { location, entry_mode, id, .. } => {
            (None, to_file_entry(location, entry_mode, id))
        }
        ChangeRef::Deletion { location, entry_mode, id, .. } => {
            (to_file_entry(location, entry_mode, id), None)
        }
        ChangeRef::Modification { location, previous_entry_mode, previous_id, entry_mode, id } => (
            to_file_entry(location, previous_entry_mode, previous_id),
            to_file_entry(location, entry_mode, id),
        ),
        ChangeRef::Rewrite {
            source_location,
            source_entry_mode,
            source_id,
            location,
            entry_mode,
            id,
            ..
        } => (
            to_file_entry(source_location, source_entry_mode, source_id),
            to_file_entry(location, entry_mode, id),
        ),
    };
    match (old_entry, new_entry) {
        (old_entry, new_entry) if old_entry == new_entry => None,
        (Some(old_entry), Some(new_entry)) if old_entry.path == new_entry.path => {
            Some(Change::Modified { old: old_entry, new: new_entry })
        }
        (Some(old_entry), Some(new_entry)) => {
            Some(Change::Renamed { old: old_entry, new: new_entry })
        }
        (old_entry, new_entry) => old_entry.map(Change::Deleted).or(new_entry.map(Change::Added)),
    }
}
