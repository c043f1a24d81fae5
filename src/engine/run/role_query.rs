//! Runs queries against read-only roles, each in a new session, until each query has a valid
//! answer or reaches its attempt limit.

use std::thread;

use anyhow::{Context, Result};
use serde_json::Value;

use super::checkout_setup::{remove_checkout, set_up_checkout};
use super::driver::POLL_INTERVAL;
use super::lessons::store_answer_lessons;
use super::query_prompt::render_query_prompt;
use super::validate_answer::validate_answer;
use crate::engine::Engine;
use crate::engine::session::agents::{load_roles, resolve_agent};
use crate::engine::session::{TurnRequest, run_turn};
use crate::git::{Checkout, Head};
use crate::model::contract::rules;
use crate::model::error::{CommandError, ErrorCode};
use crate::model::event::EventLevel;
use crate::model::files::FileReader;
use crate::model::oid::Oid;
use crate::model::run::budget::QuotaLevel;
use crate::model::run::role_query::{QueryStatus, RoleQuery};
use crate::model::run::scheduler::RunState;
use crate::model::run::turn::{
    self, AttemptFailure, FailureKind, Outage, Turn, TurnOutcome, TurnPurpose,
};
use crate::model::session::role::Role;
use crate::model::session::{ModelClass, TurnExit};
use crate::model::strand::Strand;
use crate::model::strand::review::Lens;
use crate::prompt::instructions;
use crate::query::Target;
use crate::query::contract_check::{open_worktree, resolve_head};
use crate::sys::fs::lock::Lock;
use crate::sys::{clock, parallel};
use crate::text;

/// The inputs that a group of role queries share.
#[derive(Clone, Copy)]
pub(super) struct QueryContext<'a> {
    pub run_state: &'a RunState,
    pub target: &'a Target,
    pub strand: Option<&'a Strand>,
    /// The checkout in which sessions run. `None` if prompts are only rendered, as in a dry run.
    pub checkout: Option<&'a Checkout>,
    /// The stored turns that count as attempts at the queries.
    pub previous_turns: &'a [Turn],
    /// Additional untrusted text for the prompts, as (title, text) pairs.
    pub attachments: &'a [(&'a str, String)],
}

impl<'a> QueryContext<'a> {
    pub fn new(
        run_state: &'a RunState,
        target: &'a Target,
        checkout: Option<&'a Checkout>,
    ) -> Self {
        Self {
            run_state,
            target,
            strand: None,
            checkout,
            previous_turns: &run_state.turns,
            attachments: &[],
        }
    }

    /// Returns true if the checkout is temporary, and a role of `queries` may run its code.
    fn needs_setup(&self, queries: &[RoleQuery]) -> bool {
        let needs_setup = |query: &RoleQuery| match (query, self.strand) {
            (_, Some(strand))
                if self.checkout.is_some_and(|checkout| checkout.path() == strand.path) =>
            {
                false
            }
            // A range can have anyone's commits, whose install scripts must not run unconfined.
            (RoleQuery::Review { .. }, None) => self.run_state.config().is_sandboxed,
            _ => query.needs_setup(),
        };
        queries.iter().any(needs_setup)
    }

    pub fn read_checkout_commit(&self) -> Result<Oid> {
        let head = match self.checkout {
            Some(checkout) => checkout.read_head_commit()?,
            None => None,
        };
        Ok(head.unwrap_or(self.target.tip))
    }
}

/// Returns the answers in the order of `queries`. A query with no valid answer gives `None`, or an
/// error if it is a critique, review, verification or audit.
pub(super) fn query_roles(
    engine: &Engine,
    query_context: &QueryContext,
    queries: &[RoleQuery],
) -> Result<Vec<Option<Value>>> {
    let QueryContext { run_state, target, strand, checkout, previous_turns, attachments } =
        *query_context;
    if let Some(checkout) = checkout.filter(|_| query_context.needs_setup(queries)) {
        set_up_checkout(engine, target, checkout, 0)?;
    }
    thread::scope(|scope| {
        let spawn_query = |query| {
            let engine = engine.clone();
            let checkout = checkout.cloned();
            scope.spawn(move || {
                let checkout = checkout.as_ref();
                query_role(
                    &engine,
                    &QueryContext {
                        run_state,
                        target,
                        strand,
                        checkout,
                        previous_turns,
                        attachments,
                    },
                    query,
                )
            })
        };
        let batch_size =
            if run_state.get_quota_level() == QuotaLevel::Normal { usize::MAX } else { 1 };
        let mut answers = Vec::new();
        for batch in queries.chunks(batch_size) {
            for handle in batch.iter().map(spawn_query).collect::<Vec<_>>() {
                answers.push(parallel::join(handle)?);
            }
        }
        Ok(answers)
    })
}

