//! Renders the prompt for each role query. A reviewer never sees a builder's conversation.

use anyhow::Result;

use super::build_prompt::{attach_acceptance_criteria, build_prompt_prefix};
use super::lessons::attach_memory;
use super::review_prompt::{attach_diff, attach_reviewed_change};
use super::role_query::QueryContext;
use crate::config;
use crate::engine::Engine;
use crate::engine::session::agents::load_roles;
use crate::model::gate::GateReport;
use crate::model::run::plan::TaskWork;
use crate::model::run::role_query::{Critic, RoleQuery};
use crate::model::run::scheduler::{TaskState, list_diagnoses};
use crate::model::session::answer::{BuilderReport, PlanAnswer};
use crate::model::session::role::Role;
use crate::prompt::Prompt;
use crate::prompt::instructions::{self, CriteriaRequest};
use crate::query::strands::load_active_strands;
use crate::report::test_summary::format_test_report;

pub(super) fn render_query_prompt(
    engine: &Engine,
    query_context: &QueryContext,
    query: &RoleQuery,
    role: &Role,
) -> Result<String> {
    let QueryContext { run_state, target, strand, .. } = *query_context;
    let config = run_state.config();
    let task = strand.and_then(|strand| run_state.find_task(strand.id));
    let mut prompt =
        Prompt::new(&build_prompt_prefix(engine, run_state, target, query.needs_code_map())?, role);
    if let Some(strand) = strand {
        let active_strands = load_active_strands(&engine.workspace)?;
        prompt = prompt.with_contract(
            &active_strands.load_contract(&engine.workspace, strand)?,
            target.policy(),
            &active_strands.load_path_owners(&engine.workspace, strand),
        );
    } else {
        prompt = prompt.with_gates(target.policy());
    }
    if let Some(TaskWork::Prompt(task_text) | TaskWork::Run(task_text)) =
        task.map(|task| &task.task.work)
    {
        prompt = prompt.with_section("The task that the builder was given", task_text);
    }
    if let Some(report) = RoleQuery::Research
        .parse_answer(&run_state.turns, BuilderReport::parse)
        .filter(|_| run_state.run.plan.is_none())
    {
        prompt = prompt.with_data_list(
            "What the researcher found",
            &[vec![report.summary], report.observations].concat(),
        );
    }
    prompt = attach_acceptance_criteria(prompt, run_state, task.map(|task_state| &task_state.task));
    prompt = attach_memory(engine, prompt, run_state, target, query)?;
    for (title, text) in query_context.attachments {
        prompt = prompt.with_data(title, text);
    }
    let (prompt, request) = match query {
        RoleQuery::RefineGoal => (prompt, instructions::render_goal_refinement_request()),
        RoleQuery::Research => (prompt, instructions::render_research_request()),
        RoleQuery::Retrospective => (prompt, instructions::render_retrospective_request()),
        RoleQuery::Curate => (prompt, instructions::render_curation_request()),
        RoleQuery::Interview => (prompt, instructions::render_interview_request(config.assume_yes)),
        RoleQuery::Plan { draft_index: draft, .. } => {
            let roles = load_roles(engine, target)?;
            let previous_index = draft.checked_sub(1);
            let previous_draft = previous_index.and_then(|index| run_state.get_draft(index));
            let draft_text = previous_draft.as_ref().map(render_plan_proposal).unwrap_or_default();
            let objections = previous_index
                .map(|index| run_state.list_plan_objections(index))
                .unwrap_or_default();
            let prompt = prompt
                .with_data("The last draft", &draft_text)
                .with_data_list("What its reviewers object to", &objections);
            let mut request = instructions::render_plan_request(
                config,
                run_state.run.options.jobs,
                &roles.list_builders(),
            );
            if previous_draft.is_some_and(|draft| !draft.plan.tasks.is_empty()) {
                request = format!("{}\n\n{request}", instructions::PLAN_REVISION_NOTICE);
            }
            (prompt, request)
        }
        RoleQuery::SelectPlan => {
            let plans = run_state.list_candidate_plans(0);
            let prompt = (1..).zip(&plans).fold(prompt, |prompt, (number, plan)| {
                prompt.with_data(&format!("Plan {number}"), &render_plan_proposal(plan))
            });
            (prompt, instructions::render_plan_choice_request(plans.len()))
        }
        RoleQuery::Critique { draft_index: draft, critic } => {
            let prompt = prompt.with_data(
                "The proposed plan",
                &run_state.get_draft(*draft).as_ref().map(render_plan_proposal).unwrap_or_default(),
            );
            let criteria_request = if *critic != Critic::ProductManager {
                CriteriaRequest::Keep
            } else if run_state.get_acceptance_review().criteria.is_empty() {
                CriteriaRequest::Write
            } else if run_state.count_plan_revisions() > 0 {
                CriteriaRequest::Update
            } else {
                CriteriaRequest::Keep
            };
            (prompt, instructions::render_plan_review_request(criteria_request))
        }
        RoleQuery::Review { lens, patch, .. } => {
            let gate_record = strand
                .and_then(|strand| strand.gate_record.as_ref())
                .filter(|gate_record| gate_record.required_reviews.patch == *patch);
            let test_report = gate_record
                .and_then(|gate_record| gate_record.tests.as_ref())
                .map(format_test_report)
                .unwrap_or_default();
            let gate_results = gate_record
                .map(|gate_record| render_gate_results(&gate_record.gates))
                .unwrap_or_default();
            let prompt = prompt
                .with_section("The gates", &gate_results)
                .with_data("The tests", &test_report);
            let turns = task.map_or(&[][..], |task| &task.turns);
            attach_reviewed_change(engine, prompt, *lens, patch, turns)?
        }
        RoleQuery::Diagnose { .. } => {
            (attach_failure(engine, prompt, task)?, instructions::render_diagnosis_request())
        }
        RoleQuery::Rank { .. } => {
            let diagnoses = list_diagnoses(task.map_or(&[], |task| &task.turns));
            let mut prompt = attach_failure(engine, prompt, task)?;
            for (number, (_, report)) in (1..).zip(&diagnoses) {
                prompt = prompt.with_data(
                    &format!("Proposal {number}"),
                    &instructions::render_diagnosis(report),
                );
            }
            (prompt, instructions::render_ranking_request(diagnoses.len()))
        }
        RoleQuery::Compare { numbers, .. } => {
            (prompt, instructions::render_comparison_request(numbers.len()))
        }
        RoleQuery::Split => {
            let request =
                task.map(|task| instructions::render_split_request(&task.task)).unwrap_or_default();
            (attach_failure(engine, prompt, task)?, request)
        }
        RoleQuery::Verify { .. } => {
            let head = query_context.read_checkout_commit()?;
            let base = engine.repo().find_merge_base(target.tip, head)?.unwrap_or(target.tip);
            let unreviewed_names = run_state.list_unreviewed_follow_ups();
            let prompt = prompt.with_section(
                "Changes that only you review",
                &instructions::render_follow_up_review_request(&unreviewed_names),
            );
            (
                attach_diff(engine, prompt, base, head)?,
                instructions::render_verification_request(
                    !run_state.get_acceptance_review().criteria.is_empty(),
                    config.spec.is_some(),
                ),
            )
        }
        RoleQuery::Extend { round, draft_index } => {
            let findings = run_state.format_unowned_findings(*round);
            let previous_draft = draft_index.checked_sub(1).and_then(|draft_index| {
                RoleQuery::Extend { round: *round, draft_index }
                    .parse_answer(&run_state.turns, PlanAnswer::parse)
            });
            let draft_text = previous_draft.as_ref().map(render_plan_proposal).unwrap_or_default();
            let prompt = prompt
                .with_data_list("What the verifier found", &findings)
                .with_data("The last draft", &draft_text);
            let roles = load_roles(engine, target)?;
            (prompt, instructions::render_extension_request(&roles.list_builders()))
        }
        RoleQuery::Audit { kind: drift } => (prompt, instructions::render_audit_request(*drift)),
    };
    let prompt = prompt.with_amendments(&run_state.run.options.amendments);
    Ok(prompt.with_section("Your task", &request).build())
}

/// Adds the last failure of `task` and its current diff to `prompt`.
fn attach_failure(engine: &Engine, prompt: Prompt, task: Option<&TaskState>) -> Result<Prompt> {
    let Some((task, failure)) = task.and_then(|task| Some((task, task.get_last_failure()?))) else {
        return Ok(prompt);
    };
    let prompt = prompt
        .with_data("The failure", &format!("The work {}\n\n{}", failure.summary, failure.evidence));
    match task.strand.gate_record.as_ref().map(|gate_record| &gate_record.required_reviews.patch) {
        Some(patch) => attach_diff(engine, prompt, patch.base, patch.head),
        None => Ok(prompt),
    }
}

fn render_plan_proposal(proposal: &PlanAnswer) -> String {
    let questions =
        proposal.questions.iter().map(|question| format!("\nOpen question: {question}"));
    config::plan::to_toml(&proposal.plan) + &questions.collect::<String>()
}

fn render_gate_results(gates: &GateReport) -> String {
    let lines = gates.0.iter().map(|result| format!("- {}: {}", result.name, result.outcome));
    lines.collect::<Vec<_>>().join("\n")
}
