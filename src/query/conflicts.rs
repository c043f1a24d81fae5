//! Predicts conflicts between strands, and between a strand and its target. Uncommitted changes are
//! included.
//!
//! Merges are expensive and the number of pairs is quadratic, so most pairs are not merged. A pair
//! with disjoint paths needs no merge. If several strands edit one text file, their hunks are
//! compared. Attributes can change how that file is merged, so one real merge per file and
//! comparison result determines whether that result means a conflict.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::rc::Rc;

use anyhow::Result;

use super::Workspace;
use super::contract_check::{CommitRange, resolve_head};
use super::strands::{ActiveStrands, load_active_strands};
use crate::git::{MergeOutcome, Repo};
use crate::model::change::{Change, FileMode};
use crate::model::merge::additions::can_have_additions;
use crate::model::merge::changed_paths::{ChangedPaths, Hunk, PathOverlap, has_conflicting_hunks};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::{Phase, Strand, StrandId};
use crate::sys::parallel;

/// The merge budget, per open strand, for pairs that a comparison of hunks cannot decide.
const MAX_MERGES_PER_STRAND: usize = 8;

/// All pairs of 11 strands.
const MAX_ADDITION_MERGE_COUNT: usize = 55;

/// The objects that identify a strand's changes. They may exist only in memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct StrandWork {
    pub base: Oid,
    pub head: Oid,
    /// A snapshot of the files in the worktree.
    pub worktree_tree: Oid,
    pub target_tip: Oid,
}

struct MergeSide<'a> {
    strand: &'a Strand,
    work: StrandWork,
    changed_paths: ChangedPaths,
    target_conflicts: Vec<RepoPath>,
}

/// The hunks of one file change. `None` for a binary file.
type Hunks = Option<Rc<[Hunk]>>;

struct ConflictPredictor {
    repo: Repo,
    /// The paths that a target has changed, keyed by merge base and target tip.
    target_changes: HashMap<(Oid, Oid), ChangedPaths>,
    hunk_cache: HashMap<(Option<Oid>, Oid), Hunks>,
    /// Whether a real merge conflicted, keyed by the path and by whether the hunks conflict.
    merge_results: HashMap<(RepoPath, bool), bool>,
    remaining_merge_count: usize,
    /// The budget for testing whether a conflict consists of additions. Beyond it, one is reported.
    remaining_addition_merge_count: usize,
    is_incomplete: bool,
}

pub struct ConflictPrediction {
    pub strands: Vec<StrandConflicts>,
    /// True if some pairs were not compared, because the merge limit was reached.
    pub is_incomplete: bool,
}

pub struct StrandConflicts {
    pub strand: Strand,
    /// The newer strands that conflict with `strand`, and the paths. Each pair is listed once.
    pub peers: Vec<(Strand, Vec<RepoPath>)>,
    /// The paths in which `strand` conflicts with its target.
    pub target_paths: Vec<RepoPath>,
}

/// Returns a workspace with one in-memory object store, in which worktree snapshots can be merged.
pub fn create_scratch_workspace(workspace: &Workspace) -> Workspace {
    Workspace { repo: workspace.repo.with_isolated_writes(), ..workspace.clone() }
}

/// Predicts the conflicts that involve a strand in `selected_work`, which the caller has loaded.
pub fn compute_conflict_prediction(
    workspace: &Workspace,
    selected_work: &HashMap<StrandId, Option<StrandWork>>,
) -> Result<ConflictPrediction> {
    let active_strands = load_active_strands(workspace)?;
    let open_strands = active_strands.strands.iter().filter(|strand| strand.phase == Phase::Open);
    let (selected_strands, other_strands): (Vec<_>, Vec<_>) =
        open_strands.partition(|strand| selected_work.contains_key(&strand.id));
    let mut work_by_strand: HashMap<_, _> =
        selected_strands.iter().map(|strand| (strand.id, selected_work[&strand.id])).collect();
    work_by_strand.extend(parallel::map(&other_strands, workspace, |workspace, strand| {
        (strand.id, load_work(workspace, strand).ok())
    }));

    let mut predictor = ConflictPredictor::new(&workspace.repo, work_by_strand.len());
    let mut sides = HashMap::new();
    for strand in &active_strands.strands {
        if let Some(&Some(work)) = work_by_strand.get(&strand.id) {
            sides.insert(strand.id, predictor.load_side(&active_strands, strand, work)?);
        }
    }
    let mut strands = Vec::new();
    for ours in active_strands.strands.iter().filter_map(|strand| sides.get(&strand.id)) {
        let mut conflicting_peers = Vec::new();
        for theirs in active_strands.iter_peers(ours.strand).filter_map(|peer| sides.get(&peer.id))
        {
            let is_selected =
                [ours, theirs].iter().any(|side| selected_work.contains_key(&side.strand.id));
            if is_selected && ours.strand.id < theirs.strand.id {
                let paths = predictor.find_conflicts(ours, theirs)?;
                let paths = predictor.exclude_additions(paths, ours, theirs)?;
                if !paths.is_empty() {
                    conflicting_peers.push((theirs.strand.clone(), paths));
                }
            }
        }
        if !conflicting_peers.is_empty() || !ours.target_conflicts.is_empty() {
            strands.push(StrandConflicts {
                strand: ours.strand.clone(),
                peers: conflicting_peers,
                target_paths: ours.target_conflicts.clone(),
            });
        }
    }
    Ok(ConflictPrediction { strands, is_incomplete: predictor.is_incomplete })
}

