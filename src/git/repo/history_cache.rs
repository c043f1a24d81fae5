//! Caches ancestry queries, so that each strand of a stack extends the result of the strand below it
//! instead of walking the whole stack again. Commits are immutable, so no entry expires.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

use super::Repo;
use super::tip_index::TipIndex;
use crate::model::oid::Oid;

/// The number of cached commit ids above which the cache is cleared.
const MAX_ID_COUNT: usize = 1 << 18;
/// The number of single-parent commits that are followed to find a cached range.
const MAX_EXTENSION_LENGTH: usize = 8;

/// The ancestors of a head that another commit, the tip, does not contain.
pub struct Divergence {
    /// The commits, parents first.
    pub commits: Vec<Oid>,
    /// Those of `commits` that have several parents.
    pub merge_commits: Vec<Oid>,
    /// The best common ancestor of the head and the tip.
    pub merge_base: Option<Oid>,
}

#[derive(Default)]
pub(super) struct HistoryCache {
    state: Mutex<CacheState>,
    pub tip_index: Mutex<Option<TipIndex>>,
}

#[derive(Default)]
struct CacheState {
    /// The results by head and tip.
    divergences: HashMap<(Oid, Oid), Arc<Divergence>>,
    id_count: usize,
}

impl HistoryCache {
    fn lock_state(&self) -> MutexGuard<'_, CacheState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn find_divergence(&self, head: Oid, tip: Oid) -> Option<Arc<Divergence>> {
        self.lock_state().divergences.get(&(head, tip)).cloned()
    }

    fn insert_divergence(&self, head: Oid, tip: Oid, divergence: Arc<Divergence>) {
        let mut state = self.lock_state();
        if state.id_count > MAX_ID_COUNT {
            *state = CacheState::default();
        }
        state.id_count += divergence.commits.len() + 1;
        state.divergences.insert((head, tip), divergence);
    }
}

impl Repo {
    pub fn load_divergence(&self, head: Oid, tip: Oid) -> Result<Arc<Divergence>> {
        // A fetch can deepen a shallow clone, which changes the results.
        if self.is_shallow() {
            return self.compute_divergence(head, tip).map(Arc::new);
        }
        let cache = &self.layout.history_cache;
        if let Some(divergence) = cache.find_divergence(head, tip) {
            return Ok(divergence);
        }
        let divergence = Arc::new(match self.extend_cached_divergence(head, tip)? {
            Some(divergence) => divergence,
            None => self.compute_divergence(head, tip)?,
        });
        cache.insert_divergence(head, tip, divergence.clone());
        Ok(divergence)
    }

    /// Derives the result from that of a close first-parent ancestor of `head`. If `tip` lacks that
    /// ancestor, it lacks every commit after it too.
    fn extend_cached_divergence(&self, head: Oid, tip: Oid) -> Result<Option<Divergence>> {
        let mut new_commits = Vec::new();
        let mut commit = head;
        while commit != tip && new_commits.len() < MAX_EXTENSION_LENGTH {
            let [parent] = self.read_commit(commit)?.parents[..] else { break };
            new_commits.insert(0, commit);
            if let Some(known) = self.layout.history_cache.find_divergence(parent, tip) {
                return Ok((!known.commits.is_empty()).then(|| Divergence {
                    commits: [&known.commits[..], &new_commits].concat(),
                    merge_commits: known.merge_commits.clone(),
                    merge_base: known.merge_base,
                }));
            }
            commit = parent;
        }
        Ok(None)
    }

    fn compute_divergence(&self, head: Oid, tip: Oid) -> Result<Divergence> {
        let commits = self.list_commits(head, &[tip])?;
        let mut merge_commits = Vec::new();
        for &commit in &commits {
            merge_commits.extend((self.read_commit(commit)?.parents.len() > 1).then_some(commit));
        }
        let merge_base =
            if commits.is_empty() { Some(head) } else { self.find_merge_base(tip, head)? };
        Ok(Divergence { commits, merge_commits, merge_base })
    }
}
