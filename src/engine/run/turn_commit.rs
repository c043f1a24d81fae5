//! The commit message of a task's work, and the examples from which a builder learns the style.

use anyhow::Result;

use crate::engine::Engine;
use crate::model::commit_message::{DraftMessage, clean_subject, find_task_subject};
use crate::model::oid::Oid;
use crate::model::run::plan::TaskWork;
use crate::model::run::scheduler::TaskState;
use crate::model::session::answer::BuilderReport;
use crate::text;

const EXAMPLE_SUBJECT_COUNT: usize = 8;
/// The number of commits that are read to find the examples.
const MAX_VISITED_COMMITS: usize = 40;

/// Returns the message for the work of `task`. `report` is the answer of the turn being committed.
pub(super) fn build_commit_message(
    task: &TaskState,
    report: Option<&BuilderReport>,
) -> DraftMessage {
    let name = &task.strand.name;
    let (subject, body) = match &task.task.work {
        TaskWork::Prompt(prompt) => {
            let mut reports = task
                .list_build_turns()
                .rev()
                .filter_map(|(turn, ..)| BuilderReport::parse(turn.answer.as_ref()?).ok());
            let subject = reports.find_map(|report| clean_subject(&report.subject?));
            let body = report.map_or(prompt, |report| &report.summary);
            (subject.or_else(|| find_task_subject(prompt)), body)
        }
        TaskWork::Run(command) => (Some(format!("Run the task {name}")), command),
    };
    // A placeholder for personal data means nothing to a reader of the log.
    let body = if body.contains(text::personal_data::PLACEHOLDER_PREFIX) { "" } else { body };
    DraftMessage { subject, body: body.to_owned(), trailer: format!("Strand: {name}") }
}

/// Returns the subjects of the latest commits before `tip` that are not merges, newest first.
pub(super) fn list_recent_subjects(engine: &Engine, tip: Oid) -> Result<Vec<String>> {
    let repo = engine.repo();
    let mut subjects = Vec::new();
    let mut next_commit = Some(tip);
    for _ in 0..MAX_VISITED_COMMITS {
        // The parent of a shallow clone's oldest commit is missing.
        let Some(id) = next_commit.filter(|id| repo.has_object(*id)) else { break };
        let commit = repo.read_commit(id)?;
        next_commit = commit.parents.first().copied();
        // Where every change lands by a merge, the subjects are on the merged branches.
        let example = match commit.parents.get(1) {
            Some(merged_id) if repo.has_object(*merged_id) => repo.read_commit(*merged_id)?,
            _ => commit,
        };
        if example.parents.len() < 2 {
            subjects.push(text::truncate_to_line(&example.message, 100));
        }
        if subjects.len() == EXAMPLE_SUBJECT_COUNT {
            break;
        }
    }
    Ok(subjects)
}
