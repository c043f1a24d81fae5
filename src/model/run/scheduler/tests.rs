//! Table-driven tests of the scheduler.

use serde_json::{Value, json};

use super::*;
use crate::model::oid::Oid;
use crate::model::run::approval::{ApprovalId, RunLimit, ScopeRequest};
use crate::model::run::budget::QuotaSample;
use crate::model::run::config::{Approach, PlanningOptions};
use crate::model::run::plan::{Task, TaskWork};
use crate::model::run::triage::{Assessment, Tier, TierOverride};
use crate::model::run::turn::{
    AttemptFailure, FailureKind, Turn, TurnId, TurnOutcome, TurnPurpose,
};
use crate::model::run::{Budget, RunOptions};
use crate::model::session::ModelClass::{self, Standard, Strong};
use crate::model::session::answer::Review;
use crate::model::session::{QuotaWindow, TurnExit};
use crate::model::strand::blocker::Blocker;
use crate::model::strand::name::Branch;
use crate::model::strand::rejection::Rejection;
use crate::model::strand::review::{Lens, Patch, RequiredReviews, Reviews};
use crate::model::strand::{Dependency, RunId, Strand, Suspension};
use crate::text::digest::Digest;

const NOW: i64 = 1000;

fn create_oid(byte: u8) -> Oid {
    Oid::from_bytes(&[byte; 20])
}

fn create_task(id: i64, phase: Phase, dependency_ids: &[i64]) -> TaskState {
    let format_name = |id: i64| format!("t{id}").parse().unwrap();
    let create_dependency =
        |&id| Dependency { strand: StrandId(id), name: format_name(id), commit: None };
    TaskState {
        task: Task {
            name: format_name(id),
            role: "developer".into(),
            agent: None,
            work: TaskWork::Prompt("do it".into()),
            after: Vec::new(),
            contract: Default::default(),
        },
        strand: Strand {
            id: StrandId(id),
            name: format_name(id),
            phase,
            branch: Branch::new("team/t"),
            target: Branch::new("main"),
            path: Default::default(),
            run: Some(RunId(1)),
            role: None,
            dependencies: dependency_ids.iter().map(create_dependency).collect(),
            start_commit: None,
            lineage: Default::default(),
            base: None,
            port: 0,
            is_adopted: false,
            suspension: None,
            gate_record: None,
            rejection: None,
            ship_record: None,
        },
        turns: Vec::new(),
        head: Some(create_oid(1)),
        reviews: None,
        rejection: None,
        has_stale_dependency: false,
        has_messages: false,
        has_chat: false,
        running_step: None,
    }
}

fn create_state(tasks: Vec<TaskState>) -> RunState {
    let budget =
        Budget { max_cost: 50.0, max_daily_cost: 200.0, max_tokens: 1000, max_seconds: 3600 };
    let options = RunOptions {
        agent: None,
        jobs: 2,
        max_attempts: 5,
        merge: false,
        strict: false,
        detached: false,
        amendments: Vec::new(),
        followed_run: None,
        budget,
        config: RunConfig::default(),
    };
    RunState { tasks, now: NOW, ..RunState::without_tasks("goal", &Branch::new("main"), options) }
}

fn create_approval(
    strand_id: Option<i64>,
    subject: ApprovalSubject,
    decision: Decision,
) -> Approval {
    let strand = strand_id.map(StrandId);
    Approval {
        id: ApprovalId(1),
        run: Some(RunId(1)),
        strand,
        subject,
        decision,
        reason: None,
        requested_at: 0,
    }
}

fn create_failure(cause: FailureKind) -> AttemptFailure {
    AttemptFailure::new(cause, "fails", "")
}

fn create_scope_request() -> ScopeRequest {
    ScopeRequest { grant: vec!["Makefile".into()], ..ScopeRequest::default() }
}

/// The result of one simulated build turn.
#[derive(Clone)]
enum TurnResult {
    Failed(FailureKind),
    /// The turn exited, and has not been evaluated.
    Exited(TurnExit),
}

