//! `git team triage`

use anyhow::Result;

use crate::cli::Context;
use crate::engine::start::VAGUE_GOAL_HINT;
use crate::model::error::Exit;
use crate::model::run::triage::{Tier, TierOverride};
use crate::query::run_summary::FailureCount;
use crate::query::triage::{EstimatedStep, GoalEstimate, RelatedRun, estimate_goal};
use crate::text;
use crate::ui::terminal::output::{self, BOLD, StyledLine};

#[derive(clap::Args)]
#[command(after_long_help = "\
The tier, from 0 to 3, sets how much review a goal gets. It is estimated from the goal's text and \
the files that it mentions. A goal is planned only if it is risky, if you select tier 2 or 3, or if \
its builder asks for a plan. The command calls no model and has no cost.

Examples:
  git team triage \"move sessions from memory to Redis\"
  git team triage --tier 1 \"rename the login handler\"")]
pub struct Args {
    /// The goal, in plain text
    #[arg(required = true)]
    goal: Vec<String>,
    #[command(flatten)]
    tier: TierFlags,
    /// The branch to read files and roles from [default: the current branch]
    #[arg(long, value_name = "BRANCH")]
    target: Option<String>,
}

#[derive(clap::Args)]
pub struct TierFlags {
    /// Use this tier, from 0 to 3, instead of the estimated one
    #[arg(long, value_name = "N")]
    tier: Option<Tier>,
    /// Run every stage, including the optional ones
    #[arg(long, conflicts_with = "tier")]
    full: bool,
}

impl TierFlags {
    pub fn to_override(&self) -> Option<TierOverride> {
        self.tier.map(TierOverride::Tier).or(self.full.then_some(TierOverride::Full))
    }
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = context.open_workspace()?;
        let commit = match &self.target {
            Some(name) => {
                Some(workspace.load_target(&workspace.resolve_target_branch(Some(name))?)?.tip)
            }
            None => workspace.repo.resolve_head(&workspace.repo.read_head()?)?,
        };
        let commit = commit.unwrap_or_else(|| workspace.repo.get_empty_tree_id());
        let goal = self.goal.join(" ");
        let estimate = estimate_goal(&workspace, &goal, commit, self.tier.to_override())?;
        context.show_result(&estimate, print_estimate);
        Ok(Exit::Success)
    }
}

fn print_estimate(estimate: &GoalEstimate) {
    let assessment = &estimate.assessment;
    output::print_result(
        StyledLine::styled(BOLD, assessment.tier)
            .append(format!(", score {} of 14", assessment.score)),
    );
    for reason in &assessment.reasons {
        output::print_result(format!("  {reason}"));
    }
    if !estimate.mentioned_paths.is_empty() {
        output::print_result(format!("  names {}", text::format_list(&estimate.mentioned_paths)));
    }
    output::print_result("");
    print_steps(&estimate.steps, estimate.max_builders);
    if let Some(similar_runs) = &estimate.similar_run_costs {
        let run_count = text::format_count(similar_runs.run_count, "similar run");
        output::print_result(format!(
            "\n{run_count} here cost a median of ${:.2}",
            similar_runs.median_cost
        ));
    }
    for RelatedRun { run, failure_counts } in &estimate.related_runs {
        output::print_result(format!(
            "\nrun {} was like it: {}",
            run.id,
            text::truncate_to_line(&run.goal, 70)
        ));
        output::print_result(format!("  {}", run.usage));
        for FailureCount { cause: reason, count } in failure_counts.iter().take(3) {
            output::print_result(format!("  {}: {reason}", text::format_count(*count, "time")));
        }
    }
    if !estimate.lessons.is_empty() {
        output::print_result("\nlessons that apply:");
        estimate.lessons.iter().for_each(|title| output::print_result(format!("  {title}")));
    }
    if assessment.is_vague {
        output::print_hint(VAGUE_GOAL_HINT);
    }
}

/// Prints each of `steps` with its roles. A step without roles is the build step.
pub fn print_steps(steps: &[EstimatedStep], max_builders: usize) {
    for step in steps {
        let role_list = match step.roles.as_slice() {
            [] => format!("up to {max_builders} builders at once"),
            roles => roles.join(", "),
        };
        output::print_result(format!("{:<20}{role_list}", step.name));
    }
}
