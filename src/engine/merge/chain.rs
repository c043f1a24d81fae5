//! Builds the chain of merges in memory. Each step is built once, and its actual diff is checked
//! against the contracts: a merge can follow a rename to a path that the strand never changed.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail};

use super::precheck::QueueEntry;
use super::replay::{MergeConflict, ReplayOutcome, Replayer};
use crate::audit::{self, CheckInput};
use crate::engine::Engine;
use crate::git::{Checkout, MergeOutcome, Repo};
use crate::model::contract::rules::PathOwner;
use crate::model::merge::evidence::Strategy;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::blocker::{Blocker, DependencyProblem};
use crate::model::strand::name::StrandName;
use crate::query::Target;
use crate::query::contract_check::has_unowned_changes;
use crate::query::strands::{ActiveStrands, load_active_strands};

/// One queue entry, applied on top of the preceding steps.
#[derive(Debug, Clone)]
pub(super) struct ChainStep {
    pub entry_index: usize,
    pub old_tip: Oid,
    pub new_tip: Oid,
    pub regenerated_paths: Vec<RepoPath>,
    pub combined_paths: Vec<RepoPath>,
}

/// The result of applying one queue entry to a chain.
#[derive(Clone)]
pub(super) enum StepOutcome {
    Applied(ChainStep),
    Blocked(Blocker),
}

#[derive(Default)]
pub(super) struct Chain {
    pub steps: Vec<ChainStep>,
    /// The blocker of each entry that is not in `steps`, keyed by entry index.
    pub excluded_entries: BTreeMap<usize, Blocker>,
}

impl Chain {
    pub fn list_entry_indexes(&self) -> Vec<usize> {
        self.steps.iter().map(|step| step.entry_index).collect()
    }
}

pub(super) struct ChainBuilder<'a> {
    pub engine: &'a Engine,
    pub repo: &'a Repo,
    pub target: &'a Target,
    pub entries: &'a [QueueEntry],
    pub strategy: Strategy,
    /// The target's checkout, which the landing will update.
    pub checkout: Option<Checkout>,
    /// The entries that are excluded from every chain, keyed by entry index.
    pub blocked_entries: BTreeMap<usize, Blocker>,
    /// The outcome of each step built so far, keyed by its old tip and entry index.
    pub step_cache: HashMap<(Oid, usize), StepOutcome>,
    /// The live strands, loaded when a step first changes a path that its contract does not own.
    pub active_strands: OnceCell<ActiveStrands>,
}

impl<'a> ChainBuilder<'a> {
    /// Creates a builder that has the default strategy, and ignores the target's checkout.
    pub fn new(
        engine: &'a Engine,
        repo: &'a Repo,
        target: &'a Target,
        entries: &'a [QueueEntry],
    ) -> Self {
        Self {
            engine,
            repo,
            target,
            entries,
            strategy: Strategy::default(),
            checkout: None,
            blocked_entries: BTreeMap::new(),
            step_cache: HashMap::new(),
            active_strands: OnceCell::new(),
        }
    }

    pub fn get_tip(&self, chain: &Chain) -> Oid {
        chain.steps.last().map_or(self.target.tip, |step| step.new_tip)
    }

    /// Returns the steps of `entry_indexes`, which must be a built chain or a prefix of one.
    pub fn find_cached_chain(&self, entry_indexes: &[usize]) -> Result<Chain> {
        let mut chain = Chain::default();
        for &entry_index in entry_indexes {
            let tip = self.get_tip(&chain);
            let Some(StepOutcome::Applied(step)) = self.step_cache.get(&(tip, entry_index)) else {
                bail!("{} has no chain step on {tip}", self.entries[entry_index].strand.name);
            };
            chain.steps.push(step.clone());
        }
        Ok(chain)
    }

