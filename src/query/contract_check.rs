//! Checks a local strand against its contract: resolves the base and passes the diff to `audit`.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result};

use super::conflict_markers::{self, find_unresolved_markers};
use super::contract::load_standing_contracts;
use super::lineage::{find_dropped_tips, find_valid_base, remove_ancestors};
use super::strands::{ActiveStrands, load_active_strands, load_contract};
use super::{Target, Workspace};
use crate::audit::{self, CheckInput, CheckResult};
use crate::git::{Checkout, Divergence, MergeOutcome, NewCommit, Repo};
use crate::model::change::{Change, FileMode};
use crate::model::contract::Contract;
use crate::model::contract::rules::PathOwner;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::lineage::select_our_hunks;
use crate::model::strand::{Phase, Strand};
use crate::text;

/// The part of a strand's changes to check.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckScope {
    /// Exactly this commit.
    Commit(Oid),
    /// The branch tip, plus the uncommitted and untracked files in the worktree.
    Worktree,
}

/// The commits of one strand, excluding those of its target and its dependencies.
#[derive(Debug, Clone)]
pub struct CommitRange {
    /// The commit at which the diff starts. It may exist only in memory.
    pub base: Oid,
    pub head: Oid,
    /// The strand's commits that are not in the target, parents first.
    pub history: Vec<Oid>,
    /// The newest commits that the strand inherited from the target and that the target dropped.
    pub dropped_tips: Vec<Oid>,
}

/// The inputs and the result of one contract check.
pub struct ContractCheck {
    pub target: Target,
    pub contract: Contract,
    pub range: CommitRange,
    /// A snapshot of the worktree, if it differs from the tree of the head commit.
    pub uncommitted_tree: Option<Oid>,
    pub result: CheckResult,
    /// A handle that can read the in-memory objects that this check created.
    pub repo: Repo,
}

/// Returns the branch tip of `strand`. Fails if the strand is only planned or has no branch.
pub fn resolve_head(workspace: &Workspace, strand: &Strand) -> Result<Oid> {
    let Strand { name, branch, .. } = strand;
    if strand.phase == Phase::Planned {
        let message = format!("{name} has not started yet");
        return Err(CommandError::usage(ErrorCode::NotStarted, message)
            .with_hint("git team status")
            .into());
    }
    workspace.repo.find_branch_tip(branch)?.ok_or_else(|| {
        CommandError::fatal(ErrorCode::NoBranch, format!("{name} is missing its branch {branch}"))
            .with_hint(format!("git team doctor --repair, or git team rm {name}"))
            .into()
    })
}

/// Opens the worktree of `strand`. Fails if its branch or its worktree is missing.
pub fn open_worktree(workspace: &Workspace, strand: &Strand) -> Result<Checkout> {
    resolve_head(workspace, strand)?;
    workspace
        .repo
        .find_checkout(&strand.path)?
        .ok_or_else(|| create_missing_worktree_error(strand).into())
}

pub fn check_contract(
    workspace: &Workspace,
    active_strands: &ActiveStrands,
    strand: &Strand,
    scope: CheckScope,
) -> Result<ContractCheck> {
    let load_owners = || Ok(active_strands.load_path_owners(workspace, strand));
    let load_own_contract = || active_strands.load_contract(workspace, strand);
    run_contract_check(workspace, strand, scope, load_own_contract, load_owners)
}

/// Checks like [`check_contract`], but loads the other strands only if their claims matter.
pub fn check_single_strand(
    workspace: &Workspace,
    strand: &Strand,
    scope: CheckScope,
) -> Result<ContractCheck> {
    let load_owners = || Ok(load_active_strands(workspace)?.load_path_owners(workspace, strand));
    let load_own_contract = || load_contract(workspace, &strand.name);
    run_contract_check(workspace, strand, scope, load_own_contract, load_owners)
}