fn query_role(
    engine: &Engine,
    query_context: &QueryContext,
    query: &RoleQuery,
) -> Result<Option<Value>> {
    let name = query_context.strand.map(|strand| &strand.name);
    let mut turns: Vec<_> =
        query.filter_turns(query_context.previous_turns).into_iter().cloned().collect();
    loop {
        engine.cancel.ensure_not_cancelled()?;
        let turn_id = match query.get_status(&turns) {
            QueryStatus::Answered(answer) => return Ok(Some(answer.clone())),
            QueryStatus::Failed(failure) if query.is_required() => {
                let message = format!(
                    "the {} {}, which does not count as approval",
                    query.get_role(),
                    failure.summary
                );
                return reset_turns_and_fail(
                    engine,
                    &turns,
                    CommandError::refused(ErrorCode::NoReview, message)
                        .with_hint("git team log shows its output"),
                );
            }
            QueryStatus::Failed(_) => return Ok(None),
            QueryStatus::NeedsValidation(turn) => {
                let outcome = evaluate_answer(engine, query_context, query, turn)?
                    .map_or(TurnOutcome::Passed, TurnOutcome::Failed);
                if let TurnOutcome::Failed(failure) = &outcome {
                    engine.emit(
                        name,
                        EventLevel::Step,
                        format!("the {} {}", query.get_role(), failure.summary),
                    );
                }
                if let (TurnOutcome::Passed, Some(answer)) = (&outcome, &turn.answer) {
                    store_answer_lessons(
                        engine,
                        query_context.run_state,
                        query_context.target,
                        query,
                        answer,
                    );
                }
                engine.store().set_outcome(turn.id, &outcome)?;
                turn.id
            }
            QueryStatus::NeedsTurn => match Outage::from_turns(turns.iter(), clock::now()) {
                Some(Outage::RetriesExhausted { reason, hint }) => {
                    return reset_turns_and_fail(
                        engine,
                        &turns,
                        CommandError::fatal(ErrorCode::Outage, reason).with_hint(hint),
                    );
                }
                Some(Outage::Backoff { .. }) => {
                    thread::sleep(POLL_INTERVAL);
                    continue;
                }
                None => run_query_turn(engine, query_context, query, &turns)?,
            },
        };
        turns.retain(|turn| turn.id != turn_id);
        turns.push(engine.store().load_turn(turn_id)?);
    }
}

/// Marks `turns` as not counted, so that the query can be retried, and returns `error`.
fn reset_turns_and_fail<T>(engine: &Engine, turns: &[Turn], error: CommandError) -> Result<T> {
    turns
        .iter()
        .try_for_each(|turn| engine.store().set_outcome(turn.id, &TurnOutcome::NotCounted))?;
    Err(error.into())
}

/// Returns the role that answers `query`, and its model class.
pub(super) fn select_role(
    engine: &Engine,
    query_context: &QueryContext,
    query: &RoleQuery,
) -> Result<(Role, ModelClass)> {
    let role = load_roles(engine, query_context.target)?
        .get(query.get_role())?
        .with_answer_schema(query.get_answer_schema());
    let config = query_context.run_state.config();
    let class = match query {
        RoleQuery::RefineGoal => ModelClass::Fast,
        _ => {
            let is_security_review =
                matches!(query, RoleQuery::Review { lens: Lens::Security, .. });
            config.profile.select_class(role.class, is_security_review)
        }
    };
    Ok((role, class))
}

