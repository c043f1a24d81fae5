//! Detects strand branches and worktrees that were deleted, moved, renamed or copied outside
//! `git team`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::Workspace;
use super::location::{get_default_path, is_foreign_root, list_candidate_paths};
use crate::git::{Head, WorktreeLink};
use crate::model::oid::Oid;
use crate::model::strand::name::{Branch, StrandName};
use crate::model::strand::{Phase, Strand, StrandId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Damage {
    #[serde(skip)]
    pub strand: StrandId,
    pub name: StrandName,
    #[serde(flatten)]
    pub kind: DamageKind,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum DamageKind {
    /// A deleted branch. It can be recreated at `last_commit`, its last known commit.
    #[serde(rename = "lost-branch")]
    MissingBranch {
        #[serde(rename = "last")]
        last_commit: Option<Oid>,
    },
    #[serde(rename = "lost-worktree")]
    MissingWorktree,
    /// A worktree whose files exist, but whose administrative directory in git does not.
    #[serde(rename = "lost-record")]
    UnregisteredWorktree,
    MovedWorktree {
        #[serde(skip)]
        new_path: PathBuf,
    },
    /// A branch that was renamed with `git branch -m`.
    RenamedBranch {
        #[serde(skip)]
        new_branch: Branch,
    },
    /// A worktree at `path` that is not linked to its registration, because it or the repository
    /// was moved or copied without git.
    DisconnectedWorktree {
        #[serde(skip)]
        path: PathBuf,
    },
    /// A stored path that leads to the worktree of another repository or strand.
    ForeignWorktree {
        #[serde(skip)]
        path: PathBuf,
    },
}

impl std::fmt::Display for Damage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = &self.name;
        match &self.kind {
            DamageKind::MissingBranch { .. } => write!(formatter, "{name} is missing its branch"),
            DamageKind::MissingWorktree => write!(formatter, "{name} is missing its worktree"),
            DamageKind::UnregisteredWorktree => {
                write!(formatter, "the worktree of {name} is not registered in git")
            }
            DamageKind::RenamedBranch { new_branch } => {
                write!(formatter, "the branch of {name} was renamed to {new_branch}")
            }
            DamageKind::DisconnectedWorktree { path } => {
                write!(formatter, "{name} is disconnected from its worktree {}", path.display())
            }
            DamageKind::ForeignWorktree { path } => write!(
                formatter,
                "{name} is recorded at {}, which belongs to another repository or strand",
                path.display()
            ),
            DamageKind::MovedWorktree { new_path } => {
                write!(formatter, "the worktree of {name} has moved to {}", new_path.display())
            }
        }
    }
}

/// Returns the damage to all open strands, in the order in which it must be repaired.
pub fn find_damage(workspace: &Workspace) -> Result<Vec<Damage>> {
    let mut damage_list = Vec::new();
    for strand in workspace.store.list_live_strands()? {
        let create_damage = |kind| Damage { strand: strand.id, name: strand.name.clone(), kind };
        damage_list.extend(find_strand_damage(workspace, &strand)?.into_iter().map(create_damage));
    }
    Ok(damage_list)
}

pub fn find_strand_damage(workspace: &Workspace, strand: &Strand) -> Result<Vec<DamageKind>> {
    let mut damage_kinds = Vec::new();
    if strand.phase != Phase::Open {
        return Ok(damage_kinds);
    }
    if workspace.repo.find_branch_tip(&strand.branch)?.is_none() {
        damage_kinds.push(match find_renamed_branch(workspace, strand)? {
            Some(new_branch) => DamageKind::RenamedBranch { new_branch },
            None => {
                DamageKind::MissingBranch { last_commit: find_last_known_head(workspace, strand)? }
            }
        });
    }
    if let Some(damage) = find_disconnection(workspace, strand)? {
        damage_kinds.push(damage.kind);
    } else if !strand.is_adopted && workspace.repo.find_checkout(&strand.path)?.is_none() {
        // Another worktree can have the branch checked out, and must not be taken for the strand's.
        let live_strands = workspace.store.list_live_strands()?;
        let directory_name = strand.path.file_name().unwrap_or_default().to_string_lossy();
        let moved_checkout =
            workspace.repo.find_checkout_for_branch(&strand.branch)?.filter(|checkout| {
                (checkout.is_registered_as(strand.name.as_str())
                    || checkout.is_registered_as(&directory_name))
                    && live_strands.iter().all(|live_strand| live_strand.path != checkout.path())
            });
        damage_kinds.push(match moved_checkout {
            Some(checkout) => DamageKind::MovedWorktree { new_path: checkout.path().into() },
            None if workspace.repo.is_orphaned_worktree(&strand.path) => {
                DamageKind::UnregisteredWorktree
            }
            None => DamageKind::MissingWorktree,
        });
    }
    Ok(damage_kinds)
}

