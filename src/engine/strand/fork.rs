//! Creates a strand from the work of another one. The source is only read, so it can be running.

use anyhow::Result;

use super::create::{CreateStrandOptions, StartPoint, create_strand_with, open_strand_at};
use super::lineage::record_target_commits;
use super::rewind::load_branch_state;
use super::unfiltered::warn_about_missing_originals;
use crate::engine::Engine;
use crate::model::contract::Contract;
use crate::model::event::EventLevel;
use crate::model::oid::Oid;
use crate::model::run::finding::OpenFinding;
use crate::model::strand::Strand;
use crate::model::strand::archive::VerbatimFiles;
use crate::model::strand::lineage::Lineage;
use crate::model::strand::rewind::{BranchState, ForkSource};
use crate::query::Target;
use crate::query::checkpoints::{TurnHistory, load_range_at};
use crate::query::contract_check::open_worktree;
use crate::query::findings::load_findings_at;
use crate::query::strands::{find_strand, load_contract};

/// The work from which a fork starts.
pub struct ForkPoint {
    pub source: Strand,
    description: String,
    branch: BranchState,
    /// The tree of the source's worktree, if the fork starts from its current files.
    files: Option<Oid>,
    verbatim_files: Option<VerbatimFiles>,
    findings: Vec<OpenFinding>,
}

impl ForkPoint {
    pub fn resolve(engine: &Engine, ForkSource { name, point }: &ForkSource) -> Result<Self> {
        let workspace = &engine.workspace;
        let source = find_strand(workspace, name)?;
        let mut branch = load_branch_state(engine, &source)?;
        let current_head = branch.head;
        let load_findings = |head| load_findings_at(workspace, &source, head, head == current_head);
        let Some(point) = *point else {
            let checkout = open_worktree(workspace, &source)?;
            let tree = checkout.write_snapshot(engine.repo())?;
            let verbatim_files = checkout.save_verbatim_files(
                tree,
                &checkout.list_written_paths()?,
                engine.repo(),
            )?;
            let description = name.to_string();
            let findings = load_findings(current_head)?;
            return Ok(Self {
                source,
                description,
                branch,
                files: Some(tree),
                verbatim_files,
                findings,
            });
        };
        match TurnHistory::load(workspace, &source)?.find_checkpoint(&source, point)? {
            Some(checkpoint) => branch = checkpoint.branch.clone(),
            None => {
                let target_tip = workspace.load_strand_target(&source)?.tip;
                let base = load_range_at(engine.repo(), &source, &branch, target_tip)?.base;
                // The base of a stack can be a private merge commit, which must not enter a branch.
                let is_in_history = engine.repo().is_ancestor(base, branch.head)?;
                branch.head = branch.base.filter(|_| !is_in_history).unwrap_or(base);
            }
        }
        let findings = load_findings(branch.head)?;
        let description = format!("{name} at {point}");
        Ok(Self { source, description, branch, files: None, verbatim_files: None, findings })
    }

    /// Returns the source's contract. The source still owns its paths, so the fork shares them.
    pub fn load_contract(&self, engine: &Engine) -> Result<Contract> {
        let mut contract = load_contract(&engine.workspace, &self.source.name)?;
        if let Some(allow) = &mut contract.allow {
            contract.shared.append(allow);
        }
        Ok(contract)
    }
}

/// Creates a strand that belongs to no run, and has the commits and dependencies of `point`.
pub fn fork_strand(
    engine: &Engine,
    target: &Target,
    options: &CreateStrandOptions,
    point: &ForkPoint,
) -> Result<Strand> {
    let BranchState { head, base, dependencies, .. } = &point.branch;
    create_strand_with(engine, target, options, |strand| {
        let source_findings = (point.findings.iter().cloned())
            .map(|finding| OpenFinding { run: None, strand: strand.name.clone(), ..finding })
            .collect();
        let lineage = Lineage { source_findings, ..point.source.lineage.clone() };
        engine.store().set_lineage(strand.id, &lineage)?;
        record_target_commits(engine, strand.id, &[target.tip])?;
        // Conflict markers that the source has not resolved must block the fork too.
        if let Some(commit) = engine.store().find_conflict_commit(point.source.id)? {
            engine.store().set_conflict_commit(strand.id, commit)?;
        }
        let start =
            StartPoint { commit: *head, dependencies: dependencies.clone(), is_stacked: false };
        open_strand_at(engine, strand, start)?;
        engine.store().set_base(strand.id, Some(*head), *base, dependencies)?;
        let strand = engine.store().load_strand(strand.id)?;
        if let Some(files) = point.files {
            let checkout = open_worktree(&engine.workspace, &strand)?;
            checkout.apply_changes(&engine.repo().diff_trees_without_renames(*head, files)?)?;
            let filtered_paths =
                checkout.restore_verbatim_files(point.verbatim_files, files, |_| true)?;
            warn_about_missing_originals(engine, &strand, &filtered_paths);
            checkout.reset_index(*head)?;
        }
        engine.emit(
            Some(&strand.name),
            EventLevel::Step,
            format!("starts from {}", point.description),
        );
        Ok(strand)
    })
}