    /// Applies the entries at `entry_indexes` in order, and excludes those that are blocked.
    pub fn build_chain(&mut self, entry_indexes: &[usize]) -> Result<Chain> {
        let mut chain = Chain { steps: Vec::new(), excluded_entries: self.blocked_entries.clone() };
        for &entry_index in entry_indexes {
            self.engine.cancel.ensure_not_cancelled()?;
            if self.blocked_entries.contains_key(&entry_index) {
                continue;
            }
            match self.get_or_build_step(&chain, entry_index)? {
                StepOutcome::Applied(step) => chain.steps.push(step),
                StepOutcome::Blocked(blocker) => {
                    chain.excluded_entries.insert(entry_index, blocker);
                }
            }
        }
        Ok(chain)
    }

    /// Blocks each of `entry_indexes` that would overwrite local changes in the target's checkout.
    /// Returns true if any entry was newly blocked.
    pub fn block_overwriting_entries(&mut self, entry_indexes: &[usize]) -> Result<bool> {
        let initial_count = self.blocked_entries.len();
        loop {
            let chain = self.build_chain(entry_indexes)?;
            let Some((entry_index, blocker)) = self.find_overwriting_entry(&chain)? else {
                return Ok(self.blocked_entries.len() > initial_count);
            };
            self.blocked_entries.insert(entry_index, blocker);
        }
    }

    fn get_or_build_step(&mut self, chain: &Chain, entry_index: usize) -> Result<StepOutcome> {
        let dependency_indexes = &self.entries[entry_index].dependency_indexes;
        let is_missing =
            |index: &&usize| chain.steps.iter().rev().all(|step| step.entry_index != **index);
        if let Some(missing_index) = dependency_indexes.iter().find(is_missing) {
            let strand = self.entries[*missing_index].strand.name.clone();
            let blocker = Blocker::Dependency { strand, problem: DependencyProblem::Rejected };
            return Ok(StepOutcome::Blocked(blocker));
        }
        let cache_key = (self.get_tip(chain), entry_index);
        if !self.step_cache.contains_key(&cache_key) {
            let outcome = self.build_step(chain, entry_index)?;
            self.step_cache.insert(cache_key, outcome);
        }
        Ok(self.step_cache[&cache_key].clone())
    }

    fn build_step(&self, chain: &Chain, entry_index: usize) -> Result<StepOutcome> {
        let Self { engine, repo, target, .. } = *self;
        let entry = &self.entries[entry_index];
        let old_tip = self.get_tip(chain);
        repo.index_tip(target.tip, old_tip)?;
        let mut replayer = Replayer {
            engine,
            repo,
            target,
            entry,
            regenerated_paths: BTreeSet::new(),
            combined_paths: BTreeSet::new(),
        };
        let new_tip = match replayer.apply_strand(old_tip, self.strategy)? {
            ReplayOutcome::Clean(commit) => commit,
            ReplayOutcome::Conflict(conflict) => {
                let blocker = self.build_conflict_blocker(chain, entry, conflict)?;
                return Ok(StepOutcome::Blocked(blocker));
            }
        };
        // The strand's own commits are already checked, and the diff covers a merge commit.
        let checked_tips = [old_tip, entry.range.head];
        let mut history = match &repo.read_commit(new_tip)?.parents[..] {
            _ if new_tip == old_tip => Vec::new(),
            parents if parents == checked_tips => vec![new_tip],
            _ => repo.list_commits(new_tip, &checked_tips)?,
        };
        history.retain(|commit| *commit != new_tip || self.strategy != Strategy::Merge);
        let check_input = CheckInput {
            strand: Some(&entry.strand.name),
            base: old_tip,
            head: new_tip,
            uncommitted: None,
            history: &history,
            contract: &entry.contract,
            policy: target.policy(),
            policy_commit: target.tip,
            owners: &self.load_path_owners(entry, old_tip, new_tip)?,
        };
        let violations =
            audit::check_all_contracts(repo, &check_input, &entry.standing_contracts)?.violations;
        if !violations.is_empty() {
            return Ok(StepOutcome::Blocked(Blocker::from_violations(&violations, true)));
        }
        let combined_paths = replayer.combined_paths.into_iter().collect();
        let regenerated_paths = replayer.regenerated_paths.into_iter().collect();
        Ok(StepOutcome::Applied(ChainStep {
            entry_index,
            old_tip,
            new_tip,
            regenerated_paths,
            combined_paths,
        }))
    }

