//! Finds the commits that a strand inherited from its target, and that the target has since dropped.
//!
//! A merge base cannot identify them. There are three sources of evidence: the strand's stored
//! lineage, the messages of its merge commits, and the reflogs of the target.

use std::collections::HashSet;

use anyhow::Result;

use crate::git::{Divergence, Repo};
use crate::model::oid::Oid;
use crate::model::strand::Strand;
use crate::model::strand::lineage::{
    ExcludedCommit, MergeSource, is_move_to_existing_commit, parse_merge_source,
};
use crate::model::strand::name::Branch;
use crate::text;

/// The length below which a search for each reflog entry costs less than hashing a strand's commits.
const MIN_HASHED_REFLOG_LENGTH: usize = 16;

/// Returns the newest ancestors of `head` that came from the target of `strand` and are not in
/// `target_tip`, sorted.
pub fn find_dropped_tips(
    repo: &Repo,
    strand: &Strand,
    target_tip: Oid,
    head: Oid,
) -> Result<Vec<Oid>> {
    let divergence = repo.load_divergence(head, target_tip)?;
    let commits = &divergence.commits;
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let mut tips = infer_former_tips(repo, strand, &divergence)?;
    for &commit in &strand.lineage.target_commits {
        if commit != target_tip
            && repo.has_object(commit)
            && !repo.load_divergence(commit, target_tip)?.commits.is_empty()
        {
            tips.extend(repo.find_merge_bases(commit, head)?);
        }
    }
    tips.retain(|tip| commits.contains(tip));
    if tips.is_empty() {
        return Ok(tips);
    }
    let mut own_commits = list_created_commits(repo, strand, head)?;
    own_commits.extend(&strand.lineage.own_commits);
    own_commits.retain(|commit| commits.contains(commit));
    let mut dropped_tips = Vec::new();
    'tips: for tip in tips {
        for &commit in &own_commits {
            // If the target has a rewritten copy of `commit`, excluding the original loses nothing.
            if repo.is_ancestor(commit, tip)? && !repo.contains_changes(target_tip, commit)? {
                continue 'tips;
            }
        }
        dropped_tips.push(tip);
    }
    let mut dropped_tips = remove_ancestors(repo, dropped_tips)?;
    dropped_tips.sort();
    Ok(dropped_tips)
}

/// Returns the ancestors of `head` that were created on the branch of `strand`, among those that
/// no recorded target commit or dependency contains. The target may contain them.
///
/// Without reflogs, a fast-forward of the target to the branch is indistinguishable from the
/// reverse. A first-parent ancestor of `head` then counts as created, so that no work is lost.
pub fn list_created_commits(repo: &Repo, strand: &Strand, head: Oid) -> Result<Vec<Oid>> {
    let mut inherited_tips = strand.lineage.target_commits.clone();
    inherited_tips.extend(strand.start_commit);
    inherited_tips.retain(|commit| repo.has_object(*commit));
    if inherited_tips.is_empty() {
        return Ok(Vec::new());
    }
    let dependency_commits = strand.dependencies.iter().filter_map(|dependency| dependency.commit);
    inherited_tips.extend(dependency_commits.filter(|commit| repo.has_object(*commit)));
    let commits = repo.list_commits(head, &inherited_tips)?;
    let tracking_ref =
        repo.find_upstream(&strand.target).map(|upstream| upstream.to_tracking_ref());
    let mut logged_tips = Vec::new();
    for ref_name in [strand.target.to_ref()].into_iter().chain(tracking_ref) {
        logged_tips.extend(list_logged_tips(repo, &ref_name, &strand.branch, &commits)?);
    }
    let mut created_commits = list_logged_creations(repo, &strand.branch)?;
    created_commits.retain(|commit| !logged_tips.contains(commit));
    inherited_tips.extend(logged_tips);
    let unlogged_commits: HashSet<_> =
        repo.list_commits(head, &inherited_tips)?.into_iter().collect();
    let mut next_commit = Some(head);
    while let Some(commit) = next_commit.filter(|commit| unlogged_commits.contains(commit)) {
        created_commits.insert(commit);
        next_commit = repo.read_commit(commit)?.parents.first().copied();
    }
    Ok(commits.into_iter().filter(|commit| created_commits.contains(commit)).collect())
}

/// Returns the base of `strand`, unless it is the head of a landing that `target_tip` has lost.
pub fn find_valid_base(repo: &Repo, strand: &Strand, target_tip: Oid) -> Result<Option<Oid>> {
    let landing = strand.lineage.kept_landing.filter(|landing| Some(landing.head) == strand.base);
    let Some(landing) = landing.filter(|landing| repo.has_object(landing.head)) else {
        return Ok(strand.base);
    };
    let is_landed = (repo.has_object(landing.commit)
        && repo.contains_changes(target_tip, landing.commit)?)
        || repo.contains_changes(target_tip, landing.head)?;
    Ok(strand.base.filter(|_| is_landed))
}

/// Returns the commits that were created on `branch`, according to its reflog.
fn list_logged_creations(repo: &Repo, branch: &Branch) -> Result<HashSet<Oid>> {
    let mut entries = repo.read_reflog(&branch.to_ref())?;
    entries.retain(|entry| !is_move_to_existing_commit(&entry.message, entry.commit));
    Ok(entries.into_iter().map(|entry| entry.commit).collect())
}

