//! In-memory three-way merges that report the same conflicts as git. Attributes are read from the
//! `ours` tree, never from a worktree, so neither the merged branch nor the current directory can
//! affect how files are merged.

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice};
use gix::index::entry::{Flags, Mode};
use gix::merge::blob::builtin_driver::text::Labels;
use gix::merge::blob::{self, pipeline};
use gix::merge::plumbing::submodule::Query;
use gix::merge::plumbing::{commit, tree};
use gix::objs::{FindExt, Kind, Write};
use gix::worktree::stack::state::attributes::Source;

use super::Repo;
use super::diff::RENAME_OPTIONS;
use super::objects::{from_gix_id, to_gix_error, to_gix_id};
use super::tree::join_path;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MergeOutcome {
    /// The merged tree.
    Clean(Oid),
    Conflict {
        paths: Vec<RepoPath>,
        /// The merged tree, with conflict markers in its files.
        tree: Oid,
    },
}

impl Repo {
    /// Merges two commits from their merge base, or from a virtual base if they have several.
    pub fn merge_commits(&self, ours: Oid, theirs: Oid) -> Result<MergeOutcome> {
        let base = match self.find_merge_bases(ours, theirs)?.as_slice() {
            [] => return Err(self.build_no_merge_base_error(ours, theirs).into()),
            [base] => *base,
            [other_bases @ .., second_base, first_base] => self.with_graph(|graph| {
                let virtual_base = commit::virtual_merge_base(
                    to_gix_id(*first_base),
                    to_gix_id(*second_base),
                    other_bases.iter().copied().map(to_gix_id).collect(),
                    graph,
                    &mut self.build_similarity_cache(),
                    &mut self.build_blob_merger(*first_base, *second_base)?,
                    &self.objects,
                    &mut |id| from_gix_id(id).to_short_hex(),
                    tree::Context { submodule: None },
                    self.build_merge_options()?,
                )?;
                Ok(from_gix_id(virtual_base.tree_id))
            })?,
        };
        self.merge_trees(base, ours, theirs)
    }

    fn build_no_merge_base_error(&self, ours: Oid, theirs: Oid) -> CommandError {
        let ours = ours.to_short_hex();
        let theirs = theirs.to_short_hex();
        let hint = if self.is_shallow() {
            "git fetch --unshallow".to_owned()
        } else {
            format!("git log --graph --oneline {ours} {theirs}")
        };
        CommandError::fatal(ErrorCode::NoMergeBase, format!("{ours} and {theirs} share no history"))
            .with_hint(hint)
    }

    /// Applies the changes from `base` to `theirs` onto `ours`. Each is a tree or a commit.
    pub fn merge_trees(&self, base: Oid, ours: Oid, theirs: Oid) -> Result<MergeOutcome> {
        let base = self.peel_to_tree(base)?;
        let ours = self.peel_to_tree(ours)?;
        let theirs = self.peel_to_tree(theirs)?;
        if base == ours {
            return Ok(MergeOutcome::Clean(theirs));
        }
        let (gix_outcome, needs_content_merge) =
            self.without_drivers().merge_in_process(base, ours, theirs)?;
        // Conflict prediction must not run configured programs, and does not need an exact tree.
        if !(needs_content_merge && self.drivers_enabled) {
            return Ok(gix_outcome);
        }
        let git_outcome = self.merge_with_git_binary(base, ours, theirs)?;
        if let Some(clean_outcome @ MergeOutcome::Clean(_)) = git_outcome {
            return Ok(clean_outcome);
        }
        // If both report a conflict, gix's result is used: its paths and marker labels are clearer.
        Ok(match (self.merge_in_process(base, ours, theirs)?.0, git_outcome) {
            (MergeOutcome::Clean(_), Some(conflict)) => conflict,
            (gix_outcome, _) => gix_outcome,
        })
    }

    /// Merges with gix. Also returns whether both sides changed a path, requiring a content merge.
    fn merge_in_process(&self, base: Oid, ours: Oid, theirs: Oid) -> Result<(MergeOutcome, bool)> {
        let labels = Labels {
            ancestor: Some("base".into()),
            current: Some("ours".into()),
            other: Some("theirs".into()),
        };
        let mut submodule_callback =
            |path: &BStr, query: Query<'_>| self.query_submodule(path, query);
        let mut outcome = gix::merge::plumbing::tree(
            &to_gix_id(base),
            &to_gix_id(ours),
            &to_gix_id(theirs),
            labels,
            &self.objects,
            |content| self.objects.write_buf(Kind::Blob, content),
            &mut Default::default(),
            &mut self.build_similarity_cache(),
            &mut self.build_blob_merger(ours, theirs)?,
            tree::Context { submodule: Some(&mut submodule_callback) },
            self.build_merge_options()?,
        )?;
        let tree = from_gix_id(outcome.tree.write(|tree| self.objects.write(tree))?);
        let conflict_policy = tree::TreatAsUnresolved::git();
        let unresolved_conflicts =
            outcome.conflicts.iter().filter(|conflict| conflict.is_unresolved(conflict_policy));
        let mut paths: Vec<_> = unresolved_conflicts.flat_map(list_conflict_paths).collect();
        paths.sort();
        paths.dedup();
        let merge_outcome = if paths.is_empty() {
            MergeOutcome::Clean(tree)
        } else {
            MergeOutcome::Conflict { paths, tree }
        };
        Ok((merge_outcome, !outcome.conflicts.is_empty()))
    }