    /// Returns the claims of other strands, unless `entry` owns each path that its step changes.
    fn load_path_owners(
        &self,
        entry: &QueueEntry,
        old_tip: Oid,
        new_tip: Oid,
    ) -> Result<Vec<PathOwner>> {
        if !has_unowned_changes(self.repo, &entry.contract, old_tip, new_tip)? {
            return Ok(Vec::new());
        }
        let workspace = &self.engine.workspace;
        let active_strands = match self.active_strands.get() {
            Some(active_strands) => active_strands,
            None => {
                let active_strands = load_active_strands(workspace)?;
                self.active_strands.get_or_init(|| active_strands)
            }
        };
        Ok(active_strands.load_path_owners(workspace, &entry.strand))
    }

    fn build_conflict_blocker(
        &self,
        chain: &Chain,
        entry: &QueueEntry,
        conflict: MergeConflict,
    ) -> Result<Blocker> {
        let (paths, lockfile_error) = match conflict {
            MergeConflict::Paths(paths) => (paths, None),
            MergeConflict::Lockfiles(paths, error) => (paths, Some(error)),
            MergeConflict::History => return Ok(Blocker::ReplayConflict),
        };
        let strands = self.find_conflicting_strands(chain, entry)?;
        Ok(Blocker::Conflict { strands, paths, lockfile_error })
    }

    /// Returns the strands in `chain` whose step adds a path that conflicts with `entry`. Conflicts
    /// with the target alone are attributed to no strand.
    fn find_conflicting_strands(
        &self,
        chain: &Chain,
        entry: &QueueEntry,
    ) -> Result<Vec<StrandName>> {
        let repo = self.repo.without_drivers();
        let find_conflicts = |commit| {
            let outcome = repo.merge_trees(entry.range.base, commit, entry.range.head)?;
            anyhow::Ok(match outcome {
                MergeOutcome::Clean(_) => Vec::new(),
                MergeOutcome::Conflict { paths, .. } => paths,
            })
        };
        let mut previous_conflicts = find_conflicts(self.target.tip)?;
        let mut strand_names = Vec::new();
        for step in &chain.steps {
            let conflicts = find_conflicts(step.new_tip)?;
            if conflicts.iter().any(|path| !previous_conflicts.contains(path)) {
                strand_names.push(self.entries[step.entry_index].strand.name.clone());
            }
            previous_conflicts = conflicts;
        }
        Ok(strand_names)
    }

    /// Returns the entry index and blocker of the first step that would overwrite local changes.
    fn find_overwriting_entry(&self, chain: &Chain) -> Result<Option<(usize, Blocker)>> {
        let Some(checkout) = self.checkout.as_ref().filter(|_| !chain.steps.is_empty()) else {
            return Ok(None);
        };
        let blocking_paths = checkout.find_blocking_paths(self.target.tip, self.get_tip(chain))?;
        // A new commit by the user is not a local change: the landing detects that the target moved.
        if blocking_paths.is_empty() || checkout.read_head_commit()? != Some(self.target.tip) {
            return Ok(None);
        }
        for step in &chain.steps {
            let changes = self.repo.diff_trees_without_renames(step.old_tip, step.new_tip)?;
            let changed_paths = changes.iter().map(|change| change.get_path());
            let paths: Vec<_> = changed_paths
                .filter(|path| blocking_paths.binary_search(path).is_ok())
                .cloned()
                .collect();
            if !paths.is_empty() {
                let directory = checkout.path().display().to_string();
                return Ok(Some((step.entry_index, Blocker::WouldOverwrite { paths, directory })));
            }
        }
        Ok(None)
    }
}
