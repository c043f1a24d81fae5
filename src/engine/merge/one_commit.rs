//! Rewrites a candidate of squashed strands so that each run lands as one commit. The trees do not
//! change.

use anyhow::Result;

use super::{Candidate, MergeOptions};
use crate::engine::Engine;
use crate::engine::commit_writer::CommitWriter;
use crate::engine::strand::rebase::squash_with_subject;
use crate::model::commit_message::find_task_subject;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::strand::RunId;

/// Replaces the consecutive commits of each run in `candidate` with one commit.
pub(super) fn combine_run_commits(
    engine: &Engine,
    candidate: &mut Candidate,
    options: MergeOptions,
) -> Result<()> {
    let Candidate { target, tip, report, members } = candidate;
    let mut run_ids = Vec::new();
    for member in members.iter() {
        run_ids.push(engine.store().load_strand(member.strand)?.run);
    }
    let mut steps: Vec<_> = run_ids.into_iter().zip(&mut report.landed_strands).collect();
    let is_same_run = |left: Option<RunId>, right| left.is_some() && left == right;
    if !steps.windows(2).any(|pair| is_same_run(pair[0].0, pair[1].0)) {
        return Ok(());
    }
    let repo = engine.repo();
    let mut old_base = target.tip;
    *tip = target.tip;
    for group in steps.chunk_by_mut(|left, right| is_same_run(left.0, right.0)) {
        let (run_id, last_evidence) = &group[group.len() - 1];
        let history = repo.list_commits(last_evidence.commit, &[old_base])?;
        old_base = last_evidence.commit;
        let plan =
            run_id.map(|id| engine.store().load_run(id)).transpose()?.and_then(|run| run.plan);
        let subject = plan.and_then(|plan| find_task_subject(&plan.goal));
        let writer = CommitWriter::for_target(engine, &target.branch);
        let tree = repo.peel_to_tree(old_base)?;
        let name = &last_evidence.strand;
        *tip = squash_with_subject(writer, name, subject.as_deref(), &history, *tip, tree)?;
        for (_, evidence) in group {
            evidence.step_commit = Some(std::mem::replace(&mut evidence.commit, *tip));
        }
    }
    if options.no_verify {
        return Ok(());
    }
    // Results are cached by tree, so only a gate that reads the history runs again.
    let gate_report = engine.with_gate_runner(target, None, |runner| {
        runner.run_against_base(*tip, target.tip, &target.policy().gates)
    })?;
    if let Some(result) = gate_report.find_failure() {
        let message =
            format!("the combined commit {}:\n{}", result.describe_failure(), result.excerpt);
        let error = CommandError::refused(ErrorCode::Gate, message);
        return Err(error.with_hint("git team merge --strategy squash").into());
    }
    report.landed_strands.iter_mut().for_each(|evidence| evidence.gated_commit = Some(*tip));
    Ok(())
}