fn create_turn(id: i64, purpose: TurnPurpose) -> Turn {
    Turn {
        id: TurnId(id),
        strand: Some(StrandId(1)),
        purpose,
        role: "developer".into(),
        agent: Some("claude".into()),
        model: None,
        resume_token: None,
        exit: Some(TurnExit::Finished),
        answer: None,
        outcome: Some(TurnOutcome::Passed),
        is_discarded: false,
        usage: Usage::default(),
        started_at: NOW,
        ended_at: Some(NOW),
    }
}

fn create_query_turn(id: i64, query: RoleQuery, answer: Value) -> Turn {
    Turn { answer: Some(answer), ..create_turn(id, TurnPurpose::Query { query }) }
}

/// Returns the state of a run with one task, after the scheduled turns have had the results in
/// `history`.
fn simulate_turns(history: &[TurnResult]) -> RunState {
    let mut state = create_state(vec![create_task(1, Phase::Open, &[])]);
    for (id, result) in (1..).zip(history) {
        state.now = i64::MAX;
        if let TaskStep::QueryRoles(queries) = get_first_task_step(&state) {
            for query in queries {
                state.tasks[0].turns.push(create_query_turn(
                    0,
                    query,
                    json!({"status": "blocked"}),
                ));
            }
        }
        let TaskStep::Build(BuildRequest { attempt, class, .. }) = get_first_task_step(&state)
        else {
            panic!("the scheduler did not return a build step for turn {id}")
        };
        let (exit, outcome) = match result.clone() {
            TurnResult::Failed(cause) => {
                (TurnExit::Finished, Some(TurnOutcome::Failed(create_failure(cause))))
            }
            TurnResult::Exited(exit) => (exit, None),
        };
        let purpose = TurnPurpose::Build { attempt, class: class.unwrap_or(Standard) };
        state.tasks[0].turns.push(Turn { exit: Some(exit), outcome, ..create_turn(id, purpose) });
    }
    RunState { now: NOW, ..state }
}

fn get_first_task_step(state: &RunState) -> TaskStep {
    state.tasks[0].get_next_step(state)
}

fn create_build_step(attempt: u32, class: ModelClass, reason: TurnReason) -> TaskStep {
    let class = (reason != TurnReason::Start).then_some(class);
    TaskStep::Build(BuildRequest { attempt, class, reason })
}

fn create_blocked_step() -> TaskStep {
    TaskStep::Suspend(Suspension::Blocked {
        failure: "fails".into(),
        attempted_steps: Vec::new(),
        required_action: None,
    })
}

#[test]
fn failed_turn_is_retried_until_attempt_limit() {
    let fail_gate = || TurnResult::Failed(FailureKind::Gate);
    let create_fix_reason = || TurnReason::Fix(create_failure(FailureKind::Gate));
    let fail_without_changes = || TurnResult::Failed(FailureKind::NoChanges);
    let cases = [
        (vec![], create_build_step(1, Standard, TurnReason::Start)),
        (vec![TurnResult::Exited(TurnExit::Finished)], TaskStep::Evaluate),
        (vec![fail_gate()], create_build_step(2, Standard, create_fix_reason())),
        (vec![fail_gate(); 2], create_build_step(3, Strong, create_fix_reason())),
        (vec![fail_gate(); 5], create_blocked_step()),
        (vec![fail_without_changes()], create_build_step(2, Standard, TurnReason::NoProgress(1))),
        (
            vec![
                fail_without_changes(),
                TurnResult::Failed(FailureKind::ReportedBlocked { has_evidence: false }),
            ],
            create_build_step(3, Strong, TurnReason::NoProgress(2)),
        ),
        (
            vec![TurnResult::Failed(FailureKind::ReportedBlocked { has_evidence: true })],
            create_blocked_step(),
        ),
    ];
    for (case_index, (history, expected)) in cases.into_iter().enumerate() {
        assert_eq!(get_first_task_step(&simulate_turns(&history)), expected, "case {case_index}");
    }
}

