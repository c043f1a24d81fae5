//! Validates an answer beyond its schema. The errors are sent back to the role that answered.

use anyhow::Result;
use serde_json::Value;

use super::build_strand_requests;
use super::plan_extension::find_reused_names;
use super::role_query::QueryContext;
use crate::engine::Engine;
use crate::engine::session::agents::load_roles;
use crate::engine::strand::reserve::check_strand_requests;
use crate::model::error::{CommandError, Exit};
use crate::model::run::config::Approach;
use crate::model::run::permission::{Proposer, find_privileged_task};
use crate::model::run::plan::Plan;
use crate::model::run::role_query::RoleQuery;
use crate::model::session::answer::{BuilderReport, BuilderStatus, PlanAnswer};

pub(super) fn validate_answer(
    engine: &Engine,
    query_context: &QueryContext,
    query: &RoleQuery,
    answer: &Value,
) -> Result<Vec<String>> {
    let config = query_context.run_state.config();
    let error_if =
        |condition: bool, message: &str| Vec::from_iter(condition.then(|| message.to_owned()));
    Ok(match (query, PlanAnswer::parse(answer), BuilderReport::parse(answer)) {
        (RoleQuery::Plan { .. }, Ok(proposal), _) if proposal.plan.tasks.is_empty() => error_if(
            config.assume_yes,
            "the user cannot be asked; plan for the most likely answer to each question",
        ),
        (RoleQuery::Plan { .. }, Ok(PlanAnswer { plan, .. }), _) => {
            let mut errors = validate_plan(engine, query_context, &plan)?;
            errors.extend(config.spec.iter().flat_map(|spec| spec.find_coverage_errors(&plan)));
            let root_task_count = plan.tasks.iter().filter(|task| task.after.is_empty()).count();
            errors.extend(error_if(
                    config.is_bootstrap && root_task_count > 1,
                    "the repository is empty, so one task must set the project up and all others come after it",
                ));
            if errors.is_empty() {
                errors.extend(find_claim_conflict(engine, query_context, &plan)?);
            }
            errors
        }
        (RoleQuery::Extend { .. }, Ok(PlanAnswer { plan, .. }), _) if !plan.tasks.is_empty() => {
            let mut errors = validate_plan(engine, query_context, &plan)?;
            errors.extend(find_reused_names(query_context.run_state, &plan));
            if errors.is_empty() {
                errors.extend(find_claim_conflict(engine, query_context, &plan)?);
            }
            errors
        }
        (RoleQuery::Split, Ok(PlanAnswer { plan, .. }), _) if !plan.tasks.is_empty() => {
            let mut errors = validate_plan(engine, query_context, &plan)?;
            let proposer = Proposer::Splitter { sandboxed: config.is_sandboxed };
            if let Some((task, privilege)) = find_privileged_task(&plan, proposer) {
                errors.push(format!("task {} {privilege}; leave that out", task.name));
            }
            errors
        }
        (RoleQuery::Diagnose { .. }, _, Ok(report)) if report.status == BuilderStatus::Done => {
            let needs_test = config.approach == Approach::Council && report.test_command.is_none();
            [
                error_if(report.cause.is_none(), "`cause` is missing"),
                error_if(needs_test, "`test_command` is missing"),
            ]
            .concat()
        }
        (RoleQuery::Compare { numbers, .. }, _, Ok(report)) => error_if(
            !report.choice.is_some_and(|number| numbers.contains(&number)),
            &format!("`choice` must be one of {numbers:?}"),
        ),
        _ => Vec::new(),
    })
}

fn validate_plan(
    engine: &Engine,
    query_context: &QueryContext,
    plan: &Plan,
) -> Result<Vec<String>> {
    let mut errors: Vec<_> =
        plan.validate().iter().map(|error| format!("{}; {}", error.message, error.hint)).collect();
    let roles = load_roles(engine, query_context.target)?;
    for task in &plan.tasks {
        if !roles.get(&task.role).is_ok_and(|role| !role.is_read_only()) {
            errors.push(format!(
                "task {} has the role {:?}, which is not a builder role",
                task.name, task.role
            ));
        }
        if task.contract.allow.is_none() {
            errors.push(format!("task {} has no `allow`", task.name));
        }
    }
    Ok(errors)
}

/// Returns an error message if `plan` uses a name or a path that a live strand has claimed.
fn find_claim_conflict(
    engine: &Engine,
    query_context: &QueryContext,
    plan: &Plan,
) -> Result<Option<String>> {
    match check_strand_requests(engine, query_context.target, &build_strand_requests(plan))
        .map_err(|error| CommandError::from_error(&error))
    {
        Ok(()) => Ok(None),
        Err(error) if error.exit == Exit::Usage => Ok(Some(format!(
            "{}; choose another name, or move the path to `shared`",
            error.message
        ))),
        Err(error) => Err(error.into()),
    }
}
