//! Ancestry queries. Traversal stops at the shallow boundary, even if a parent object exists.

use std::collections::HashMap;

use anyhow::Result;
use gix::hash::oid;
use gix::objs::{CommitRef, Data, Find, WriteTo};
use gix::revision::plumbing::merge_base;

use super::Repo;
use super::objects::{ObjectStore, from_gix_id, to_gix_error, to_gix_id};
use super::tip_index::IndexedMergeBases;
use crate::model::oid::Oid;

pub(super) type CommitGraph<'a> =
    gix::revwalk::Graph<'a, 'a, gix::revwalk::graph::Commit<merge_base::Flags>>;

/// A view of the object store in which the commits at the shallow boundary have no parents.
struct GraftedObjects<'a> {
    objects: &'a ObjectStore,
    shallow_boundary: Option<gix::shallow::Commits>,
}

impl Find for GraftedObjects<'_> {
    fn try_find<'a>(&self, id: &oid, buffer: &'a mut Vec<u8>) -> gix::Result<Option<Data<'a>>> {
        if self
            .shallow_boundary
            .as_ref()
            .is_none_or(|shallow_boundary| shallow_boundary.binary_search(&id.to_owned()).is_err())
        {
            return self.objects.try_find(id, buffer);
        }
        let mut original_buffer = Vec::new();
        let Some(object) = self.objects.try_find(id, &mut original_buffer)? else {
            return Ok(None);
        };
        let mut commit = CommitRef::from_bytes(object.data, object.object_hash)?;
        commit.parents.clear();
        buffer.clear();
        commit.write_to(buffer).map_err(to_gix_error)?;
        Ok(Some(Data { kind: object.kind, object_hash: object.object_hash, data: buffer }))
    }
}

impl Repo {
    pub fn is_shallow(&self) -> bool {
        self.gix_repo.shallow_commits().is_ok_and(|shallow_boundary| shallow_boundary.is_some())
    }

    /// Returns true if a shallow boundary commit is reachable from only one of `left` and `right`.
    /// Their merge base is then missing or possibly incorrect.
    pub fn has_shallow_boundary_between(&self, left: Oid, right: Oid) -> Result<bool> {
        let Some(shallow_boundary) = self.gix_repo.shallow_commits()? else { return Ok(false) };
        for commit in
            [self.list_commits(left, &[right])?, self.list_commits(right, &[left])?].concat()
        {
            if shallow_boundary.binary_search(&to_gix_id(commit)).is_ok()
                && !self.read_commit(commit)?.parents.is_empty()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn load_grafted_objects(
        &self,
    ) -> Result<(GraftedObjects<'_>, Option<gix::commitgraph::Graph>)> {
        let shallow_boundary = self.gix_repo.shallow_commits()?;
        // The commit-graph file is only a cache, so an unreadable one is ignored.
        let graph_cache = shallow_boundary
            .is_none()
            .then(|| self.gix_repo.commit_graph_if_enabled().ok()?)
            .flatten();
        Ok((GraftedObjects { objects: &self.objects, shallow_boundary }, graph_cache))
    }

    pub(super) fn with_graph<T>(
        &self,
        callback: impl FnOnce(&mut CommitGraph<'_>) -> Result<T>,
    ) -> Result<T> {
        let (objects, graph_cache) = self.load_grafted_objects()?;
        callback(&mut CommitGraph::new(objects, graph_cache.as_ref()))
    }

    /// Returns all best common ancestors of `left` and `right`, newest first.
    pub fn find_merge_bases(&self, left: Oid, right: Oid) -> Result<Vec<Oid>> {
        let left = match self.find_indexed_range(right, left)?.map(|range| range.merge_bases) {
            Some(IndexedMergeBases::Commit(base)) => return Ok(vec![base]),
            Some(IndexedMergeBases::SameAs(anchor)) => anchor,
            None => left,
        };
        self.with_graph(|graph| {
            let candidates = merge_base(to_gix_id(left), &[to_gix_id(right)], graph)?;
            let candidates: Vec<_> = candidates.into_iter().flatten().collect();
            // gix may return a redundant base that another base reaches only through a second
            // parent.
            let mut best_bases = Vec::new();
            'bases: for base in &candidates {
                for other_base in candidates.iter().filter(|other_base| *other_base != base) {
                    if merge_base::is_ancestor(*base, *other_base, graph)? {
                        continue 'bases;
                    }
                }
                best_bases.push(from_gix_id(base));
            }
            Ok(best_bases)
        })
    }

    pub fn find_merge_base(&self, left: Oid, right: Oid) -> Result<Option<Oid>> {
        Ok(self.find_merge_bases(left, right)?.first().copied())
    }

    /// Returns true if `ancestor` is reachable from `descendant` or equal to it.
    pub fn is_ancestor(&self, ancestor: Oid, descendant: Oid) -> Result<bool> {
        if let Some(divergence) = self.layout.history_cache.find_divergence(ancestor, descendant) {
            return Ok(divergence.commits.is_empty());
        }
        if let Some(range) = self.find_indexed_range(ancestor, descendant)? {
            return Ok(range.commits.is_empty());
        }
        self.with_graph(|graph| {
            Ok(merge_base::is_ancestor(to_gix_id(ancestor), to_gix_id(descendant), graph)?)
        })
    }

    /// Returns the commits reachable from `head` but not from `excluded_tips`, parents first.
    pub fn list_commits(&self, head: Oid, excluded_tips: &[Oid]) -> Result<Vec<Oid>> {
        if let [tip] = *excluded_tips
            && let Some(range) = self.find_indexed_range(head, tip)?
        {
            return Ok(range.commits);
        }
        let (objects, graph_cache) = self.load_grafted_objects()?;
        let traversal = gix::traverse::commit::Simple::new([to_gix_id(head)], objects)
            .with_commit_graph(graph_cache);
        let mut parents = HashMap::new();
        for commit in traversal.hide(excluded_tips.iter().copied().map(to_gix_id))? {
            let commit = commit?;
            parents.insert(commit.id, commit.parent_ids);
        }
        let mut sorted_commits = Vec::new();
        let mut stack = vec![(to_gix_id(head), false)];
        while let Some((id, are_parents_visited)) = stack.pop() {
            if are_parents_visited {
                sorted_commits.push(from_gix_id(id));
            } else if let Some(parents) = parents.remove(&id) {
                stack.push((id, true));
                stack.extend(parents.into_iter().rev().map(|parent| (parent, false)));
            }
        }
        Ok(sorted_commits)
    }
}