#[test]
fn external_failure_uses_no_attempt() {
    let fail_provider =
        |until| TurnResult::Exited(TurnExit::Provider { reason: "529".into(), until });
    let create_suspend_step = |reason: &str, hint: &str| {
        TaskStep::Suspend(Suspension::Error { reason: reason.into(), hint: hint.into() })
    };
    let create_retry_step = || create_build_step(1, Standard, TurnReason::Continue);
    let cases = [
        (vec![TurnResult::Exited(TurnExit::Interrupted); 9], create_retry_step()),
        (vec![TurnResult::Exited(TurnExit::SessionNotFound)], create_retry_step()),
        (vec![TurnResult::Exited(TurnExit::Stalled); 3], create_retry_step()),
        (vec![TurnResult::Exited(TurnExit::Stalled); 4], TaskStep::Evaluate),
        (vec![fail_provider(Some(NOW + 900))], TaskStep::Sleep { until: NOW + 900 }),
        (vec![fail_provider(None)], TaskStep::Sleep { until: NOW + 5 }),
        (vec![fail_provider(None); 3], TaskStep::Sleep { until: NOW + 20 }),
        (
            vec![fail_provider(None); 6],
            create_suspend_step(
                "the provider failed 6 times in a row: 529",
                "wait until the provider is available",
            ),
        ),
        (
            vec![TurnResult::Exited(TurnExit::Environment {
                reason: "401".into(),
                hint: "log in".into(),
            })],
            create_suspend_step("401", "log in"),
        ),
        (
            vec![TurnResult::Failed(FailureKind::BaseFailing)],
            create_suspend_step("fails", "fix main, then: git team sync t1"),
        ),
    ];
    for (case_index, (history, expected)) in cases.into_iter().enumerate() {
        assert_eq!(get_first_task_step(&simulate_turns(&history)), expected, "case {case_index}");
    }
}

#[test]
fn second_protected_path_violation_requests_approval() {
    let cause = FailureKind::Contract { required_scope: Some(create_scope_request()) };
    let violation = TurnResult::Failed(cause.clone());
    assert_eq!(
        get_first_task_step(&simulate_turns(std::slice::from_ref(&violation))),
        create_build_step(2, Standard, TurnReason::Fix(create_failure(cause.clone())))
    );

    let mut state = simulate_turns(&[violation.clone(), violation]);
    assert_eq!(
        get_first_task_step(&state),
        TaskStep::RequestApproval(ApprovalSubject::Scope(create_scope_request()))
    );
    let mut apply_decision = |decision| {
        state.approvals = vec![create_approval(
            Some(1),
            ApprovalSubject::Scope(create_scope_request()),
            decision,
        )];
        (get_first_task_step(&state), state.tasks[0].get_max_attempts(&state))
    };
    assert_eq!(apply_decision(Decision::Pending), (TaskStep::Suspended, 5));
    assert_eq!(apply_decision(Decision::Approved).1, 6);
    assert_eq!(
        apply_decision(Decision::Denied),
        (
            create_build_step(
                3,
                Strong,
                TurnReason::Denied { failure: create_failure(cause), reason: None }
            ),
            5
        )
    );
}

#[test]
fn command_task_is_not_retried() {
    let mut state = simulate_turns(&[TurnResult::Failed(FailureKind::Gate)]);
    state.tasks[0].task.work = TaskWork::Run("true".into());
    assert_eq!(next_actions(&state), [SchedulerAction::Finish]);
}

