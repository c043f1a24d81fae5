//! The final stages of a run, which start when no task is active: verification of the combined
//! work, landing and the retrospective, in that order.

use super::limits::check_limits;
use super::{RunStage, RunState, TaskState, TaskStep};
use crate::model::memory::lesson::MAX_PAIN;
use crate::model::path::RepoPath;
use crate::model::run::approval::{ApprovalSubject, Decision};
use crate::model::run::config::OptionalStage;
use crate::model::run::role_query::RoleQuery;
use crate::model::session::answer::{BuilderReport, LessonDraft};
use crate::model::strand::Phase;
use crate::model::strand::blocker::{Blocker, DependencyProblem};

impl TaskState {
    fn has_work_to_land(&self) -> bool {
        self.strand.is_live()
            && self.rejection().is_none_or(|rejection| rejection.blocker != Blocker::NoChanges)
    }

    /// Returns true if the merge queue rejected the strand only for another strand of its goal. The
    /// goal is submitted again as soon as that strand can land.
    fn is_held_by_goal(&self) -> bool {
        self.rejection().is_some_and(|rejection| {
            matches!(
                rejection.blocker,
                Blocker::Dependency { problem: DependencyProblem::SameGoal, .. }
            )
        })
    }
}

impl RunState {
    /// Returns the next stage of a run in which no task is active. `steps` has the next step of
    /// each task.
    pub(super) fn get_final_stage(&self, steps: &[(&TaskState, TaskStep)]) -> RunStage {
        let green_tasks: Vec<_> = steps
            .iter()
            .filter(|(task, step)| *step == TaskStep::Done && task.strand.phase == Phase::Open)
            .map(|(task, _)| *task)
            .collect();
        if let Some(stage) = self.get_verification_stage(&green_tasks) {
            return stage;
        }
        let (stopped_tasks, landable_tasks): (Vec<&TaskState>, Vec<&TaskState>) = green_tasks
            .iter()
            .filter(|task| task.can_land() || task.is_held_by_goal())
            .partition(|task| task.strand.is_paused_or_stopped());
        let landable_ids: Vec<_> = landable_tasks.iter().map(|task| task.strand.id).collect();
        let has_suspended_task = steps.iter().any(|(_, step)| *step == TaskStep::Suspended);
        let is_whole = !self.config().lands_whole()
            || self.tasks.iter().filter(|task| task.has_work_to_land()).all(|task| {
                landable_ids.contains(&task.strand.id) && !self.is_awaiting_verifier(task)
            });
        if self.run.options.merge && !landable_ids.is_empty() && is_whole {
            return RunStage::Land(landable_ids);
        }
        let awaits_test_approval = green_tasks.iter().any(|task| {
            self.approvals.iter().any(|approval| {
                approval.decision == Decision::Pending
                    && matches!(&approval.subject, ApprovalSubject::TestChanges(request) if request.includes_strand(task.strand.id))
            })
        });
        if has_suspended_task
            || awaits_test_approval
            || (self.run.options.merge && !stopped_tasks.is_empty())
        {
            return RunStage::Suspended;
        }
        self.get_retrospective_stage().unwrap_or(RunStage::Finished)
    }

    /// Returns true if `task` cannot land by default, because another task of its goal is not ready.
    pub(super) fn is_goal_incomplete(&self, task: &TaskState) -> bool {
        let is_ready = |other_task: &TaskState| {
            let may_recur =
                other_task.rejection().is_some_and(|rejection| !rejection.is_transient());
            other_task.is_done() && !may_recur && !self.is_awaiting_verifier(other_task)
        };
        self.config().lands_whole()
            && self.tasks.iter().any(|other_task| {
                other_task.strand.id != task.strand.id
                    && other_task.has_work_to_land()
                    && !is_ready(other_task)
            })
    }

    /// Returns the next query of the retrospective, if one is pending. The retrospective is skipped
    /// if it would need the user's approval, or would have to wait for a rate limit to reset.
    fn get_retrospective_stage(&self) -> Option<RunStage> {
        let is_limited = check_limits(self).is_some() || self.is_rate_limited(None);
        let has_build_turn = self.list_all_turns().any(|turn| turn.is_build());
        if !self.is_stage_enabled(OptionalStage::Lesson) || is_limited || !has_build_turn {
            return None;
        }
        if !self.has_retrospective_reason() {
            return None;
        }
        let mut queries = vec![RoleQuery::Retrospective];
        if !self.get_proposed_lessons().is_empty() {
            queries.push(RoleQuery::Curate);
        }
        let pending_query = queries.into_iter().find(|query| query.is_pending(&self.turns))?;
        Some(RunStage::QueryRoles(vec![pending_query]))
    }

    pub fn get_proposed_lessons(&self) -> Vec<LessonDraft> {
        RoleQuery::Retrospective
            .parse_answer(&self.turns, BuilderReport::parse)
            .unwrap_or_default()
            .lessons
    }

    /// Returns the number of failed build turns, capped at the maximum of a lesson's `pain` key.
    pub fn compute_pain_score(&self) -> u32 {
        self.list_all_turns()
            .filter(|turn| turn.is_build() && turn.get_failure().is_some())
            .take(MAX_PAIN as usize)
            .count() as u32
    }

    pub fn list_open_tasks(&self) -> impl DoubleEndedIterator<Item = &TaskState> {
        self.tasks.iter().filter(|task| task.strand.phase == Phase::Open)
    }
}

/// Returns the task that is responsible for a failure that mentions `paths`.
///
/// That is the last of `tasks` to own the first path that has an owner. If no path has an owner, it
/// is the last task that is not a tester, which follows the others and so integrates them. A writer
/// changes no code, so any other builder takes precedence. If all are testers, it is the last task.
pub(super) fn find_responsible_task<'a, 'p>(
    tasks: &[&'a TaskState],
    mut paths: impl Iterator<Item = &'p str>,
) -> Option<&'a TaskState> {
    let find_owner = |path: &str| {
        let path = RepoPath::from(path.trim_start_matches("./"));
        tasks.iter().rfind(|task| {
            task.task.contract.allow.iter().flatten().any(|pattern| pattern.matches(&path))
        })
    };
    let find_fallback = || {
        let builders = || tasks.iter().filter(|task| !task.is_tester());
        let code_builder = builders().rfind(|task| task.task.role != "writer");
        code_builder.or_else(|| builders().next_back()).or(tasks.last())
    };
    paths.find_map(find_owner).or_else(find_fallback).copied()
}
