//! Stores the lessons and research of a run, and adds those of earlier runs to prompts.
//!
//! Lessons are advisory, so an error in reading or writing them never fails a run.

use anyhow::Result;
use serde_json::Value;

use crate::engine::Engine;
use crate::memory::LessonStore;
use crate::model::contract::Contract;
use crate::model::event::EventLevel;
use crate::model::memory::lesson::{
    Lesson, LessonKind, LessonQuery, MAX_LESSONS_PER_PROMPT, RULE_PROPOSAL_THRESHOLD,
};
use crate::model::memory::note;
use crate::model::run::postmortem;
use crate::model::run::role_query::RoleQuery;
use crate::model::run::scheduler::RunState;
use crate::model::session::answer::{BuilderReport, LessonAction, LessonDraft};
use crate::prompt::Prompt;
use crate::query::Target;
use crate::query::lessons::{
    open_lesson_store, render_lesson, render_relevant_lessons, render_relevant_research,
};
use crate::text;

/// The maximum number of lessons that one run may add, change or archive.
const MAX_LESSON_CHANGES_PER_RUN: usize = 6;
/// The maximum number of open decisions in a planning prompt. The latest are included.
const MAX_DECISIONS_PER_PROMPT: usize = 20;

fn unwrap_or_warn<T: Default>(engine: &Engine, result: Result<T>) -> T {
    result.unwrap_or_else(|error| {
        engine.emit(
            None,
            EventLevel::Attention,
            format!("cannot read or write lessons: {error:#}"),
        );
        T::default()
    })
}

pub(super) fn attach_lessons(
    engine: &Engine,
    prompt: Prompt,
    target: &Target,
    task_text: &str,
    contract: Option<&Contract>,
) -> Prompt {
    let lessons = unwrap_or_warn(
        engine,
        render_relevant_lessons(&engine.workspace, target.tip, task_text, contract),
    );
    prompt.with_data("Lessons from earlier work in this repository", &lessons)
}

/// Adds the lessons, research, decisions or run history that `query` needs to `prompt`.
pub(super) fn attach_memory(
    engine: &Engine,
    prompt: Prompt,
    run_state: &RunState,
    target: &Target,
    query: &RoleQuery,
) -> Result<Prompt> {
    let goal = &run_state.run.goal;
    Ok(match query {
        RoleQuery::Research
        | RoleQuery::Interview
        | RoleQuery::Plan { .. }
        | RoleQuery::Critique { .. } => {
            let research = unwrap_or_warn(
                engine,
                render_relevant_research(&engine.workspace, target.tip, goal, run_state.run.id),
            );
            let mut notes = engine.store().list_notes(false)?;
            // A note with a run or a strand was written by an agent, and is not a user decision.
            notes.retain(|note| {
                note.kind == note::NoteKind::Decision && note.run.is_none() && note.strand.is_none()
            });
            let latest_notes = &notes[notes.len().saturating_sub(MAX_DECISIONS_PER_PROMPT)..];
            let decisions: Vec<_> = latest_notes.iter().map(note::Note::to_task_prompt).collect();
            attach_lessons(engine, prompt, target, goal, None)
                .with_data("Research for earlier goals, which the code may have outrun", &research)
                .with_section("Decisions that the user has made", &decisions.join("\n\n"))
        }
        RoleQuery::Diagnose { .. } | RoleQuery::Split => {
            attach_lessons(engine, prompt, target, goal, None)
        }
        RoleQuery::Retrospective => {
            prompt.with_data("The record of the run", &render_run_history(run_state))
        }
        RoleQuery::Curate => {
            let proposed_lessons = run_state.get_proposed_lessons();
            let similar_lessons =
                unwrap_or_warn(engine, find_similar_lessons(engine, target, &proposed_lessons));
            prompt
                .with_data(
                    "The proposed lessons",
                    &serde_json::to_string_pretty(&proposed_lessons)?,
                )
                .with_data("The stored lessons that are most like them", &similar_lessons)
        }
        _ => prompt,
    })
}

fn find_similar_lessons(
    engine: &Engine,
    target: &Target,
    drafts: &[LessonDraft],
) -> Result<String> {
    let lesson_store = open_lesson_store(&engine.workspace, Some(target.tip))?;
    let mut entries = Vec::new();
    for draft in drafts {
        let search_text = format!("{} {}", draft.title, draft.text);
        let query = LessonQuery {
            kind: Some(LessonKind::Lesson),
            ..LessonQuery::new(&search_text, Vec::new())
        };
        for search_result in lesson_store.search_lessons(&query, MAX_LESSONS_PER_PROMPT)? {
            let Lesson { id, occurrence_count, .. } = &search_result.lesson;
            let entry = format!(
                "{}\n(id: {id}; times seen: {occurrence_count})",
                render_lesson(&search_result.lesson)
            );
            if !entries.contains(&entry) {
                entries.push(entry);
            }
        }
    }
    Ok(entries.join("\n\n"))
}