#[test]
fn longest_chain_is_scheduled_first_and_dependents_wait() {
    let create_planned_task =
        |id, dependency_ids: &[i64]| create_task(id, Phase::Planned, dependency_ids);
    let create_open_action =
        |id| SchedulerAction::RunTaskStep(StrandId(id), TaskStep::CreateStrand);
    let mut state = create_state(vec![
        create_planned_task(1, &[]),
        create_planned_task(2, &[]),
        create_planned_task(3, &[]),
        create_planned_task(4, &[3]),
    ]);
    assert_eq!(next_actions(&state), [create_open_action(3), create_open_action(1)]);

    state.tasks[0].running_step = Some(TaskStep::CreateStrand);
    state.tasks[2].strand.phase = Phase::Open;
    state.tasks[2].running_step = Some(TaskStep::Evaluate);
    assert_eq!(next_actions(&state), [create_open_action(2)], "evaluation uses no job slot");

    state.tasks[1].running_step = Some(TaskStep::Evaluate);
    state.tasks[2].running_step = None;
    state.tasks[2].reviews = Some(Reviews::default());
    assert_eq!(
        next_actions(&state),
        [create_open_action(4)],
        "a task starts as soon as its own dependencies are green"
    );
}

#[test]
fn evaluations_are_limited_to_the_larger_of_16_and_the_job_count() {
    let mut state = create_state((1..=30).map(|id| create_task(id, Phase::Open, &[])).collect());
    let turns = simulate_turns(&[TurnResult::Exited(TurnExit::Finished)]).tasks.remove(0).turns;
    state.tasks.iter_mut().for_each(|task| task.turns = turns.clone());
    state.tasks[0].running_step = Some(TaskStep::Evaluate);
    for (job_count, last_id) in [(2, 16), (20, 20)] {
        state.run.options.jobs = job_count;
        let evaluate = |id| SchedulerAction::RunTaskStep(StrandId(id), TaskStep::Evaluate);
        assert_eq!(next_actions(&state), Vec::from_iter((2..=last_id).map(evaluate)));
    }
}

#[test]
fn stop_interrupts_running_turns_and_pause_does_not() {
    let mut state =
        create_state(vec![create_task(1, Phase::Open, &[]), create_task(2, Phase::Planned, &[])]);
    state.tasks[0].running_step = Some(create_build_step(1, Standard, TurnReason::Start));
    state.run.stop_request = Some(StopRequest::Paused);
    assert_eq!(next_actions(&state), []);
    state.run.stop_request = Some(StopRequest::Stopped);
    assert_eq!(next_actions(&state), [SchedulerAction::Interrupt(Some(StrandId(1)))]);
    state.tasks[0].running_step = None;
    assert_eq!(next_actions(&state), [SchedulerAction::WaitForUser]);
}

#[test]
fn run_pauses_at_each_limit_until_approved() {
    type ReachLimit = fn(&mut RunState);
    let cases: [(RunLimit, ReachLimit); 3] = [
        (RunLimit::Cost, |state| state.tasks[0].turns[0].usage.cost = Some(50.5)),
        (RunLimit::Tokens, |state| state.tasks[0].turns[0].usage.output = 1000),
        (RunLimit::Time, |state| state.run.elapsed_seconds = 3600),
    ];
    for (expected_limit, reach_limit) in cases {
        let mut state = simulate_turns(&[TurnResult::Failed(FailureKind::Gate)]);
        reach_limit(&mut state);
        let [SchedulerAction::RequestApproval(subject)] = &next_actions(&state)[..] else {
            panic!("no approval was requested for the limit {expected_limit:?}")
        };
        assert!(
            matches!(subject, ApprovalSubject::Limit { limit, .. } if *limit == expected_limit)
        );
        state.approvals = vec![create_approval(None, subject.clone(), Decision::Pending)];
        assert_eq!(next_actions(&state), [SchedulerAction::WaitForUser]);
        state.approvals[0].decision = Decision::Approved;
        assert!(matches!(
            next_actions(&state)[..],
            [SchedulerAction::RunTaskStep(_, TaskStep::Build(_))]
        ));
    }
}

