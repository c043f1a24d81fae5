//! Writes a specification by interviewing the user through the product manager role, outside a run.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::review::create_standalone_state;
use super::role_query::{QueryContext, query_roles, with_read_only_checkout};
use crate::engine::Engine;
use crate::engine::frontend::Frontend;
use crate::engine::trust::ensure_trust;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::run::config::generate_strand_name;
use crate::model::run::role_query::RoleQuery;
use crate::model::session::answer::Review;
use crate::query::Target;
use crate::query::triage::check_goal;
use crate::spec::requirements::draft::render_markdown;
use crate::sys::fs::log::redact;

/// The arguments of `spec --interview`.
pub struct InterviewRequest<'a> {
    pub idea: &'a str,
    /// The file to create. The default is `specs/NAME.md`, named after `idea`.
    pub output: Option<&'a Path>,
    pub agent: Option<&'a str>,
    /// If true, no questions are asked, and assumptions are recorded instead.
    pub yes: bool,
}

/// Writes a specification from an interview with the product manager, and returns its path.
pub fn write_specification(
    engine: &Engine,
    frontend: &dyn Frontend,
    request: &InterviewRequest,
) -> Result<PathBuf> {
    check_goal(request.idea)?;
    let idea = &redact(request.idea);
    let path = resolve_output_path(idea, request.output)?;
    let target = engine.workspace.load_target(&engine.workspace.resolve_target_branch(None)?)?;
    ensure_trust(engine, frontend, &target.config)?;
    let run_session =
        |decisions: Option<&[_]>| run_interview(engine, &target, idea, request.agent, decisions);
    let mut review = run_session(request.yes.then_some(&[]))?;
    let mut decisions = Vec::new();
    if !request.yes && frontend.can_ask() {
        let answers = frontend.ask_questions(&review.questions, &engine.cancel)?;
        for (question, answer) in review.questions.iter().zip(answers) {
            decisions.push((question.clone(), redact(&answer)));
        }
    }
    if !decisions.is_empty() {
        let unanswered_questions = review.questions.split_off(decisions.len());
        // The user's answers are written even if the second session fails.
        match run_session(Some(&decisions)) {
            Ok(revised_review) if !revised_review.criteria.is_empty() => review = revised_review,
            _ => frontend.show_warning("the requirements could not be revised after your answers"),
        }
        review.questions = unanswered_questions;
    }
    let document = redact(&render_markdown(idea, &review, &decisions));
    let write_document = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::create_new(&path)?.write_all(document.as_bytes())
    };
    write_document().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}

fn resolve_output_path(idea: &str, output: Option<&Path>) -> Result<PathBuf, CommandError> {
    let is_unused = |path: &Path| path.symlink_metadata().is_err();
    let get_default_path = |name: &_| PathBuf::from(format!("specs/{name}.md"));
    match output {
        None => Ok(get_default_path(&generate_strand_name(idea, |name| {
            is_unused(&get_default_path(name))
        }))),
        Some(path) if is_unused(path) => Ok(path.to_owned()),
        Some(path) => {
            let message = format!("{} exists, and is not overwritten", path.display());
            Err(CommandError::usage(ErrorCode::SpecExists, message)
                .with_hint("name a new file with --output"))
        }
    }
}

/// Queries the product manager for the acceptance criteria of `idea`. If `decisions` is set, even
/// to an empty list, the role asks no more questions and records assumptions instead.
fn run_interview(
    engine: &Engine,
    target: &Target,
    idea: &str,
    agent: Option<&str>,
    decisions: Option<&[(String, String)]>,
) -> Result<Review> {
    let mut run_state = create_standalone_state(engine, target, idea, agent)?;
    run_state.run.options.config.assume_yes = decisions.is_some();
    let transcript = decisions
        .into_iter()
        .flatten()
        .map(|(question, answer)| format!("Q: {question}\nA: {answer}\n"));
    let attachments = [("Your questions, and the user's answers", transcript.collect())];
    let answers = with_read_only_checkout(engine, target, target.tip, |checkout| {
        let query_context = QueryContext {
            attachments: &attachments,
            ..QueryContext::new(&run_state, target, Some(checkout))
        };
        query_roles(engine, &query_context, &[RoleQuery::Interview])
    })?;
    let review = answers.iter().flatten().find_map(|answer| Review::parse(answer).ok());
    let create_no_answer_error = || {
        CommandError::refused(ErrorCode::NoAnswer, "the product manager gave no valid answer")
            .with_hint("git team log shows its output")
    };
    Ok(review.ok_or_else(create_no_answer_error)?)
}
