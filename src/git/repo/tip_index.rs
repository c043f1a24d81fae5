//! An index of the commits that one growing tip adds to an anchor commit. A chain of merges asks
//! about its tip at each step, and each answer would otherwise walk all the earlier steps.
//!
//! The answers are exact. A query that the index cannot answer returns `None`.

use std::collections::HashSet;
use std::sync::{MutexGuard, PoisonError};

use anyhow::Result;

use super::Repo;
use crate::model::oid::Oid;

/// The number of first parents that are followed from a new tip to find the indexed one.
const MAX_ADVANCE_LENGTH: usize = 64;

pub(super) struct TipIndex {
    anchor: Oid,
    tip: Oid,
    /// The ancestors of `tip` that `anchor` does not contain.
    commits: HashSet<Oid>,
}

/// The ancestors of a head, divided by the indexed tip.
pub(super) struct IndexedRange {
    /// The ancestors that the tip does not contain, parents first.
    pub commits: Vec<Oid>,
    pub merge_bases: IndexedMergeBases,
}

pub(super) enum IndexedMergeBases {
    /// The only best common ancestor of the head and the tip.
    Commit(Oid),
    /// The head shares only the ancestors of this anchor with the tip.
    SameAs(Oid),
}

impl Repo {
    /// Indexes `tip`, which must be a descendant of `anchor`, in place of any earlier tip.
    pub fn index_tip(&self, anchor: Oid, tip: Oid) -> Result<()> {
        let previous_index = self.lock_tip_index().take().filter(|index| index.anchor == anchor);
        // Queries about the anchor must not be answered from the index, which asks them itself.
        if tip == anchor || self.is_shallow() {
            return Ok(());
        }
        let advanced_index = previous_index.map(|index| self.advance_index(index, tip));
        let commits = match advanced_index.transpose()?.flatten() {
            Some(commits) => commits,
            None => self.list_commits(tip, &[anchor])?.into_iter().collect(),
        };
        *self.lock_tip_index() = Some(TipIndex { anchor, tip, commits });
        Ok(())
    }

    /// Returns the commits of `index` with those of `tip`, if its tip is a close first parent.
    fn advance_index(&self, mut index: TipIndex, tip: Oid) -> Result<Option<HashSet<Oid>>> {
        let mut commit = tip;
        for _ in 0..MAX_ADVANCE_LENGTH {
            if commit == index.tip {
                return Ok(Some(index.commits));
            }
            let parents = self.read_commit(commit)?.parents;
            let Some((&first_parent, other_parents)) = parents.split_first() else { break };
            if !index.commits.insert(commit) {
                break;
            }
            for &parent in other_parents {
                let divergence = self.load_divergence(parent, index.anchor)?;
                let is_linear = divergence.merge_commits.is_empty();
                for &ancestor in divergence.commits.iter().rev() {
                    if !index.commits.insert(ancestor) && is_linear {
                        break;
                    }
                }
            }
            commit = first_parent;
        }
        Ok(None)
    }

    /// Returns the range from `tip` to `head`, if `tip` is indexed and the merge base is evident.
    pub(super) fn find_indexed_range(&self, head: Oid, tip: Oid) -> Result<Option<IndexedRange>> {
        let lock_index = || {
            Some(self.lock_tip_index())
                .filter(|index| index.as_ref().is_some_and(|index| index.tip == tip))
        };
        let anchor = match lock_index().as_deref() {
            Some(Some(index)) if index.commits.contains(&head) => {
                let merge_bases = IndexedMergeBases::Commit(head);
                return Ok(Some(IndexedRange { commits: Vec::new(), merge_bases }));
            }
            Some(Some(index)) => index.anchor,
            _ => return Ok(None),
        };
        let divergence = self.load_divergence(head, anchor)?;
        let guard = lock_index();
        let Some(Some(index)) = guard.as_deref() else { return Ok(None) };
        let commits = &divergence.commits;
        Ok(match commits.iter().rposition(|commit| index.commits.contains(commit)) {
            _ if index.anchor != anchor => None,
            None => Some(IndexedRange {
                commits: commits.clone(),
                merge_bases: IndexedMergeBases::SameAs(anchor),
            }),
            Some(offset) => divergence.merge_commits.is_empty().then(|| IndexedRange {
                commits: commits[offset + 1..].to_vec(),
                merge_bases: IndexedMergeBases::Commit(commits[offset]),
            }),
        })
    }

    fn lock_tip_index(&self) -> MutexGuard<'_, Option<TipIndex>> {
        self.layout.history_cache.tip_index.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