pub fn load_work(workspace: &Workspace, strand: &Strand) -> Result<StrandWork> {
    let target_tip = workspace.load_target(&strand.target)?.tip;
    let head = resolve_head(workspace, strand)?;
    let base = CommitRange::from_strand(&workspace.repo, strand, target_tip, head)?.base;
    let worktree_tree = match workspace.repo.find_checkout(&strand.path)? {
        Some(checkout) => checkout.write_snapshot(&workspace.repo)?,
        None => head,
    };
    Ok(StrandWork { base, head, worktree_tree, target_tip })
}

fn compute_changed_paths(
    repo: &Repo,
    old_revision: Oid,
    new_revision: Oid,
) -> Result<ChangedPaths> {
    let tree = repo.open_tree(new_revision)?;
    Ok(ChangedPaths::new(
        repo.diff_trees_without_renames(old_revision, new_revision)?,
        |directory| tree.has_directory(directory),
    ))
}

impl ConflictPredictor {
    fn new(repo: &Repo, strand_count: usize) -> Self {
        Self {
            repo: repo.clone(),
            target_changes: HashMap::new(),
            hunk_cache: HashMap::new(),
            merge_results: HashMap::new(),
            remaining_merge_count: MAX_MERGES_PER_STRAND * strand_count,
            remaining_addition_merge_count: MAX_ADDITION_MERGE_COUNT,
            is_incomplete: false,
        }
    }

