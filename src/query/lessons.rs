//! Finds the lessons that are relevant to a question or a task. It writes only the index, a cache.

use anyhow::Result;

use super::{Workspace, mentions};
use crate::memory::LessonStore;
use crate::model::contract::Contract;
use crate::model::contract::pattern::Pattern;
use crate::model::memory::lesson::{self, Lesson, LessonKind, LessonQuery, MAX_LESSONS_PER_PROMPT};
use crate::model::oid::Oid;
use crate::model::strand::RunId;

/// The limit on earlier research entries in a planner's prompt. It is low because each is long.
const MAX_RESEARCH_ENTRIES_PER_PROMPT: usize = 2;

/// Opens the private lessons, and the shared lessons in `commit`.
pub fn open_lesson_store(workspace: &Workspace, commit: Option<Oid>) -> Result<LessonStore> {
    LessonStore::open(&workspace.repo, workspace.store.directory(), commit)
}

/// Returns the commit whose policy applies: the tip of the target, or else a detached `HEAD`.
pub fn resolve_policy_commit(workspace: &Workspace, target: Option<&str>) -> Result<Option<Oid>> {
    match (target, workspace.resolve_target_branch(target)) {
        (Some(_), branch) => Ok(Some(workspace.load_target(&branch?)?.tip)),
        (None, Ok(branch)) => workspace.repo.find_branch_tip(&branch),
        (None, Err(_)) => workspace.repo.resolve_head(&workspace.repo.read_head()?),
    }
}

/// Renders the five best matches for an agent's `question`. The text is empty if none matches.
pub fn recall_lessons(workspace: &Workspace, commit: Oid, question: &str) -> Result<String> {
    render_matches(
        workspace,
        commit,
        &LessonQuery::new(question, Vec::new()),
        MAX_LESSONS_PER_PROMPT,
    )
}

/// Renders the five best matches for the `description` of a task or a goal, for `Prompt::data`.
/// The text is empty if no lesson is related.
pub fn render_relevant_lessons(
    workspace: &Workspace,
    commit: Oid,
    description: &str,
    contract: Option<&Contract>,
) -> Result<String> {
    render_matches(
        workspace,
        commit,
        &build_query(workspace, commit, description, contract, LessonKind::Lesson)?,
        MAX_LESSONS_PER_PROMPT,
    )
}

/// Renders the research that runs other than `run` saved for similar goals, for `Prompt::data`.
pub fn render_relevant_research(
    workspace: &Workspace,
    commit: Oid,
    goal: &str,
    run: RunId,
) -> Result<String> {
    let query = build_query(workspace, commit, goal, None, LessonKind::Research)?;
    let matches = open_lesson_store(workspace, Some(commit))?
        .search_lessons(&query, MAX_RESEARCH_ENTRIES_PER_PROMPT + 1)?;
    let other_run_matches = matches
        .iter()
        .filter(|entry| entry.lesson.run != Some(run))
        .take(MAX_RESEARCH_ENTRIES_PER_PROMPT);
    Ok(other_run_matches.map(|entry| render_lesson(&entry.lesson)).collect::<Vec<_>>().join("\n\n"))
}

pub(super) fn build_query(
    workspace: &Workspace,
    commit: Oid,
    description: &str,
    contract: Option<&Contract>,
    kind: LessonKind,
) -> Result<LessonQuery> {
    let paths = match contract.and_then(|contract| contract.allow.as_ref()) {
        Some(owned_patterns) => lesson::extract_path_prefixes(owned_patterns),
        None => {
            let mentioned_paths =
                mentions::find_mentioned_files(&workspace.repo, description, commit)?;
            mentioned_paths.iter().map(ToString::to_string).collect()
        }
    };
    Ok(LessonQuery { kind: Some(kind), related_only: true, ..LessonQuery::new(description, paths) })
}

fn render_matches(
    workspace: &Workspace,
    commit: Oid,
    query: &LessonQuery,
    limit: usize,
) -> Result<String> {
    let matches = open_lesson_store(workspace, Some(commit))?.search_lessons(query, limit)?;
    Ok(matches.iter().map(|entry| render_lesson(&entry.lesson)).collect::<Vec<_>>().join("\n\n"))
}

/// Renders `lesson` as Markdown for an agent.
pub fn render_lesson(lesson: &Lesson) -> String {
    let paths: Vec<_> = lesson.paths.iter().map(Pattern::as_str).collect();
    let path_suffix =
        if paths.is_empty() { String::new() } else { format!(" ({})", paths.join(", ")) };
    format!("## {}{path_suffix}\n{}", lesson.title, lesson.text).trim_end().to_owned()
}
