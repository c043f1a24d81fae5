//! The write-ahead journal's entry types. An entry is written before its operation starts, and
//! contains everything needed to complete the operation after a crash and to undo it later.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::evidence::{Evidence, EvidenceNote};
use crate::model::oid::Oid;
use crate::model::strand::name::{Branch, StrandName};
use crate::model::strand::{Dependency, StrandId};
use crate::text;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryId(pub i64);

impl EntryId {
    /// Returns the ref that protects the entry's commits from garbage collection.
    pub fn to_pin_ref(self) -> String {
        format!("refs/team/undo/{}", self.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryStage {
    /// The target may or may not have moved. The operation can still be rolled back.
    #[serde(rename = "begun")]
    Started,
    /// The operation can no longer be rolled back. Recovery completes the remaining steps.
    #[serde(rename = "decided")]
    Committed,
    Done,
}

#[derive(Debug, Clone, PartialEq)]
pub struct JournalEntry {
    pub id: EntryId,
    pub stage: EntryStage,
    pub operation: Operation,
    /// The time in Unix seconds.
    pub time: i64,
}

/// An update of a target branch from one commit to another.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BranchUpdate {
    pub branch: Branch,
    pub from: Oid,
    pub to: Oid,
}

/// A strand in a journal entry, with the fields that a landing changes and an undo restores.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalStrand {
    pub strand: StrandId,
    pub name: StrandName,
    /// The commit that lands, or at which the strand is restored.
    pub head: Option<Oid>,
    pub base: Option<Oid>,
    #[serde(rename = "after")]
    pub dependencies: Vec<Dependency>,
    /// The strand's previous landing, if any.
    #[serde(rename = "landed")]
    pub previous_landing: Option<LandedCommit>,
}

/// A strand's landed `head`, and the target `commit` that landed it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct LandedCommit {
    pub head: Oid,
    pub commit: Oid,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Landing {
    #[serde(rename = "shift")]
    pub branch_update: BranchUpdate,
    /// The strands in landing order.
    pub strands: Vec<(JournalStrand, Evidence)>,
    /// True if the strands keep their branches and worktrees.
    #[serde(rename = "keep")]
    pub keep_strands: bool,
}

impl Landing {
    /// Returns the note for the commit of `evidence`, which is an entry of this landing.
    pub fn build_note(&self, evidence: &Evidence) -> EvidenceNote {
        let other_entries = self.strands.iter().map(|(_, other)| other).filter(|other| {
            other.step_commit.is_some()
                && other.commit == evidence.commit
                && other.strand != evidence.strand
        });
        EvidenceNote {
            evidence: evidence.clone(),
            combined_evidence: other_entries.cloned().collect(),
        }
    }

    /// Returns the evidence of each strand, except those whose changes the target already contained.
    pub fn iter_evidence_with_new_commits(&self) -> impl Iterator<Item = &Evidence> {
        let mut previous_commit = self.branch_update.from;
        let evidence_entries = self.strands.iter().map(|(_, evidence)| evidence);
        evidence_entries.filter(move |evidence| {
            std::mem::replace(&mut previous_commit, evidence.commit) != evidence.commit
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UndoPlan {
    #[serde(rename = "of")]
    pub undone_entry_id: EntryId,
    #[serde(rename = "shift")]
    pub branch_update: Option<BranchUpdate>,
    pub strands: Vec<JournalStrand>,
    /// The commits whose evidence notes are deleted.
    #[serde(rename = "notes")]
    pub note_commits: Vec<Oid>,
    /// True if the landing stays in history and the strands' heads are new commits on its revert.
    #[serde(rename = "reverts")]
    pub is_revert: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    Merge(Landing),
    Remove(Vec<JournalStrand>),
    Undo(UndoPlan),
}

impl Operation {
    pub fn get_branch_update(&self) -> Option<&BranchUpdate> {
        match self {
            Self::Merge(landing) => Some(&landing.branch_update),
            Self::Remove(_) => None,
            Self::Undo(undo_plan) => undo_plan.branch_update.as_ref(),
        }
    }

    pub fn list_strands(&self) -> Vec<&JournalStrand> {
        match self {
            Self::Merge(landing) => landing.strands.iter().map(|(strand, _)| strand).collect(),
            Self::Remove(strands) | Self::Undo(UndoPlan { strands, .. }) => {
                strands.iter().collect()
            }
        }
    }

    /// Returns every commit that is needed to complete or undo the operation.
    pub fn list_commits(&self) -> Vec<Oid> {
        let branch_tips =
            self.get_branch_update().into_iter().flat_map(|update| [update.from, update.to]);
        let heads = self.list_strands().into_iter().filter_map(|strand| strand.head);
        let mut commits: Vec<_> = heads.chain(branch_tips).collect();
        if let Self::Merge(landing) = self {
            commits.extend(landing.strands.iter().filter_map(|(_, evidence)| evidence.step_commit));
        }
        commits.sort();
        commits.dedup();
        commits
    }
}

/// Formats a noun phrase: `the landing of api and docs on main`.
impl fmt::Display for Operation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = text::format_list(self.list_strands().into_iter().map(|strand| &strand.name));
        match self {
            Self::Merge(landing) => {
                write!(formatter, "the landing of {names} on {}", landing.branch_update.branch)
            }
            Self::Remove(_) => write!(formatter, "the removal of {names}"),
            Self::Undo(_) => write!(formatter, "the undo that restores {names}"),
        }
    }
}