/// Stores the research or curated lessons in `answer`. Lessons that a retrospective proposes are
/// not stored until the curator accepts them.
pub(super) fn store_answer_lessons(
    engine: &Engine,
    run_state: &RunState,
    target: &Target,
    query: &RoleQuery,
    answer: &Value,
) {
    let store_report = |report: BuilderReport| {
        let mut lesson_store = open_lesson_store(&engine.workspace, Some(target.tip))?;
        if *query == RoleQuery::Research {
            return store_research(engine, &mut lesson_store, run_state, report);
        }
        for draft in report.lessons.into_iter().take(MAX_LESSON_CHANGES_PER_RUN) {
            unwrap_or_warn(engine, curate_lesson(engine, &mut lesson_store, run_state, draft));
        }
        Ok(())
    };
    if let (RoleQuery::Research | RoleQuery::Curate, Ok(report)) =
        (query, BuilderReport::parse(answer))
    {
        unwrap_or_warn(engine, store_report(report));
    }
}

fn store_research(
    engine: &Engine,
    lesson_store: &mut LessonStore,
    run_state: &RunState,
    report: BuilderReport,
) -> Result<()> {
    if report.observations.is_empty() {
        return Ok(());
    }
    let findings = report.observations.iter().map(|finding| format!("\n- {finding}"));
    let research = Lesson {
        kind: LessonKind::Research,
        title: text::truncate_to_line(&run_state.run.goal, 160),
        text: format!("{}\n{}", report.summary, findings.collect::<String>()),
        run: engine.run_id,
        ..Lesson::default()
    };
    lesson_store.add_lesson(research, &[]).map(drop)
}

fn curate_lesson(
    engine: &Engine,
    lesson_store: &mut LessonStore,
    run_state: &RunState,
    draft: LessonDraft,
) -> Result<()> {
    let LessonDraft { action, title, text, evidence, paths, replaces } = draft;
    let rule = match action {
        LessonAction::Reject => return Ok(()),
        LessonAction::Archive => {
            for id in &replaces {
                if lesson_store.find_lesson(id)?.is_some() {
                    lesson_store.archive_lesson(id)?;
                    engine.emit(None, EventLevel::Step, format!("archived the lesson {id}"));
                }
            }
            return Ok(());
        }
        LessonAction::Rule => {
            if text.trim().is_empty() {
                title
            } else {
                text
            }
        }
        LessonAction::Keep => {
            let paths = paths.iter().filter_map(|path| path.parse().ok()).collect();
            let lesson = Lesson {
                title,
                text,
                evidence,
                paths,
                pain: run_state.compute_pain_score(),
                run: engine.run_id,
                ..Lesson::default()
            };
            let stored_lesson = lesson_store.add_lesson(lesson, &replaces)?;
            engine.emit(None, EventLevel::Step, format!("learnt: {}", stored_lesson.title));
            if stored_lesson.occurrence_count < RULE_PROPOSAL_THRESHOLD {
                return Ok(());
            }
            format!("{}. {}", stored_lesson.title.trim_end_matches('.'), stored_lesson.text)
        }
    };
    // A rule that the user has accepted or rejected is not proposed again.
    if engine.store().list_notes(true)?.iter().all(|note| note.text != rule.trim()) {
        let id = engine.store().add_note(note::NoteKind::Rule, &rule, None, engine.run_id)?.id;
        let message = format!(
            "proposes a rule: {} (git team note --accept {id})",
            text::truncate_to_line(&rule, 200)
        );
        engine.emit(None, EventLevel::Attention, message);
    }
    Ok(())
}

/// Renders one line per turn, followed by its builder report and failure evidence, if any.
fn render_run_history(run_state: &RunState) -> String {
    const MAX_EVIDENCE_LINES: usize = 15;
    let tasks = run_state.tasks.iter().map(|task| (task.strand.name.as_str(), &task.turns));
    let mut history = String::new();
    for (name, turns) in [("The run", &run_state.turns)].into_iter().chain(tasks) {
        history += &format!("{name}:\n");
        for turn in turns {
            history += &format!("- {}\n", postmortem::describe_turn(turn));
            let evidence = turn
                .get_failure()
                .into_iter()
                .flat_map(|failure| failure.evidence.lines().take(MAX_EVIDENCE_LINES));
            let report = turn
                .answer
                .as_ref()
                .filter(|_| turn.is_build())
                .and_then(|answer| BuilderReport::parse(answer).ok());
            let report_lines = report
                .iter()
                .flat_map(|report| [&report.summary].into_iter().chain(&report.observations));
            for line in report_lines.map(String::as_str).chain(evidence) {
                history += &format!("    {}\n", text::truncate_to_line(line, 400));
            }
        }
    }
    history
}