#[test]
fn five_consecutive_blocked_strands_trip_circuit_breaker() {
    let TaskStep::Suspend(suspension) = create_blocked_step() else { unreachable!() };
    let mut blocked_task = simulate_turns(&[TurnResult::Failed(FailureKind::Gate)]).tasks.remove(0);
    blocked_task.strand.suspension = Some(suspension);
    let create_blocked_run = |blocked_count| {
        create_state(
            [vec![blocked_task.clone(); blocked_count], vec![create_task(9, Phase::Planned, &[])]]
                .concat(),
        )
    };
    assert_eq!(
        next_actions(&create_blocked_run(4)),
        [SchedulerAction::RunTaskStep(StrandId(9), TaskStep::CreateStrand)]
    );
    assert!(matches!(
        next_actions(&create_blocked_run(5))[..],
        [SchedulerAction::RequestApproval(ApprovalSubject::Limit {
            limit: RunLimit::CircuitBreaker,
            ..
        })]
    ));
}

#[test]
fn green_strand_is_submitted_to_merge_queue_once() {
    let mut state = create_state(vec![create_task(1, Phase::Open, &[])]);
    state.tasks[0].reviews = Some(Reviews::default());
    assert_eq!(next_actions(&state), [SchedulerAction::Finish]);
    state.run.options.merge = true;
    assert_eq!(
        next_actions(&state),
        [SchedulerAction::RunStage(RunStage::Land(vec![StrandId(1)]))]
    );
    state.tasks[0].turns.push(create_turn(1, TurnPurpose::Build { attempt: 1, class: Standard }));
    let mut apply_rejection = |blocker| {
        state.tasks[0].rejection = Some(Rejection {
            commit: create_oid(1),
            target_tip: None,
            blamed_heads: Vec::new(),
            blocker,
        });
        next_actions(&state)
    };
    assert_eq!(apply_rejection(Blocker::UncommittedChanges), [SchedulerAction::Finish]);
    assert_eq!(
        apply_rejection(Blocker::ReplayConflict),
        [SchedulerAction::RunTaskStep(StrandId(1), TaskStep::Sync)]
    );
}

#[test]
fn repeated_failure_on_strong_class_queries_council_once() {
    let is_council_step = |state: &RunState| matches!(get_first_task_step(state), TaskStep::QueryRoles(queries) if queries.len() == 5);
    let simulate_gate_failures =
        |failure_count| simulate_turns(&vec![TurnResult::Failed(FailureKind::Gate); failure_count]);
    assert_eq!(
        [1, 2, 3, 4, 5]
            .map(|failure_count| is_council_step(&simulate_gate_failures(failure_count))),
        [false, false, false, true, false]
    );

    let mut different_failures_state = simulate_gate_failures(4);
    different_failures_state.tasks[0].turns[3].outcome =
        Some(TurnOutcome::Failed(AttemptFailure::new(FailureKind::Gate, "fails", "another test")));
    assert!(
        !is_council_step(&different_failures_state),
        "different failures must not start the council"
    );

    let mut last_attempt_state = simulate_gate_failures(2);
    last_attempt_state.run.options.max_attempts = 3;
    assert!(is_council_step(&last_attempt_state), "the council must run before the last attempt");
}

#[test]
fn review_rounds_use_no_attempt_and_block_after_three() {
    let get_step_after_objections = |objection_count| {
        get_first_task_step(&simulate_turns(&vec![
            TurnResult::Failed(FailureKind::ReviewObjection);
            objection_count
        ]))
    };
    assert_eq!(
        get_step_after_objections(2),
        create_build_step(
            1,
            Standard,
            TurnReason::Fix(create_failure(FailureKind::ReviewObjection))
        )
    );
    assert_eq!(get_step_after_objections(3), create_blocked_step());
}