/// Returns the non-merge ancestors of `dropped_tips` whose changes `target_tip` lacks, parents first.
pub fn list_excluded_commits(
    repo: &Repo,
    dropped_tips: &[Oid],
    target_tip: Oid,
) -> Result<Vec<ExcludedCommit>> {
    let mut excluded_commits = Vec::new();
    let mut visited_tips = vec![target_tip];
    for &tip in dropped_tips {
        for id in repo.list_commits(tip, &visited_tips)? {
            let commit = repo.read_commit(id)?;
            let parent = commit.parents.first().copied().unwrap_or(repo.get_empty_tree_id());
            if commit.parents.len() < 2 && !repo.contains_changes_since(target_tip, parent, id)? {
                let subject = text::truncate_to_line(&commit.message, 50).to_string();
                excluded_commits.push(ExcludedCommit { id, subject });
            }
        }
        visited_tips.push(tip);
    }
    Ok(excluded_commits)
}

/// Returns the commits of `divergence` that a merge message or a reflog identifies as a former tip of the
/// target or of its upstream, and that this ref no longer contains.
fn infer_former_tips(repo: &Repo, strand: &Strand, divergence: &Divergence) -> Result<Vec<Oid>> {
    let commits = &divergence.commits;
    let tracking_ref =
        repo.find_upstream(&strand.target).map(|upstream| upstream.to_tracking_ref());
    let upstream_name = tracking_ref.as_deref().and_then(|name| name.strip_prefix("refs/remotes/"));
    let mut merged_tips = Vec::new();
    for id in &divergence.merge_commits {
        let commit = repo.read_commit(*id)?;
        if let [_, merged_tip] = commit.parents[..]
            && commits.contains(&merged_tip)
            && let Some(source) = parse_merge_source(&commit.message, &strand.target, upstream_name)
        {
            merged_tips.push((source, merged_tip));
        }
    }
    let mut former_tips = Vec::new();
    for (source, ref_name) in [
        (MergeSource::LocalTarget, Some(strand.target.to_ref())),
        (MergeSource::Upstream, tracking_ref),
    ] {
        let Some(ref_name) = ref_name else { continue };
        let mut tips = list_logged_tips(repo, &ref_name, &strand.branch, commits)?;
        tips.extend(merged_tips.iter().filter(|entry| entry.0 == source).map(|entry| entry.1));
        for tip in tips {
            let is_dropped = match repo.find_ref(&ref_name)? {
                Some(current_tip) => !repo.is_ancestor(tip, current_tip)?,
                None => source == MergeSource::LocalTarget,
            };
            former_tips.extend(is_dropped.then_some(tip));
        }
    }
    Ok(former_tips)
}

/// Returns those of `commits` that are in the reflog of `ref_name`, except for those that were
/// created on `branch` and reached `ref_name` by a fast-forward.
fn list_logged_tips(
    repo: &Repo,
    ref_name: &str,
    branch: &Branch,
    commits: &[Oid],
) -> Result<Vec<Oid>> {
    let mut entries = repo.read_reflog(ref_name)?;
    if entries.len() < MIN_HASHED_REFLOG_LENGTH {
        entries.retain(|entry| commits.contains(&entry.commit));
    } else {
        let commits: HashSet<_> = commits.iter().collect();
        entries.retain(|entry| commits.contains(&entry.commit));
    }
    if !entries.is_empty() {
        let created_commits = list_logged_creations(repo, branch)?;
        entries.retain(|entry| {
            entry.message.starts_with("commit") || !created_commits.contains(&entry.commit)
        });
    }
    Ok(entries.into_iter().map(|entry| entry.commit).collect())
}

/// Returns those of `commits` that a reset removed from `target`, according to its reflog.
pub fn list_reset_commits(repo: &Repo, target: &Branch, commits: &[Oid]) -> Result<Vec<Oid>> {
    let entries = repo.read_reflog(&target.to_ref())?;
    let mut reset_commits = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        if !commits.contains(&entry.commit) {
            continue;
        }
        for later_entry in entries[..index].iter().rev() {
            let later_tip = later_entry.commit;
            if repo.has_object(later_tip) && !repo.is_ancestor(entry.commit, later_tip)? {
                reset_commits
                    .extend(repo.is_ancestor(later_tip, entry.commit)?.then_some(entry.commit));
                break;
            }
        }
    }
    Ok(reset_commits)
}

/// Returns true if any of `commits` is reachable from `tip`.
pub fn contains_any_commit(repo: &Repo, tip: Oid, commits: &[Oid]) -> Result<bool> {
    for commit in commits {
        if repo.is_ancestor(*commit, tip)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns `commits` in order, without duplicates and without those that another one contains.
pub fn remove_ancestors(repo: &Repo, commits: Vec<Oid>) -> Result<Vec<Oid>> {
    let mut tips: Vec<Oid> = Vec::new();
    'commits: for commit in commits {
        let mut remaining_tips = Vec::new();
        for &tip in &tips {
            if repo.is_ancestor(commit, tip)? {
                continue 'commits;
            }
            if !repo.is_ancestor(tip, commit)? {
                remaining_tips.push(tip);
            }
        }
        remaining_tips.push(commit);
        tips = remaining_tips;
    }
    Ok(tips)
}
