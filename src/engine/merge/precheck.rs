//! Pins each strand's commit, and applies the checks that need no merge and no gate run.

use anyhow::{Result, anyhow};

use super::MergeReport;
use crate::engine::Engine;
use crate::git::Repo;
use crate::model::contract::Contract;
use crate::model::contract::standing::StandingContract;
use crate::model::error::CommandError;
use crate::model::integrity::TestSummary;
use crate::model::merge::admission::{
    Admission, RejectedStrand, SkipReason, SkippedStrand, StrandSelection, decide_admission,
};
use crate::model::oid::Oid;
use crate::model::strand::blocker::{Blocker, BlockerCategory, DependencyProblem};
use crate::model::strand::evaluation::{CommitInfo, StrandEvaluation};
use crate::model::strand::rejection::Rejection;
use crate::model::strand::review::Reviews;
use crate::model::strand::{Dependency, Phase, Strand, StrandId};
use crate::query::Target;
use crate::query::contract::load_standing_contracts;
use crate::query::contract_check::{CommitRange, resolve_head};
use crate::query::evaluate::Evaluator;
use crate::query::strands::ActiveStrands;

/// A queued strand, pinned to one commit and one contract.
pub(super) struct QueueEntry {
    pub strand: Strand,
    pub range: CommitRange,
    pub contract: Contract,
    pub standing_contracts: Vec<StandingContract>,
    pub reviews: Reviews,
    /// The test results from the gate run of the strand's own commit, if any.
    pub tests: Option<TestSummary>,
    /// The rejection from an earlier attempt, if it has not expired.
    pub rejection: Option<Rejection>,
    /// The indexes of the entries that must land before this one.
    pub dependency_indexes: Vec<usize>,
}

enum DependencyStatus {
    /// The target contains the commit that the strand merged from the dependency.
    Satisfied,
    /// The dependency is the queue entry at this index.
    Queued(usize),
    Unsatisfied(DependencyProblem),
}

struct Precheck<'a> {
    engine: &'a Engine,
    repo: &'a Repo,
    target: &'a Target,
    active_strands: &'a ActiveStrands,
    selection: StrandSelection<'a>,
    entries: Vec<QueueEntry>,
    report: MergeReport,
}

/// Returns the queue entries, and a report of the strands that were rejected or skipped. The
/// entries are oldest first, which puts each after its dependencies. The strands in `presumed_ids`
/// are queued in any state, which is valid only for a candidate that does not land.
pub(super) fn precheck_strands(
    engine: &Engine,
    repo: &Repo,
    target: &Target,
    strands: &[Strand],
    selection: StrandSelection,
    presumed_ids: &[StrandId],
) -> Result<(Vec<QueueEntry>, MergeReport)> {
    let mut strands = strands.to_vec();
    strands.sort_by_key(|strand| strand.id);
    let run_ids = strands.iter().filter_map(|strand| strand.run);
    let evaluator = Evaluator::load(&engine.workspace, run_ids)?;
    let mut precheck = Precheck {
        engine,
        repo,
        target,
        active_strands: &evaluator.active_strands,
        selection,
        entries: Vec::new(),
        report: MergeReport::default(),
    };
    for (strand, evaluation) in strands.iter().zip(evaluator.evaluate(&engine.workspace, &strands))
    {
        match evaluation.commit.as_ref().filter(|_| presumed_ids.contains(&strand.id)) {
            Some(commit) => precheck.enqueue_strand(strand, commit)?,
            None => precheck.add_strand(strand, &evaluation)?,
        }
    }
    Ok((precheck.entries, precheck.report))
}