fn run_contract_check(
    workspace: &Workspace,
    strand: &Strand,
    scope: CheckScope,
    load_own_contract: impl FnOnce() -> Result<Contract>,
    load_owners: impl FnOnce() -> Result<Vec<PathOwner>>,
) -> Result<ContractCheck> {
    let head = match scope {
        CheckScope::Commit(commit) => commit,
        CheckScope::Worktree => resolve_head(workspace, strand)?,
    };
    let repo = workspace.repo.with_isolated_writes();
    let target = workspace.load_strand_target(strand)?;
    let contract = load_own_contract()?;
    let range = CommitRange::from_strand(&repo, strand, target.tip, head)?;
    let head_tree = repo.peel_to_tree(head)?;
    let is_out_of_scope = |tree| has_unowned_changes(&repo, &contract, range.base, tree);
    let reads_worktree = scope == CheckScope::Worktree && workspace.reads_worktrees;
    let snapshot = if reads_worktree { snapshot_worktree(&repo, &strand.path)? } else { None };
    let uncommitted_tree = snapshot.filter(|tree| *tree != head_tree);
    let needs_owners =
        is_out_of_scope(head_tree)? || uncommitted_tree.map_or(Ok(false), is_out_of_scope)?;
    let input = CheckInput {
        strand: Some(&strand.name),
        base: range.base,
        head,
        uncommitted: uncommitted_tree,
        history: &range.history,
        contract: &contract,
        policy: target.policy(),
        policy_commit: target.tip,
        owners: &if needs_owners { load_owners()? } else { Vec::new() },
    };
    let standing_contracts = load_standing_contracts(workspace, &target, strand)?;
    let mut result = audit::check_all_contracts(&repo, &input, &standing_contracts)?;
    let unresolved_paths = find_unresolved_markers(workspace, &repo, strand, (range.base, head))?;
    result
        .violations
        .extend(unresolved_paths.into_iter().map(conflict_markers::create_marker_violation));
    Ok(ContractCheck { target, contract, range, uncommitted_tree, result, repo })
}

/// Returns a tree of the files in the worktree at `path`, or `None` if there is no worktree.
fn snapshot_worktree(repo: &Repo, path: &Path) -> Result<Option<Oid>> {
    repo.find_checkout(path)?.map(|checkout| checkout.write_snapshot(repo)).transpose()
}

/// Returns true if `tree` changes a path that `contract` does not own. The contracts of other
/// strands matter only in that case, and loading them dominates the cost of checking a small diff.
pub fn has_unowned_changes(repo: &Repo, contract: &Contract, base: Oid, tree: Oid) -> Result<bool> {
    let Some(allow) = &contract.allow else { return Ok(true) };
    let is_owned = |change: &Change| allow.iter().any(|pattern| pattern.matches(change.get_path()));
    Ok(!repo.diff_trees_without_renames(base, tree)?.iter().all(is_owned))
}

pub fn create_missing_worktree_error(strand: &Strand) -> CommandError {
    let Strand { name, branch, path, .. } = strand;
    let message = format!("{name} is missing its worktree {}", path.display());
    let hint = if strand.is_adopted {
        format!("git worktree add --force {} {branch}", text::quote_path(path))
    } else {
        "git team doctor --repair".to_owned()
    };
    CommandError::fatal(ErrorCode::NoWorktree, message).with_hint(hint)
}

impl CommitRange {
    /// Returns the range of `strand` that ends at `head`. The base contains everything that the
    /// strand inherited: the merge base with `target_tip`, the strand's dependencies, and the commits
    /// that the target dropped. If no single commit contains those, the base is a merge of them.
    pub fn from_strand(repo: &Repo, strand: &Strand, target_tip: Oid, head: Oid) -> Result<Self> {
        let divergence = repo.load_divergence(head, target_tip)?;
        let dropped_tips = find_dropped_tips(repo, strand, target_tip, head)?;
        let names: (&dyn Display, &dyn Display) = (&strand.name, &strand.target);
        let base = find_valid_base(repo, strand, target_tip)?;
        Self::build_range(repo, names, base, (target_tip, head), &divergence, dropped_tips)
    }

    /// Returns the range for any two commits, which has no dropped commits. `dependency_base` is
    /// the commit that contains the dependencies. `names` are used in messages.
    pub fn from_commits(
        repo: &Repo,
        names: (&dyn Display, &dyn Display),
        dependency_base: Option<Oid>,
        target_tip: Oid,
        head: Oid,
    ) -> Result<Self> {
        let divergence = repo.load_divergence(head, target_tip)?;
        Self::build_range(repo, names, dependency_base, (target_tip, head), &divergence, Vec::new())
    }

