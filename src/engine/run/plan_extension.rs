//! Validates and adopts the tasks that the architect adds for findings on paths that no task owns.

use anyhow::Result;

use super::{build_strand_requests, redact_plan};
use crate::engine::Engine;
use crate::engine::strand::reserve::{release_reservation, reserve_strands};
use crate::model::event::EventLevel;
use crate::model::run::plan::Plan;
use crate::model::run::scheduler::RunState;
use crate::model::strand::{Dependency, Phase};
use crate::query::Target;
use crate::text;

/// Returns an error message for each task of `extension` whose name the run already uses.
pub(super) fn find_reused_names(run_state: &RunState, extension: &Plan) -> Vec<String> {
    let names = extension.tasks.iter().map(|task| &task.name);
    names
        .filter(|name| run_state.tasks.iter().any(|task| task.strand.name == **name))
        .map(|name| format!("the run already has a task named {name}; give only the new tasks"))
        .collect()
}

/// Appends the tasks of `extension` to the run's plan. Each depends on all of the run's open tasks.
pub(super) fn extend_plan(
    engine: &Engine,
    run_state: &RunState,
    target: &Target,
    extension: &Plan,
) -> Result<()> {
    let run = &run_state.run;
    let Some(mut plan) = run.plan.clone() else { return Ok(()) };
    // An interrupted earlier call may have left reservations.
    for strand in engine.store().list_run_strands(run.id)? {
        if strand.phase == Phase::Planned && run_state.find_task(strand.id).is_none() {
            release_reservation(engine, &strand)?;
        }
    }
    let dependencies: Vec<_> = run_state
        .list_open_tasks()
        .map(|task| Dependency {
            strand: task.strand.id,
            name: task.strand.name.clone(),
            commit: None,
        })
        .collect();
    for strand in reserve_strands(engine, target, Some(run.id), &build_strand_requests(extension))?
    {
        let all_dependencies = [dependencies.clone(), strand.dependencies].concat();
        engine.store().set_base(strand.id, None, None, &all_dependencies)?;
    }
    for mut task in redact_plan(extension).tasks {
        task.after.extend(dependencies.iter().map(|dependency| dependency.name.clone()));
        plan.tasks.push(task);
    }
    engine.store().set_plan(run.id, &plan)?;
    let names = text::format_list(extension.tasks.iter().map(|task| &task.name));
    let message = format!("run {} adds {names} to its plan, for the verifier's findings", run.id);
    engine.emit(None, EventLevel::Step, message);
    Ok(())
}