    /// Computes the paths that `work` changes, and its conflicts with the target.
    fn load_side<'a>(
        &mut self,
        active_strands: &ActiveStrands,
        strand: &'a Strand,
        work: StrandWork,
    ) -> Result<MergeSide<'a>> {
        let repo = &self.repo;
        let worktree_tree = repo.abbreviate_large_files(work.base, work.worktree_tree)?;
        let work = StrandWork { worktree_tree, ..work };
        let StrandWork { base, head, target_tip, .. } = work;
        let mut side = MergeSide {
            strand,
            work,
            changed_paths: compute_changed_paths(repo, base, worktree_tree)?,
            target_conflicts: vec![],
        };
        // A strand lands together with its dependencies, so their changes are merged too.
        let is_stacked = strand
            .dependencies
            .iter()
            .any(|dependency| active_strands.get(dependency.strand).is_some());
        let merge_base = if is_stacked {
            CommitRange::from_strand(repo, strand, target_tip, head)?
                .find_stack_base(repo, strand, target_tip)?
        } else {
            base
        };
        let target_changes = match self.target_changes.entry((merge_base, target_tip)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                entry.insert(compute_changed_paths(repo, merge_base, target_tip)?)
            }
        };
        if !side.changed_paths.find_overlap(target_changes).is_empty() {
            let outcome = repo.merge_trees(merge_base, target_tip, worktree_tree)?;
            match repo.keep_both_additions(outcome, [merge_base, target_tip, worktree_tree])?.0 {
                MergeOutcome::Conflict { paths, .. } => side.target_conflicts = paths,
                // Use the changes relative to the target tip, which is the base of newer strands.
                MergeOutcome::Clean(tree) if !is_stacked => {
                    side.changed_paths = compute_changed_paths(repo, target_tip, tree)?
                }
                MergeOutcome::Clean(_) => {}
            }
        }
        Ok(side)
    }

    /// Returns the paths in which `ours` and `theirs` would conflict, except for those in which
    /// either one conflicts with the target.
    fn find_conflicts(&mut self, ours: &MergeSide, theirs: &MergeSide) -> Result<Vec<RepoPath>> {
        let PathOverlap { files, has_directory_conflict } =
            ours.changed_paths.find_overlap(&theirs.changed_paths);
        let has_no_target_conflict = |path: &RepoPath| {
            [ours, theirs].iter().all(|side| side.target_conflicts.binary_search(path).is_err())
        };
        let mut comparisons = Vec::new();
        let mut needs_merge = has_directory_conflict;
        for (our_change, their_change) in files {
            if !has_no_target_conflict(our_change.get_path()) {
                continue;
            }
            match self.compare_edits(our_change, their_change)? {
                Some(has_hunk_conflict) => {
                    comparisons.push((our_change.get_path().clone(), has_hunk_conflict))
                }
                None => {
                    needs_merge |=
                        our_change.get_new_entry().is_none() || our_change != their_change
                }
            }
        }
        let has_cache_miss = comparisons.iter().any(|key| !self.merge_results.contains_key(key));
        self.is_incomplete |= needs_merge && self.remaining_merge_count == 0;
        if !has_cache_miss && (!needs_merge || self.remaining_merge_count == 0) {
            comparisons.retain(|key| self.merge_results[key]);
            return Ok(comparisons.into_iter().map(|(path, _)| path).collect());
        }
        // A merge that fills the cache does not count against the limit.
        if !has_cache_miss {
            self.remaining_merge_count -= 1;
        }
        let Some(base) = self.repo.find_merge_base(ours.work.head, theirs.work.head)? else {
            return Ok(Vec::new());
        };
        let mut paths = match self.repo.merge_trees(
            base,
            ours.work.worktree_tree,
            theirs.work.worktree_tree,
        )? {
            MergeOutcome::Clean(_) => Vec::new(),
            MergeOutcome::Conflict { paths, .. } => paths,
        };
        for (path, has_hunk_conflict) in comparisons {
            let has_conflict = paths.binary_search(&path).is_ok();
            self.merge_results.entry((path, has_hunk_conflict)).or_insert(has_conflict);
        }
        paths.retain(has_no_target_conflict);
        Ok(paths)
    }

    /// Removes from the conflicting `paths` those in which a landing keeps both sides' additions.
    fn exclude_additions(
        &mut self,
        mut paths: Vec<RepoPath>,
        ours: &MergeSide,
        theirs: &MergeSide,
    ) -> Result<Vec<RepoPath>> {
        if !paths.iter().any(|path| can_have_additions(path.as_path()))
            || self.remaining_addition_merge_count == 0
        {
            return Ok(paths);
        }
        self.remaining_addition_merge_count -= 1;
        if let Some(base) = self.repo.find_merge_base(ours.work.head, theirs.work.head)? {
            let (ours, theirs) = (ours.work.worktree_tree, theirs.work.worktree_tree);
            let outcome = self.repo.merge_trees(base, ours, theirs)?;
            let (_, combined_paths) =
                self.repo.keep_both_additions(outcome, [base, ours, theirs])?;
            paths.retain(|path| !combined_paths.contains(path));
        }
        Ok(paths)
    }

    /// Returns whether the hunks of `ours` and `theirs` conflict. Returns `None` unless they are
    /// different edits to the same version of a regular file, with the same mode.
    fn compare_edits(&mut self, ours: &Change, theirs: &Change) -> Result<Option<bool>> {
        let old_entry = ours.get_old_entry();
        let Some(our_entry) = ours.get_new_entry() else { return Ok(None) };
        let Some(their_entry) = theirs.get_new_entry() else { return Ok(None) };
        let is_regular_file = matches!(our_entry.mode, FileMode::File | FileMode::Executable);
        let has_same_mode =
            old_entry.into_iter().chain([their_entry]).all(|entry| entry.mode == our_entry.mode);
        if !is_regular_file
            || !has_same_mode
            || old_entry != theirs.get_old_entry()
            || our_entry == their_entry
        {
            return Ok(None);
        }
        let old_blob = old_entry.map(|entry| entry.id);
        let our_hunks = self.load_hunks(old_blob, our_entry.id)?;
        let their_hunks = self.load_hunks(old_blob, their_entry.id)?;
        // Different edits to a binary file always conflict.
        Ok(Some(
            our_hunks
                .zip(their_hunks)
                .is_none_or(|(ours, theirs)| has_conflicting_hunks(&ours, &theirs)),
        ))
    }

    fn load_hunks(&mut self, old_blob: Option<Oid>, new_blob: Oid) -> Result<Hunks> {
        Ok(match self.hunk_cache.entry((old_blob, new_blob)) {
            Entry::Occupied(entry) => entry.get().clone(),
            Entry::Vacant(entry) => {
                entry.insert(self.repo.compute_hunks(old_blob, new_blob)?.map(Rc::from)).clone()
            }
        })
    }
}
