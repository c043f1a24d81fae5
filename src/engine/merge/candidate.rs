//! Builds and gates the commit that landing a batch of strands would produce. No ref is updated and
//! no gate record is stored; only the gate cache is written.

use anyhow::{Context, Result, ensure};

use super::chain::ChainBuilder;
use super::journal::capture_member;
use super::precheck::{QueueEntry, precheck_strands};
use super::tester::{CandidateTester, CandidateUse};
use super::{MergeOptions, MergeReport};
use crate::engine::Engine;
use crate::git::Checkout;
use crate::model::merge::admission::{RejectedStrand, StrandSelection};
use crate::model::merge::journal::JournalStrand;
use crate::model::oid::Oid;
use crate::model::strand::blocker::Blocker;
use crate::model::strand::name::{Branch, StrandName};
use crate::model::strand::{Strand, StrandId};
use crate::query::Target;

pub struct Candidate {
    pub target: Target,
    /// The target merged with every strand that passed. It is on disk, and no ref points to it.
    pub tip: Oid,
    /// The report, whose `landed_strands` are the strands in `tip`, in order.
    pub report: MergeReport,
    /// The journal member for each of `report.landed_strands`.
    pub(super) members: Vec<JournalStrand>,
}

/// Builds the candidate for `strands`, which share a target, ignoring the target's checkout. `names`
/// are the strands that the user named.
pub fn build_candidate(
    engine: &Engine,
    strands: &[Strand],
    names: &[StrandName],
    options: MergeOptions,
) -> Result<Candidate> {
    let first_strand = strands.first().context("a candidate needs a strand")?;
    ensure!(
        strands.iter().all(|strand| strand.target == first_strand.target),
        "the strands' targets differ"
    );
    assemble_candidate(
        engine,
        engine.workspace.load_target(&first_strand.target)?,
        strands,
        StrandSelection::Named(names),
        options,
        CandidateUse::PullRequest,
    )
}

/// Builds a candidate that can be applied to the target's checkout without overwriting local changes.
pub(super) fn build_landing_candidate(
    engine: &Engine,
    target: Target,
    strands: &[Strand],
    selection: StrandSelection,
    options: MergeOptions,
) -> Result<Candidate> {
    assemble_candidate(engine, target, strands, selection, options, CandidateUse::Landing)
}

/// Fills the gate cache for a `merge` of the green strands of `branch`, once `finishing_ids` are green
/// too. Nothing else is stored, so a wrong prediction only wastes a gate run.
pub fn gate_predicted_candidate(
    engine: &Engine,
    branch: &Branch,
    finishing_ids: &[StrandId],
) -> Result<()> {
    let target = engine.workspace.load_target(branch)?;
    target.require_local_landing()?;
    let mut strands = engine.store().list_live_strands()?;
    strands.retain(|strand| strand.target == *branch);
    let repo = &engine.repo().with_memory_store().with_private_commits();
    let (entries, _) =
        precheck_strands(engine, repo, &target, &strands, StrandSelection::Green, finishing_ids)?;
    let builder = ChainBuilder::new(engine, repo, &target, &entries);
    CandidateTester::new(builder, MergeOptions::default())?.fill_gate_cache()
}

fn assemble_candidate(
    engine: &Engine,
    target: Target,
    strands: &[Strand],
    selection: StrandSelection,
    options: MergeOptions,
    candidate_use: CandidateUse,
) -> Result<Candidate> {
    let mut checkout = match candidate_use {
        CandidateUse::Landing => engine.repo().find_checkout_for_branch(&target.branch)?,
        CandidateUse::PullRequest => None,
    };
    if !options.no_verify {
        target.policy().require_gates()?;
    }
    let repo = &engine.repo().with_memory_store();
    let (mut entries, mut report) =
        precheck_strands(engine, repo, &target, strands, selection, &[])?;
    if let Some(operation) = checkout.as_ref().and_then(Checkout::detect_operation)
        && let Some(busy_checkout) = checkout.take()
    {
        let directory = busy_checkout.path().display().to_string();
        let blocker = Blocker::TargetBusy { operation: operation.to_string(), directory };
        for entry in entries.drain(..) {
            report.reject_entry(&entry, blocker.clone());
        }
    }
    let checkout =
        checkout.map(|checkout| repo.find_checkout(checkout.path())).transpose()?.flatten();
    let entries = &entries[..];
    let builder = ChainBuilder {
        strategy: options.strategy,
        checkout,
        ..ChainBuilder::new(engine, repo, &target, entries)
    };
    let mut tester = CandidateTester::new(builder, options)?;
    let chain = tester.find_landable_chain(candidate_use)?;
    let entry_indexes = chain.list_entry_indexes();
    let tip = tester.builder.get_tip(&chain);
    for (index, step) in chain.steps.iter().enumerate() {
        report.landed_strands.push(tester.build_evidence(
            step,
            &entry_indexes[..=index],
            &entry_indexes,
            tip,
        )?);
    }
    for (index, blocker) in chain.excluded_entries {
        report.reject_entry(&entries[index], blocker);
    }
    report.rejected_strands.sort_by_key(|rejected_strand| rejected_strand.strand.id);
    repo.persist_objects()?;
    let mut members = Vec::new();
    for index in entry_indexes {
        let entry = &entries[index];
        members.push(capture_member(engine, &entry.strand, Some(entry.range.head))?);
    }
    Ok(Candidate { tip, report, members, target })
}

impl MergeReport {
    fn reject_entry(&mut self, entry: &QueueEntry, blocker: Blocker) {
        self.rejected_strands.push(RejectedStrand::new(&entry.strand, entry.range.head, blocker));
    }
}