#[test]
fn finding_severity_overrides_review_verdict() {
    let create_review = |verdict, severity: &str| {
        let findings =
            if severity.is_empty() { json!([]) } else { json!([{"severity": severity}]) };
        Review::parse(&json!({"verdict": verdict, "findings": findings})).unwrap()
    };
    let cases = [
        (Lens::Security, "approve", "medium", true),
        (Lens::Security, "approve", "low", false),
        (Lens::Code, "approve", "medium", false),
        (Lens::Code, "approve", "high", true),
        (Lens::Code, "changes", "medium", true),
        (Lens::Code, "changes", "low", false),
        (Lens::Code, "changes", "", true),
    ];
    for (lens, verdict, severity, expected_objection) in cases {
        assert_eq!(
            lens.aggregate_reviews(vec![create_review(verdict, severity)]).has_objection,
            expected_objection,
            "{lens} {verdict} {severity}"
        );
    }
    let create_refuter_reviews = |objection_count| {
        (0..3)
            .map(|reviewer_index| {
                create_review("approve", if reviewer_index < objection_count { "high" } else { "" })
            })
            .collect()
    };
    assert_eq!(
        [1, 2].map(|objection_count| Lens::Adversarial
            .aggregate_reviews(create_refuter_reviews(objection_count))
            .has_objection),
        [false, true]
    );
}

#[test]
fn patch_change_invalidates_approval_but_not_objection() {
    let create_patch = |head| Patch {
        base: create_oid(0),
        head: create_oid(head),
        contract_digest: Digest::from_value(&()),
    };
    let create_review_turn = |id, head, verdict| {
        let query = RoleQuery::Review {
            lens: Lens::Security,
            reviewer_index: 0,
            patch: create_patch(head),
        };
        create_query_turn(id, query, json!({ "verdict": verdict }))
    };
    let create_build_turn =
        |id| create_turn(id, TurnPurpose::Build { attempt: 1, class: Standard });
    // Each case is (is_required, turns, (is_pending, has_objection)).
    let cases = [
        (true, vec![], (true, false)),
        (true, vec![create_review_turn(1, 2, "approve")], (false, false)),
        (true, vec![create_review_turn(1, 1, "approve")], (true, false)),
        (true, vec![create_review_turn(1, 2, "changes")], (false, true)),
        (true, vec![create_review_turn(1, 2, "changes"), create_build_turn(2)], (true, false)),
        (
            true,
            vec![create_review_turn(1, 2, "changes"), create_review_turn(2, 2, "approve")],
            (false, false),
        ),
        (false, vec![create_review_turn(1, 1, "changes")], (true, false)),
        (false, vec![create_review_turn(1, 1, "approve")], (false, false)),
    ];
    for (case_index, (is_required, turns, expected)) in cases.into_iter().enumerate() {
        let required_reviews = RequiredReviews {
            patch: create_patch(2),
            lenses: Vec::from_iter(is_required.then_some(Lens::Security)),
            duplicate_head: None,
            equivalent_patches: Vec::new(),
        };
        let reviews = Reviews::from_history(&required_reviews, &turns, &[]);
        assert_eq!(
            (!reviews.pending_lenses.is_empty(), reviews.find_objection().is_some()),
            expected,
            "case {case_index}"
        );
    }
}

/// Runs the planning stages, answering each query with `get_answer`. Returns the roles that were
/// queried in each round, and the first action that is not a query.
fn simulate_planning(
    config: RunConfig,
    get_answer: impl Fn(&RoleQuery) -> Value,
) -> (Vec<String>, SchedulerAction) {
    let mut state = create_state(Vec::new());
    state.run.options.config = config;
    let mut rounds = Vec::new();
    loop {
        match next_actions(&state).remove(0) {
            SchedulerAction::RunStage(RunStage::QueryRoles(queries)) => {
                rounds.push(queries.iter().map(RoleQuery::get_role).collect::<Vec<_>>().join("+"));
                for query in queries {
                    let answer = get_answer(&query);
                    state.turns.push(create_query_turn(1, query, answer));
                }
            }
            action => return (rounds, action),
        }
    }
}

