//! `git team report`

use anyhow::Result;
use serde_json::json;

use crate::cli::Context;
use crate::model::error::Exit;
use crate::model::strand::RunId;
use crate::model::strand::name::StrandName;
use crate::query::strands::find_recorded_strand;
use crate::report::run::{load_run_report, load_strand_reports, load_week_report};
use crate::ui::terminal::{output, report};

#[derive(clap::Args)]
#[command(after_long_help = "\
Prints a Markdown report from the recorded data. It calls no model and has no cost.

Examples:
  git team report            the latest run: its tasks, failures, decisions and cost
  git team report --run 12
  git team report api        a strand's history, its failures and suggested next steps
  git team report --week     the last seven days")]
pub struct Args {
    /// Report on this strand
    #[arg(conflicts_with_all = ["run", "week"])]
    name: Option<StrandName>,
    /// Report on this run [default: the latest]
    #[arg(long, value_name = "N", conflicts_with = "week")]
    run: Option<RunId>,
    /// Summarize the last seven days
    #[arg(long)]
    week: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = context.open_workspace()?;
        let print_markdown = |markdown: String| output::print_result(markdown.trim_end());
        if self.week {
            context.show_paged_result(&load_week_report(&workspace)?, |week_report| {
                print_markdown(report::render_week_report(week_report))
            });
        } else if let Some(name) = &self.name {
            let strand = find_recorded_strand(&workspace, name)?;
            let strand_report = load_strand_reports(&workspace, &[strand])?.remove(0);
            context.show_paged_result(&json!({ "strand": strand_report }), |_| {
                print_markdown(report::render_strand_report(&strand_report))
            });
        } else if let Some(run_id) = self.run.or(workspace.store.find_latest_run()?) {
            context.show_paged_result(&load_run_report(&workspace, run_id)?, |run_report| {
                print_markdown(report::render_run_report(run_report))
            });
        } else {
            context.show_paged_result(&json!({ "run": null }), |_| {
                output::print_result("there has been no run yet")
            });
        }
        Ok(Exit::Success)
    }
}