    /// `divergence` is that of `head` from `target_tip`.
    fn build_range(
        repo: &Repo,
        (name, target_name): (&dyn Display, &dyn Display),
        dependency_base: Option<Oid>,
        (target_tip, head): (Oid, Oid),
        divergence: &Divergence,
        dropped_tips: Vec<Oid>,
    ) -> Result<Self> {
        let (commits, merge_base) = (&divergence.commits, divergence.merge_base);
        // In a shallow clone, the missing history may connect `dropped_tips` to the target.
        if merge_base.is_none() && (dropped_tips.is_empty() || repo.is_shallow()) {
            let message = format!("{name} shares no history with {target_name}");
            let hint =
                if repo.is_shallow() { "git fetch --unshallow" } else { "git log --graph --all" };
            return Err(CommandError::fatal(ErrorCode::NoMergeBase, message)
                .with_hint(hint)
                .into());
        }
        // A stack without merges is one line of commits on the merge base, so no walk is needed.
        if dropped_tips.is_empty()
            && divergence.merge_commits.is_empty()
            && let Some(index) = commits.iter().rposition(|commit| Some(*commit) == dependency_base)
        {
            let history = commits[index + 1..].to_vec();
            return Ok(Self { base: commits[index], head, history, dropped_tips });
        }
        let mut inherited_tips = dropped_tips.clone();
        inherited_tips.extend(dependency_base.filter(|base| commits.contains(base)));
        let history = if inherited_tips.is_empty() {
            commits.clone()
        } else {
            repo.list_commits(head, &[&inherited_tips[..], &[target_tip]].concat())?
        };
        let base = merge_tips(repo, name, merge_base, &inherited_tips, &dropped_tips)?;
        Ok(Self { base, head, history, dropped_tips })
    }

    /// Returns the commit whose changes up to `head` are those of the strand and its dependencies.
    pub fn find_stack_base(&self, repo: &Repo, strand: &Strand, target_tip: Oid) -> Result<Oid> {
        let merge_base = repo.load_divergence(self.head, target_tip)?.merge_base;
        merge_tips(repo, &strand.name, merge_base, &self.dropped_tips, &self.dropped_tips)
    }
}

/// Returns a commit that contains `merge_base` and `inherited_tips`, for the strand `name`.
///
/// A hunk in which `merge_base` conflicts with one of `dropped_tips` takes the side of `merge_base`,
/// so that the strand's resolution is a change to the target. Other conflicts keep their markers.
fn merge_tips(
    repo: &Repo,
    name: &dyn Display,
    merge_base: Option<Oid>,
    inherited_tips: &[Oid],
    dropped_tips: &[Oid],
) -> Result<Oid> {
    let tips = merge_base.iter().chain(inherited_tips).copied().collect();
    let mut tips = remove_ancestors(repo, tips)?.into_iter();
    let mut base = tips.next().with_context(|| format!("{name} has no base commit"))?;
    let starts_at_target = merge_base == Some(base);
    for tip in tips {
        let outcome = match repo.find_merge_base(base, tip)? {
            Some(_) => repo.merge_commits(base, tip)?,
            None => repo.merge_trees(repo.get_empty_tree_id(), base, tip)?,
        };
        let tree = match outcome {
            MergeOutcome::Conflict { tree, paths }
                if starts_at_target && dropped_tips.contains(&tip) =>
            {
                resolve_hunks_as_ours(repo, tree, paths)?
            }
            MergeOutcome::Clean(tree) | MergeOutcome::Conflict { tree, .. } => tree,
        };
        base = repo.write_commit(&NewCommit {
            tree,
            parents: vec![base, tip],
            message: format!("The base of {name}"),
            author: None,
            is_public: false,
        })?;
    }
    Ok(base)
}

/// Returns `tree` with each conflict hunk in `paths` replaced by its "ours" side.
fn resolve_hunks_as_ours(repo: &Repo, tree: Oid, paths: Vec<RepoPath>) -> Result<Oid> {
    let mut edits = Vec::new();
    for path in paths {
        if let Some(entry) = repo.open_tree(tree)?.find_entry(&path)?
            && matches!(entry.mode, FileMode::File | FileMode::Executable)
            && let Some(content) = select_our_hunks(&repo.read_blob(entry.id)?)
        {
            edits.push((path, Some((entry.mode, repo.write_blob(&content)?))));
        }
    }
    repo.edit_tree(tree, edits)
}
