//! Instructions for the stages that precede the build.

use crate::model::run::config::RunConfig;
use crate::model::run::plan::{Task, TaskWork};
use crate::model::run::triage::Tier;
use crate::model::session::role::Role;
use crate::prompt::contract::format_code_spans;
use crate::prompt::fence::fence_data;
use crate::prompt::render_bullets;

const PLAN_FORMAT: &str = "\
Each task becomes a branch with a builder of its own, who sees the goal, an outline of the plan and \
its own task, and nothing of your reasoning. The keys of a task:

- `name`: short, of lower-case letters, digits and `-`.
- `role`: a builder's name.
- `prompt`: a first line that sums up the task, then what to build, where, its edge cases and its tests.
- `allow`: the paths that the task owns, its tests and new files included. Required. No other \
task may change them.
- `shared`: paths that several tasks add a line or two to: manifests (a lockfile follows its \
manifest), module lists, route tables. List them in `shared` of each such task, and in nobody's `allow`.
- `after`: the tasks whose code this one needs. It starts from their results once they are green.
- `interfaces`: the exact signatures, routes or formats that it provides. Tasks `after` it are shown \
them too; a task that uses them without being `after` it needs the same text.
- `read`: files to read first. `do_not`: tempting mistakes. `forbid`: exceptions to `allow`.
- `max_files`, `max_lines` (added plus deleted): optional caps; allow twice your estimate.
- `done_when`: optional; one shell command that tests this task and fails until it is done. \
New tests that no gate runs need one.
- `grant`: protected paths that it must change: CI workflows, the scripts and Makefiles that gates \
run, lint and test settings. A person has to approve each, so avoid it. `.team/` can never change.
- `may_remove_tests`: paths where deleting or skipping tests is part of the job.

Patterns start at the repository's root: `*` stays within a directory, `**` crosses directories, `{a,b}` \
expands, a directory covers what is in it, and there is no `!`.

Code checks the plan. No path may match the `allow` of two tasks unless `after` orders them, and \
`after` may have no cycle. Each task must pass the project's gates with only its own work and that \
of the tasks before it.";

pub const PLAN_REVISION_NOTICE: &str = "\
Revise the last draft for any objections and amendments above. Keep what they do not concern, and \
answer with the whole plan.";

pub fn render_research_request() -> String {
    "Find out what the planner of this goal needs to know. Do not write the plan.".into()
}

/// Returns the request for acceptance criteria. If `is_unattended`, the agent must record
/// assumptions instead of asking questions.
pub fn render_interview_request(is_unattended: bool) -> String {
    let ambiguity_instructions = if is_unattended {
        "Nobody can be asked, so leave `questions` empty. Wherever the goal is unclear, take the \
         smallest reasonable reading and write it in `assumptions`."
    } else {
        "Put in `questions`, at most five, what the code cannot tell you and would change what is \
         built, each with the answer that you recommend. Write smaller decisions in `assumptions`."
    };
    format!("Write the acceptance criteria for the goal of the run. {ambiguity_instructions}")
}

pub fn render_plan_request(config: &RunConfig, max_builders: usize, builders: &[&Role]) -> String {
    let mut parts = vec![
        format!(
            "Plan the goal of the run, in as few tasks as it needs. Up to {max_builders} builders \
             work at once."
        ),
        PLAN_FORMAT.into(),
        render_builders(builders),
    ];
    if config.spec.is_some() {
        parts.push(
            "Give each task `covers`: the ids of the requirements above that it builds or tests. \
             Its builder is shown those and no others. Every id must be in some task's `covers`; \
             one that the code meets already goes to the task that tests it."
                .into(),
        );
    }
    if config.is_bootstrap {
        parts.push(
            "The repository is empty. Its first task sets the project up, with one passing test, \
             and every other task comes `after` it. Its `allow` must cover the manifest and every \
             settings file, and needs no `grant`."
                .into(),
        );
    }
    let qa_condition = if config.has_selected_tier(Tier::T3) {
        "Include one `qa` task."
    } else {
        "Each builder tests its own work. Add a `qa` task only for behaviour that spans tasks and that \
         none of them can test, and give that reason in its prompt."
    };
    parts.push(format!(
        "{qa_condition} It tests the goal from outside, owns test files of its own and comes `after` \
         the tasks that it tests."
    ));
    if config.get_planning_options().is_some_and(|planning| planning.detailed) {
        parts.push(
            "Put the complete code in each `prompt`, file by file and tests included, so that its \
             builder has nothing left to design."
                .into(),
        );
    }
    parts.join("\n\n")
}