/// Returns the new name of the missing branch of `strand`. An earlier strand may have had the same
/// branch name, so a managed strand's worktree must be on the renamed branch.
fn find_renamed_branch(workspace: &Workspace, strand: &Strand) -> Result<Option<Branch>> {
    let registration = workspace.repo.find_registration(strand.name.as_str(), &strand.path)?;
    let head = registration.and_then(|checkout| checkout.read_head().ok());
    let mut branches = workspace.repo.list_renamed_branches(&strand.branch)?.into_iter();
    Ok(branches.find(|branch| strand.is_adopted || head == Some(Head::Branch(branch.clone()))))
}

/// Returns the damage if the worktree of `strand` or the repository was moved or copied without
/// git. No command may remove the strand until that is repaired.
pub fn find_disconnection(workspace: &Workspace, strand: &Strand) -> Result<Option<Damage>> {
    if strand.is_adopted || strand.phase != Phase::Open {
        return Ok(None);
    }
    let Some(registration) =
        workspace.repo.find_registration(strand.name.as_str(), &strand.path)?
    else {
        return Ok(None);
    };
    let create_damage = |kind| Damage { strand: strand.id, name: strand.name.clone(), kind };
    let link = registration.read_link();
    let worktree_path = match link {
        WorktreeLink::Intact => return Ok(None),
        WorktreeLink::Dangling => Some(strand.path.clone()),
        WorktreeLink::Missing | WorktreeLink::Foreign => {
            let mut candidate_paths = list_candidate_paths(workspace, strand)?.into_iter();
            let default_path = get_default_path(workspace, strand)?;
            candidate_paths
                .find(|path| registration.is_linked_from(path))
                .or(Some(default_path).filter(|path| registration.is_relocated_to(path)))
        }
    };
    Ok(match worktree_path {
        Some(path) => Some(create_damage(DamageKind::DisconnectedWorktree { path })),
        None if link == WorktreeLink::Foreign
            || is_foreign_root(workspace, &strand.path.with_file_name("")) =>
        {
            Some(create_damage(DamageKind::ForeignWorktree { path: strand.path.clone() }))
        }
        None => None,
    })
}

/// Returns the last known tip of the deleted branch of `strand`, from the records that outlive the
/// branch. A commit whose tree equals the worktree's index is preferred.
pub fn find_last_known_head(workspace: &Workspace, strand: &Strand) -> Result<Option<Oid>> {
    let registered_worktree = workspace.repo.find_registered_worktree(&strand.path)?;
    let detached_commit =
        registered_worktree.as_ref().and_then(|checkout| match checkout.read_head() {
            Ok(Head::Detached(commit)) => Some(commit),
            _ => None,
        });
    let candidates = [
        detached_commit,
        registered_worktree.as_ref().and_then(|checkout| checkout.find_last_reflog_commit()),
        workspace.repo.find_ref(&strand.name.to_draft_ref())?,
        strand.gate_record.as_ref().map(|gate_record| gate_record.commit),
        strand.base,
        strand.start_commit,
    ];
    let candidates: Vec<_> = candidates
        .into_iter()
        .flatten()
        .filter(|commit| workspace.repo.has_object(*commit))
        .collect();
    let staged_tree = registered_worktree
        .and_then(|checkout| checkout.write_staged_tree(&workspace.repo.with_memory_store()).ok());
    let index_match =
        candidates.iter().find(|commit| workspace.repo.peel_to_tree(**commit).ok() == staged_tree);
    Ok(index_match.or(candidates.first()).copied())
}