fn run_query_turn(
    engine: &Engine,
    query_context: &QueryContext,
    query: &RoleQuery,
    turns: &[Turn],
) -> Result<turn::TurnId> {
    let QueryContext { run_state, target, strand, .. } = *query_context;
    let (role, class) = select_role(engine, query_context, query)?;
    // The task's agent is used only if neither the role nor the run specifies one.
    let task_agent = strand.and_then(|strand| run_state.find_task(strand.id)?.task.agent.as_ref());
    let agent_name = role.agent.as_ref().or(run_state.run.options.agent.as_ref()).or(task_agent);
    let agent = resolve_agent(engine, target, agent_name.map(String::as_str))?;
    let name = strand.map(|strand| &strand.name);
    // If several reviewers have the same role, only the first emits an event.
    if turns.is_empty() && !matches!(query, RoleQuery::Review { reviewer_index: 1.., .. }) {
        let prefix = if name.is_some() { "waits while " } else { "" };
        engine.emit(
            name,
            EventLevel::Step,
            format!("{prefix}the {} {}", role.name, query.describe_progress()),
        );
    }
    let render_retry_request = |failure: &AttemptFailure| match query {
        RoleQuery::Plan { .. } | RoleQuery::Split | RoleQuery::Extend { .. } => {
            instructions::render_replan_request(&failure.evidence)
        }
        _ => instructions::render_answer_retry(&failure.evidence),
    };
    let (turn_id, turn_exit) = run_turn(
        engine,
        &TurnRequest {
            run_state,
            target,
            strand,
            checkout: query_context
                .checkout
                .context("cannot run a role query without a checkout")?,
            purpose: TurnPurpose::Query { query: query.clone() },
            attempt: 1 + turns.iter().filter_map(Turn::get_failure).count() as u32,
            role: &role,
            agent: &agent,
            model_class: class,
            prompt: render_query_prompt(engine, query_context, query, &role)?,
            follow_up: turns.iter().rev().find_map(Turn::get_failure).map(render_retry_request),
            resume_token: turn::find_resume_token(turns.iter()),
            messages: &[],
        },
    )?;
    match turn_exit {
        TurnExit::Environment { reason, hint } => {
            Err(CommandError::waiting(ErrorCode::Agent, reason).with_hint(hint))?
        }
        TurnExit::Provider { reason, .. } => engine.emit(
            name,
            EventLevel::Attention,
            format!("the {} waits for its provider: {reason}", role.name),
        ),
        _ => {}
    }
    Ok(turn_id)
}

fn evaluate_answer(
    engine: &Engine,
    query_context: &QueryContext,
    query: &RoleQuery,
    turn: &Turn,
) -> Result<Option<AttemptFailure>> {
    let create_failure = |summary: &str, details: String| {
        Some(AttemptFailure::new(
            FailureKind::InvalidAnswer,
            format!("{summary}: {}", text::truncate_to_line(&details, 200)),
            details,
        ))
    };
    let answer = match (&turn.exit, &turn.answer) {
        (Some(TurnExit::Finished), Some(answer)) => answer,
        (Some(TurnExit::Failed { reason }), _) => {
            return Ok(create_failure("failed", reason.clone()));
        }
        _ => {
            return Ok(create_failure(
                "gave no answer",
                "the turn ended without a JSON object".into(),
            ));
        }
    };
    if let Err(details) = query.get_answer_schema().validate_answer(answer) {
        return Ok(create_failure("gave an answer that does not match its schema", details));
    }
    let errors = validate_answer(engine, query_context, query, answer)?;
    Ok(if errors.is_empty() {
        None
    } else {
        create_failure("gave an invalid answer", errors.join("\n"))
    })
}

/// Calls `callback` with a checkout in which to review `strand`. This is the strand's worktree,
/// unless that has uncommitted agent configuration, in which case it is a temporary checkout.
/// A builder can write ignored files, and the contract check does not see them.
pub(super) fn with_review_checkout<T>(
    engine: &Engine,
    target: &Target,
    strand: &Strand,
    callback: impl FnOnce(&Checkout) -> Result<T>,
) -> Result<T> {
    let checkout = open_worktree(&engine.workspace, strand)?;
    let head = resolve_head(&engine.workspace, strand)?;
    for entry in std::fs::read_dir(checkout.path())? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if rules::is_agent_configuration(&name) && !engine.repo().open_tree(head)?.exists(&name)? {
            return with_temporary_checkout(
                engine,
                &format!(".review-{}", strand.name),
                target,
                head,
                callback,
            );
        }
    }
    callback(&checkout)
}

/// Calls `callback` with a temporary checkout of `commit`, for queries that have no strand.
pub(in crate::engine) fn with_read_only_checkout<T>(
    engine: &Engine,
    target: &Target,
    commit: Oid,
    callback: impl FnOnce(&Checkout) -> Result<T>,
) -> Result<T> {
    // The path is fixed per run, because an agent resumes a session only in its original directory.
    let name = engine.run_id.map_or(".read".to_owned(), |run_id| format!(".read-{run_id}"));
    with_temporary_checkout(engine, &name, target, commit, callback)
}

fn with_temporary_checkout<T>(
    engine: &Engine,
    name: &str,
    target: &Target,
    commit: Oid,
    callback: impl FnOnce(&Checkout) -> Result<T>,
) -> Result<T> {
    let root = engine.workspace.get_worktree_root(&engine.workspace.load_settings(target)?);
    let path = root.join(name);
    let _lock = Lock::acquire(&engine.store().get_lock_path(name))?;
    remove_checkout(engine, target, &path, 0)?;
    let result = callback(&engine.repo().add_checkout(&path, &Head::Detached(commit))?);
    remove_checkout(engine, target, &path, 0).and(result)
}