fn render_builders(builders: &[&Role]) -> String {
    let roles = builders.iter().map(|role| format!("`{}`: {}", role.name, role.summary));
    format!("The builders:\n\n{}", render_bullets(roles))
}

/// Returns the request for tasks that fix the verifier's findings on paths that no task owns.
pub fn render_extension_request(builders: &[&Role]) -> String {
    format!(
        "The plan above is built, and the verifier found that the goal needs changes to paths that \
         no task owns. This checkout holds the target, without the run's work. Give only the tasks \
         to add, usually one, with new names. Each starts from the work of all existing tasks, so \
         leave those out of `after`, and list a path that they own in `shared`. If the existing \
         tasks can fix the findings in their own paths, give no tasks and say why in \
         `questions`.\n\n{PLAN_FORMAT}\n\n{}",
        render_builders(builders)
    )
}

pub fn render_replan_request(errors: &str) -> String {
    format!(
        "Your plan was not accepted:\n\n{}\n\nMend each fault, keep what was sound, and answer with \
         the whole plan again.",
        fence_data(errors)
    )
}

/// What a plan's reviewer must do with the acceptance criteria.
#[derive(Debug, Clone, Copy)]
pub enum CriteriaRequest {
    Keep,
    Write,
    Update,
}

pub fn render_plan_review_request(criteria_request: CriteriaRequest) -> String {
    let criteria = match criteria_request {
        CriteriaRequest::Keep => "",
        CriteriaRequest::Write => {
            "First write the acceptance criteria, from the goal and the code and not from the plan. Builders, \
             reviewers and the verifier get them, and your assumptions, word for word. "
        }
        CriteriaRequest::Update => {
            "First give all acceptance criteria and assumptions again, corrected for the user's \
             amendments. Yours replace those above. "
        }
    };
    format!(
        "{criteria}Review the proposed plan against the goal and the code, as your role describes. \
         Names, cycles and overlapping paths have been checked already. Open each `issue` with the \
         name of its task, or with `plan:`. Ask for changes only where building this plan would fail or miss the goal."
    )
}

pub fn render_plan_choice_request(plan_count: usize) -> String {
    format!(
        "Above are {plan_count} plans for the goal, numbered from 1. Check them against the code and \
         choose one. It must meet the whole goal and be buildable as written; after that, prefer \
         less new code, then a shorter chain of `after`. Give your reason in `summary`."
    )
}

pub fn render_split_request(task: &Task) -> String {
    let (TaskWork::Prompt(description) | TaskWork::Run(description)) = &task.work;
    let paths = task.contract.allow.as_deref().map(format_code_spans);
    let scope_clause = paths.map(|paths| format!(", all within {paths}")).unwrap_or_default();
    format!(
        "The task `{}` is blocked. It was:\n\n{}\n\nPropose two to four smaller tasks that together \
         do the same{scope_clause}, with new names, and that avoid what stopped it. If its size was not \
         the trouble, give no tasks and ask in `questions` for what is needed.\n\n{PLAN_FORMAT}",
        task.name,
        fence_data(description)
    )
}

pub fn render_goal_refinement_request() -> String {
    "The goal of the run is vague. After a quick look at the repository, reword it in one or two \
     sentences that say what changes, where, and how to tell that it is done. Keep the user's \
     intent and add no scope. It will be shown as a suggestion. Write no criteria and ask nothing."
        .into()
}