#[test]
fn planning_runs_stages_of_its_tier_and_requests_one_approval() {
    let create_config = |tier, options, assume_yes| RunConfig {
        approach: Approach::Planned(options),
        assessment: Assessment { tier, ..Assessment::default() },
        tier_override: Some(TierOverride::Tier(tier)),
        is_sandboxed: true,
        assume_yes,
        ..RunConfig::default()
    };
    let create_responder = |verdict: &'static str, task_fields: Value| {
        move |_: &RoleQuery| {
            let mut task = json!({"name": "a", "prompt": "p", "allow": ["a"]});
            task.as_object_mut().unwrap().extend(task_fields.as_object().unwrap().clone());
            json!({"status": "done", "verdict": verdict, "task": [task]})
        }
    };
    let default_options = PlanningOptions::default();
    let critics = "plan-reviewer+product-manager";
    let is_plan_approval = |action: &SchedulerAction| {
        matches!(action, SchedulerAction::RequestApproval(ApprovalSubject::Plan { .. }))
    };
    let is_plan_adoption = |action: &SchedulerAction, task_count| match action {
        SchedulerAction::RunStage(RunStage::AdoptPlan(plan)) => plan.tasks.len() == task_count,
        _ => false,
    };

    let (rounds, action) = simulate_planning(
        create_config(Tier::T2, default_options, false),
        create_responder("approve", json!({})),
    );
    assert!(rounds == ["architect", critics] && is_plan_approval(&action), "{rounds:?} {action:?}");

    let (rounds, action) = simulate_planning(
        create_config(Tier::T3, PlanningOptions { panel: true, ..default_options }, true),
        create_responder("approve", json!({})),
    );
    assert_eq!(
        rounds,
        [
            "researcher",
            "product-manager",
            "architect+architect+architect",
            "plan-reviewer",
            critics
        ]
    );
    assert!(
        is_plan_adoption(&action, 3),
        "expected simplification and documentation tasks: {action:?}"
    );

    let (rounds, action) = simulate_planning(
        create_config(Tier::T2, default_options, true),
        create_responder("changes", json!({})),
    );
    assert!(
        rounds == ["architect", critics].repeat(3) && is_plan_adoption(&action, 1),
        "{rounds:?} {action:?}"
    );

    let (_, action) = simulate_planning(
        create_config(Tier::T2, PlanningOptions { plan_only: true, ..default_options }, false),
        create_responder("approve", json!({})),
    );
    assert_eq!(action, SchedulerAction::Finish);

    let cases = [
        (json!({"grant": ["Makefile"]}), true, true),
        (json!({"may_remove_tests": ["a"]}), true, true),
        (json!({"done_when": "make x"}), true, false),
        (json!({"done_when": "make x"}), false, true),
    ];
    for (task_fields, is_sandboxed, needs_approval) in cases {
        let (_, action) = simulate_planning(
            RunConfig { is_sandboxed, ..create_config(Tier::T2, default_options, true) },
            create_responder("approve", task_fields.clone()),
        );
        assert_eq!(is_plan_approval(&action), needs_approval, "{task_fields}");
    }
}