    fn build_merge_options(&self) -> Result<tree::Options> {
        let mut options: tree::Options = self.gix_repo.tree_merge_options()?.into();
        options.rewrites = Some(RENAME_OPTIONS);
        options.blob_merge.text.diff_algorithm = gix::diff::blob::Algorithm::Histogram;
        // gix writes a driver's temporary files to `git_dir` and passes their paths unquoted.
        options.blob_merge_command_ctx =
            gix::command::Context { git_dir: Some(std::env::temp_dir()), ..Default::default() };
        Ok(options)
    }

    fn build_blob_merger(&self, ours: Oid, theirs: Oid) -> Result<blob::Platform> {
        let attribute_files =
            self.collect_attribute_files(self.peel_to_tree(ours)?, self.peel_to_tree(theirs)?)?;
        let attributes =
            self.gix_repo.attributes_only(&attribute_files, Source::IdMapping)?.detach();
        let mode = match self.get_config_bool("merge.renormalize") {
            Some(true) => pipeline::Mode::Renormalize,
            _ => pipeline::Mode::ToGit,
        };
        let filters = self.build_filter_pipeline(self.main_dir())?;
        let blob_pipeline = blob::Pipeline::new(Default::default(), filters, Default::default());
        let default_driver = self.get_config_value("merge.default").map(Into::into);
        let options = blob::platform::Options { default_driver };
        Ok(blob::Platform::new(blob_pipeline, mode, attributes, self.list_merge_drivers(), options))
    }

    fn list_merge_drivers(&self) -> Vec<blob::Driver> {
        let config_entries =
            if self.drivers_enabled { self.get_config_section("merge") } else { Vec::new() };
        let to_driver = |(key, _): &(String, String)| {
            let name = key.strip_prefix("merge.")?.strip_suffix(".driver")?;
            // stdout is reserved for results, and `build_merge_options` sets an invalid `GIT_DIR`.
            let command =
                format!("exec >&2; unset GIT_DIR GIT_INDEX_FILE; {}", self.get_config_value(key)?);
            Some(blob::Driver {
                name: name.into(),
                display_name: name.into(),
                command: self.wrap_in_main_dir(command.as_bytes()),
                recursive: self
                    .get_config_value(&format!("merge.{name}.recursive"))
                    .map(Into::into),
            })
        };
        config_entries.iter().filter_map(to_driver).collect()
    }

    /// Returns an index of the `.gitattributes` files of `ours` in the directories where the two
    /// trees differ. Only those directories can contain a file that needs merging.
    fn collect_attribute_files(&self, ours: Oid, theirs: Oid) -> Result<gix::index::State> {
        let mut attribute_index = gix::index::State::new(self.objects.hash_kind);
        let mut ours_buffer = Vec::new();
        let mut theirs_buffer = Vec::new();
        let mut pending_directories =
            vec![(BString::default(), to_gix_id(ours), to_gix_id(theirs))];
        while let Some((directory, ours, theirs)) = pending_directories.pop() {
            let theirs = self.objects.find_tree(&theirs, &mut theirs_buffer)?;
            for entry in self.objects.find_tree(&ours, &mut ours_buffer)?.entries {
                let name = entry.filename;
                let id = entry.oid.to_owned();
                if entry.mode.is_tree() {
                    let theirs_id =
                        theirs.bisect_entry(name, true).map(|subtree| subtree.oid.to_owned());
                    if theirs_id != Some(id) {
                        let theirs_id = theirs_id.unwrap_or(to_gix_id(self.get_empty_tree_id()));
                        pending_directories.push((join_path(&directory, name), id, theirs_id));
                    }
                } else if name == ".gitattributes" && entry.mode.is_blob() {
                    let path = join_path(&directory, name);
                    attribute_index.dangerously_push_entry(
                        Default::default(),
                        id,
                        Flags::empty(),
                        Mode::FILE,
                        path.as_bstr(),
                    );
                }
            }
        }
        attribute_index.sort_entries();
        Ok(attribute_index)
    }

    /// Evaluates `query` in the main worktree's submodule at `path`, so that gix can select the
    /// descendant commit when both sides updated the submodule.
    fn query_submodule(&self, path: &BStr, query: Query<'_>) -> gix::Result<Option<bool>> {
        let directory = self.main_dir().join(RepoPath::new(path).as_path());
        let evaluate_query = |submodule: Repo| match query {
            Query::CommitsAvailable(ids) => {
                Ok(ids.iter().all(|id| submodule.read_commit(from_gix_id(id)).is_ok()))
            }
            Query::IsAncestor { ancestor, descendant } => submodule
                .is_ancestor(from_gix_id(ancestor), from_gix_id(descendant))
                .map_err(to_gix_error),
        };
        Repo::open_nested(&directory).map(evaluate_query).transpose()
    }
}

/// Returns the paths in `conflict`. A directory is included only if neither side is a file.
fn list_conflict_paths(conflict: &tree::Conflict) -> Vec<RepoPath> {
    let sides = [&conflict.ours, &conflict.theirs];
    let has_file = sides.iter().any(|side| !side.entry_mode().is_tree());
    let reported_sides =
        sides.into_iter().filter(|side| !(has_file && side.entry_mode().is_tree()));
    reported_sides.map(|side| RepoPath::new(side.location())).collect()
}
