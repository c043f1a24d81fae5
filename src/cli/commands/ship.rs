//! `git team ship`

use anyhow::Result;
use serde_json::json;

use crate::cli::Context;
use crate::engine::publish::ship::{ShipOptions, ShipReport, ship_strands};
use crate::model::error::Exit;
use crate::model::strand::name::StrandName;
use crate::ui;

const ABOUT: &str = "\
Push strands and open their pull request

The strands of a run are merged onto the fetched upstream branch, checked together by the gates, \
and pushed with their contracts. The description is generated from the run's records. On GitHub or \
GitLab, your gh or glab opens the pull request; on any other remote, the branch is only pushed. \
Run the command again to push later changes, show the CI checks, and remove merged strands.

Exits 1 if a strand was rejected, even if others were shipped.";

const EXAMPLES: &str = "\
Examples:
  git team ship               one pull request for each run's green strands
  git team ship --split       one for each strand, stacked where they depend on each other
  git team ship api --dry-run";

#[derive(clap::Args)]
#[command(long_about = ABOUT, after_long_help = EXAMPLES)]
pub struct Args {
    /// The strands to ship [default: every green or shipped strand]
    names: Vec<StrandName>,
    /// Open a pull request for each strand
    #[arg(long)]
    split: bool,
    /// Run the gates and show the pull requests, but do not push
    #[arg(short = 'n', long)]
    dry_run: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { names, split, dry_run } = self;
        let engine = context.open_engine()?;
        let mut report = ShipReport::default();
        if let Err(error) =
            ship_strands(&engine, &names, ShipOptions { split, dry_run }, context, &mut report)
        {
            context.clear_progress();
            if !context.json {
                for shipment in &report.shipped {
                    ui::terminal::ship::print_shipped_branch(shipment, dry_run);
                }
            }
            return Err(error);
        }
        let mut report_json = json!(report);
        report_json["dry_run"] = dry_run.into();
        context
            .show_result(&report_json, |_| ui::terminal::ship::print_ship_report(&report, dry_run));
        ui::terminal::merge::print_deleted_directory_hint(engine.repo());
        Ok(Exit::from_passed(report.rejected.is_empty()))
    }
}