impl Precheck<'_> {
    fn add_strand(&mut self, strand: &Strand, evaluation: &StrandEvaluation) -> Result<()> {
        match decide_admission(&strand.name, evaluation, self.selection) {
            Admission::Queue(commit) => self.enqueue_strand(strand, commit)?,
            Admission::Reject { commit, blocker } => {
                let is_repeated = blocker.get_category() == BlockerCategory::Gate;
                let rejected_strand =
                    RejectedStrand { is_repeated, ..RejectedStrand::new(strand, commit, blocker) };
                self.report.rejected_strands.push(rejected_strand);
            }
            Admission::Skip(reason) => self.skip_strand(strand, reason),
            Admission::Unreadable => self.add_unreadable_strand(strand, evaluation)?,
        }
        Ok(())
    }

    fn skip_strand(&mut self, strand: &Strand, reason: SkipReason) {
        self.report.skipped_strands.push(SkippedStrand { name: strand.name.clone(), reason });
    }

    fn enqueue_strand(&mut self, strand: &Strand, commit: &CommitInfo) -> Result<()> {
        let mut dependency_indexes = Vec::new();
        for dependency in &strand.dependencies {
            match self.check_dependency(commit.head, dependency)? {
                DependencyStatus::Satisfied => {}
                DependencyStatus::Queued(index) => dependency_indexes.push(index),
                DependencyStatus::Unsatisfied(problem) => {
                    let blocker = Blocker::Dependency { strand: dependency.name.clone(), problem };
                    self.report.rejected_strands.push(RejectedStrand::new(
                        strand,
                        commit.head,
                        blocker,
                    ));
                    return Ok(());
                }
            }
        }
        let workspace = &self.engine.workspace;
        self.entries.push(QueueEntry {
            strand: strand.clone(),
            range: CommitRange::from_strand(self.repo, strand, self.target.tip, commit.head)?,
            contract: self.active_strands.load_contract(workspace, strand)?,
            standing_contracts: load_standing_contracts(workspace, self.target, strand)?,
            reviews: commit.reviews.clone(),
            tests: commit.gate_record.as_ref().and_then(|record| record.tests.clone()),
            rejection: commit.rejection.clone(),
            dependency_indexes,
        });
        Ok(())
    }

    /// Reports `strand` as rejected or skipped. Returns its error instead if it was named explicitly.
    fn add_unreadable_strand(
        &mut self,
        strand: &Strand,
        evaluation: &StrandEvaluation,
    ) -> Result<()> {
        let error = match evaluation.error.clone() {
            Some(error) => error.into(),
            // A planned strand has no commit.
            None => resolve_head(&self.engine.workspace, strand)
                .err()
                .unwrap_or_else(|| anyhow!("{} changed while it was being read", strand.name)),
        };
        if matches!(self.selection, StrandSelection::Named(_)) {
            return Err(error);
        }
        let CommandError { message: error, hint, .. } = CommandError::from_error(&error);
        match self.repo.find_branch_tip(&strand.branch)? {
            Some(head) => {
                let blocker = Blocker::Unreadable { error, hint };
                self.report.rejected_strands.push(RejectedStrand::new(strand, head, blocker));
            }
            None => self.skip_strand(strand, SkipReason::Unreadable { error, hint }),
        }
        Ok(())
    }

    /// Checks one dependency of the strand whose commit is `head`.
    fn check_dependency(&self, head: Oid, dependency: &Dependency) -> Result<DependencyStatus> {
        use DependencyStatus::{Queued, Satisfied, Unsatisfied};
        let dependency_strand = self.engine.store().load_strand(dependency.strand)?;
        let Some(merged_commit) = dependency.commit else { return Ok(Satisfied) };
        if self.repo.is_ancestor(merged_commit, self.target.tip)? {
            return Ok(Satisfied);
        }
        if let Some(landing) = self.engine.store().find_landing(dependency.strand)?
            && (dependency_strand.phase != Phase::Open || landing.head == merged_commit)
        {
            return Ok(Satisfied);
        }
        let index = self.entries.iter().position(|entry| entry.strand.id == dependency.strand);
        Ok(match (dependency_strand.phase, index) {
            (Phase::Landed, _) => Satisfied,
            (_, Some(index)) if self.entries[index].range.head == merged_commit => Queued(index),
            (_, Some(_)) => Unsatisfied(DependencyProblem::Changed),
            (Phase::Removed, _) if !self.repo.is_ancestor(merged_commit, head)? => Satisfied,
            (Phase::Removed, _) => Unsatisfied(DependencyProblem::Removed),
            // A dependency without changes has nothing to land.
            _ if self.is_empty(&dependency_strand, merged_commit)? => Satisfied,
            _ => Unsatisfied(DependencyProblem::NotQueued),
        })
    }

    fn is_empty(&self, strand: &Strand, head: Oid) -> Result<bool> {
        let range = CommitRange::from_strand(self.repo, strand, self.target.tip, head)?;
        Ok(strand.dependencies.is_empty()
            && self.repo.peel_to_tree(range.base)? == self.repo.peel_to_tree(head)?)
    }
}
