//! Decides which rule applies to a path, for the prompt, the guard, the hooks, merge and CI alike.
//!
//! In order of precedence: `.team` is never allowed; then `forbid`, `grant`, protected paths,
//! `allow` and `shared`. Any other path is an overreach, or a collision if another active strand
//! owns it.

mod builtin;
mod decision;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub use self::builtin::is_agent_configuration;
pub use self::decision::PathDecision;
use super::pattern::{Pattern, fold_case};
use super::protection::Protection;
use super::{Contract, manifest};
use crate::model::path::RepoPath;
use crate::model::policy::Policy;
use crate::model::strand::name::StrandName;

/// Another active strand that owns paths.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathOwner {
    pub name: StrandName,
    pub allow: Vec<Pattern>,
    /// The paths that the checked strand changed before they were claimed.
    pub exempt_paths: Arc<BTreeSet<RepoPath>>,
}

impl PathOwner {
    /// Returns the pattern by which this strand owns `path`, unless `path` is exempt.
    pub fn find_claim(&self, path: &RepoPath) -> Option<&Pattern> {
        let pattern = self.allow.iter().find(|pattern| pattern.matches(path))?;
        (!self.exempt_paths.contains(path)).then_some(pattern)
    }
}

pub struct Rules<'a> {
    contract: &'a Contract,
    policy: &'a Policy,
    owners: &'a [PathOwner],
    /// The protections of whole files and directories, keyed by case-folded path.
    protections: HashMap<Vec<u8>, Protection>,
    manifests: Vec<RepoPath>,
}

impl<'a> Rules<'a> {
    /// Creates the rules that do not depend on the repository's files.
    pub fn new(contract: &'a Contract, policy: &'a Policy, owners: &'a [PathOwner]) -> Self {
        Self { contract, policy, owners, protections: HashMap::new(), manifests: Vec::new() }
    }

    /// Adds `protections`, except those that cover only part of a file.
    pub fn with_protections(mut self, protections: &[Protection]) -> Self {
        for protection in protections.iter().filter(|protection| !protection.reason.is_partial()) {
            self.protections
                .entry(fold_case(protection.path.as_bstr()))
                .or_insert_with(|| protection.clone());
        }
        self
    }

    /// Returns a protection inside `directory`, which a symlink at `directory` would redirect.
    pub fn find_protection_inside(&self, directory: &RepoPath) -> Option<&Protection> {
        let directory = fold_case(directory.as_bstr());
        let matches =
            self.protections.iter().filter(|(path, _)| builtin::is_within(path, &directory));
        matches.min_by_key(|(path, _)| *path).map(|(_, protection)| protection)
    }

    /// Adds the `manifests` of workspace members. A lockfile in a parent directory may change with
    /// them.
    pub fn with_manifests(mut self, manifests: impl IntoIterator<Item = RepoPath>) -> Self {
        self.manifests.extend(manifests);
        self
    }

    pub fn decide_path(&self, path: &RepoPath) -> PathDecision<'a> {
        let Contract { allow, shared, grant, .. } = self.contract;
        let find_anchored =
            |patterns: &'a [Pattern]| patterns.iter().find(|pattern| pattern.matches(path));
        let find_anywhere = |patterns: &'a [Pattern]| {
            patterns.iter().find(|pattern| pattern.matches_anywhere(path))
        };
        let folded_path = fold_case(path.as_bstr());
        if builtin::is_within(&folded_path, b".team") {
            return PathDecision::Policy;
        }
        let explicit_decision =
            (self.contract.find_forbid_pattern(path).map(PathDecision::Forbidden))
                .or_else(|| find_anchored(grant).map(PathDecision::Granted))
                .or_else(|| find_anywhere(&self.policy.protected).map(PathDecision::Protected))
                .or_else(|| self.find_implicit_protection(&folded_path))
                .or_else(|| find_anchored(allow.as_deref()?).map(PathDecision::Allowed))
                .or_else(|| find_anchored(shared).map(PathDecision::Shared));
        if let Some(decision) = explicit_decision {
            return decision;
        }
        let collision = self.owners.iter().find_map(|owner| {
            Some(PathDecision::Collision { owner: &owner.name, pattern: owner.find_claim(path)? })
        });
        if collision.is_none() && self.contract.extended.contains(path) {
            return PathDecision::Extended;
        }
        let scope = allow
            .as_deref()
            .map(|owned_patterns| if owned_patterns.is_empty() { shared } else { owned_patterns });
        match collision.or(scope.map(PathDecision::Overreach)) {
            Some(refusal) => {
                self.find_allowed_manifest(path).map_or(refusal, PathDecision::Lockfile)
            }
            None => PathDecision::Open,
        }
    }

    fn find_implicit_protection(&self, folded_path: &[u8]) -> Option<PathDecision<'a>> {
        let protection = builtin::find_protection(folded_path);
        (protection.map(|(entry, category)| PathDecision::Builtin { entry, category })).or_else(
            || {
                let mut ancestors = std::iter::successors(Some(folded_path), |path| {
                    Some(&path[..path.iter().rposition(|byte| *byte == b'/')?])
                });
                ancestors
                    .find_map(|path| self.protections.get(path))
                    .cloned()
                    .map(PathDecision::Derived)
            },
        )
    }

    /// Returns a manifest that the strand may change and that `lockfile` pins. A pattern such as
    /// `src/**` could match a manifest at any depth, so only known manifest paths are considered.
    fn find_allowed_manifest(&self, lockfile: &RepoPath) -> Option<RepoPath> {
        let sibling_manifest = manifest::get_sibling_manifest(lockfile)?;
        let Contract { allow, shared, grant, .. } = self.contract;
        let literal_paths = allow
            .iter()
            .flatten()
            .chain(shared)
            .chain(grant)
            .flat_map(Pattern::list_literal_prefixes);
        let mut candidates = [sibling_manifest]
            .into_iter()
            .chain(literal_paths)
            .chain(self.manifests.iter().cloned());
        candidates.find(|path| {
            manifest::pins_manifest(lockfile, path) && self.decide_path(path).is_allowed()
        })
    }
}
