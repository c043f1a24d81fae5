//! Rebases or squashes the commits of a strand. Only objects are written; no ref is updated.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::engine::commit_writer::CommitWriter;
use crate::git::{Commit, MergeOutcome, NewCommit, Repo};
use crate::model::commit_message::CommitMessage;
use crate::model::oid::Oid;
use crate::model::strand::name::StrandName;

pub fn read_non_merge_commits(repo: &Repo, history: &[Oid]) -> Result<Vec<Commit>> {
    let mut commits = history.iter().map(|id| repo.read_commit(*id)).collect::<Result<Vec<_>>>()?;
    commits.retain(|commit| commit.parents.len() < 2);
    Ok(commits)
}

/// Returns true if a merge commit in `history` may have changes of its own, which `git rebase` omits.
pub fn has_merge_resolution(repo: &Repo, history: &[Oid]) -> Result<bool> {
    for id in history {
        let commit = repo.read_commit(*id)?;
        let has_own_changes = match commit.parents[..] {
            [] | [_] => false,
            [ours, theirs] if repo.find_merge_base(ours, theirs)?.is_some() => {
                repo.merge_commits(ours, theirs)? != MergeOutcome::Clean(commit.tree)
            }
            _ => true,
        };
        if has_own_changes {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns one commit of `tree` on `tip`, with the messages and authors in `history` of strand `name`.
/// The trailers of all the messages are moved to the end, where git recognizes them.
pub(in crate::engine) fn squash_commits(
    writer: CommitWriter,
    name: &StrandName,
    history: &[Oid],
    tip: Oid,
    tree: Oid,
) -> Result<Oid> {
    squash_with_subject(writer, name, None, history, tip, tree)
}

/// Like [`squash_commits`], but if `history` has several commits, `subject` precedes their messages.
pub(in crate::engine) fn squash_with_subject(
    writer: CommitWriter,
    name: &StrandName,
    subject: Option<&str>,
    history: &[Oid],
    tip: Oid,
    tree: Oid,
) -> Result<Oid> {
    let repo = writer.repo;
    if tree == repo.peel_to_tree(tip)? {
        return Ok(tip);
    }
    let commits = read_non_merge_commits(repo, history)?;
    let author = commits.first().map(|commit| commit.author.clone());
    let parents = vec![tip];
    if let [commit] = &commits[..] {
        let message = commit.message.clone();
        return repo.write_commit(&NewCommit { tree, parents, message, author, is_public: true });
    }
    let mut message = CommitMessage::parse(subject.unwrap_or_default());
    if commits.is_empty() {
        message = CommitMessage::parse(&format!("Land {name}"));
    }
    for commit in &commits {
        message.append(CommitMessage::parse(&commit.message));
    }
    let trailers: BTreeSet<_> = commits
        .iter()
        .map(|commit| &commit.author)
        .filter(|coauthor| coauthor.email != commits[0].author.email)
        .map(|coauthor| format!("Co-authored-by: {} <{}>", coauthor.name, coauthor.email))
        .collect();
    trailers.into_iter().for_each(|trailer| message.add_trailer(trailer));
    let message = message.to_string();
    writer.write_commit(NewCommit { tree, parents, message, author, is_public: true })
}

/// Rebases the non-merge commits in `history` onto `tip`. `merge_trees` takes the base, ours and
/// theirs, and returns `None` on a conflict. Returns `None` if a commit conflicts, or if
/// an omitted merge commit had changes of its own, so that the result is not `expected_tree`.
pub fn rebase_commits(
    repo: &Repo,
    history: &[Oid],
    mut tip: Oid,
    expected_tree: Oid,
    mut merge_trees: impl FnMut(Oid, Oid, Oid) -> Result<Option<Oid>>,
) -> Result<Option<Oid>> {
    let commits = read_non_merge_commits(repo, history)?;
    let is_linear = commits.len() == history.len();
    for Commit { id, tree: original_tree, parents, message, author } in commits {
        let parent = parents.first().copied().unwrap_or(repo.get_empty_tree_id());
        if parent == tip {
            tip = id;
            continue;
        }
        let Some(tree) = merge_trees(parent, tip, id)? else {
            return Ok(None);
        };
        // As git does, drop a commit that became empty, but not one that was originally empty.
        if tree != repo.peel_to_tree(tip)? || original_tree == repo.peel_to_tree(parent)? {
            tip = repo.write_commit(&NewCommit {
                tree,
                parents: vec![tip],
                message,
                author: Some(author),
                is_public: true,
            })?;
        }
    }
    Ok((is_linear || repo.peel_to_tree(tip)? == expected_tree).then_some(tip))
}