#[test]
fn fan_out_requests_approval_if_projection_exceeds_budget() {
    let mut state = create_state((1..=12).map(|id| create_task(id, Phase::Planned, &[])).collect());
    state.run.options.config.approach = Approach::FanOut;
    state.run.options.jobs = 20;
    assert_eq!(next_actions(&state).len(), 5);
    let mut finish_pilots = |cost| {
        for pilot in &mut state.tasks[..5] {
            let usage = Usage { cost: Some(cost), ..Usage::default() };
            pilot.turns = vec![Turn {
                usage,
                ..create_turn(1, TurnPurpose::Build { attempt: 1, class: Standard })
            }];
            pilot.strand.phase = Phase::Open;
            pilot.reviews = Some(Reviews::default());
        }
        next_actions(&state)
    };
    assert_eq!(finish_pilots(4.0).len(), 7);
    let approval_step = TaskStep::RequestApproval(ApprovalSubject::Projection {
        item_count: 12,
        cost: Some(60.0),
        token_count: 0,
    });
    assert_eq!(
        finish_pilots(5.0),
        [SchedulerAction::RunTaskStep(StrandId(6), approval_step.clone())]
    );

    let subject = ApprovalSubject::Projection { item_count: 12, cost: Some(60.0), token_count: 0 };
    state.approvals.push(create_approval(Some(6), subject, Decision::Pending));
    assert_eq!(next_actions(&state), [SchedulerAction::WaitForUser]);
    state.tasks[5].strand.phase = Phase::Removed;
    assert_eq!(next_actions(&state), [SchedulerAction::RunTaskStep(StrandId(7), approval_step)]);
}

/// Returns a run with four ready tasks, whose agent has used `used_fraction` of its weekly quota.
fn create_state_with_quota(used_fraction: f64) -> RunState {
    let mut state = create_state((1..=4).map(|id| create_task(id, Phase::Planned, &[])).collect());
    state.run.options.agent = Some("claude".into());
    state.run.options.jobs = 4;
    let weekly_window = Some(QuotaWindow { used_fraction, reset_time: Some(NOW + 60) });
    let sample = QuotaSample { agent: "claude".into(), weekly_window, ..Default::default() };
    state.shared_usage.quota_samples = vec![sample];
    state
}

#[test]
fn run_is_throttled_as_quota_usage_rises() {
    fn enable_eco(state: &mut RunState) {
        state.run.options.config.enable_eco_mode();
    }
    fn approve_quota(state: &mut RunState, requested_at: i64) {
        enable_eco(state);
        let subject =
            ApprovalSubject::Limit { limit: RunLimit::Subscription, description: String::new() };
        let approval = create_approval(None, subject, Decision::Approved);
        state.approvals.push(Approval { requested_at, ..approval });
    }
    fn expire_sample(state: &mut RunState) {
        let sample = &mut state.shared_usage.quota_samples[0];
        *sample = sample.clone().without_expired(NOW + 60);
    }
    type TestCase = (f64, fn(&mut RunState), &'static str);
    let cases: [TestCase; 13] = [
        (0.69, |_| {}, "step step step step"),
        (0.70, |_| {}, "step step"),
        (0.70, |state| state.shared_usage.running_turn_count = 1, "step"),
        (0.70, |state| state.shared_usage.running_turn_count = 2, ""),
        (0.80, |_| {}, "eco"),
        (0.80, enable_eco, "step"),
        (0.85, enable_eco, "Subscription"),
        (0.85, |state| approve_quota(state, NOW), "step"),
        (0.85, |state| approve_quota(state, NOW - 8 * 86_400), "Subscription"),
        (
            0.99,
            |state| state.shared_usage.quota_samples[0].agent = "codex".into(),
            "step step step step",
        ),
        (0.99, expire_sample, "step step step step"),
        (0.10, |state| state.shared_usage.quota_samples[0].refused_until = Some(NOW + 60), ""),
        (0.10, |state| state.shared_usage.spent_today = 200.0, "Daily"),
    ];
    for (case_index, (used_fraction, modify_state, expected)) in cases.into_iter().enumerate() {
        let mut state = create_state_with_quota(used_fraction);
        modify_state(&mut state);
        let labels = next_actions(&state).into_iter().map(|action| match action {
            SchedulerAction::RunTaskStep(..) => "step".to_owned(),
            SchedulerAction::EnableEcoMode => "eco".to_owned(),
            SchedulerAction::RequestApproval(ApprovalSubject::Limit { limit, .. }) => {
                format!("{limit:?}")
            }
            action => format!("{action:?}"),
        });
        assert_eq!(labels.collect::<Vec<_>>().join(" "), expected, "case {case_index}");
    }
}
