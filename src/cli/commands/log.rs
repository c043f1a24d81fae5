//! `git team log`

use std::fs;

use anyhow::Result;
use serde_json::json;

use crate::cli::{Context, follow};
use crate::model::error::Exit;
use crate::model::strand::RunId;
use crate::model::strand::name::StrandName;
use crate::query::landings::{load_evidence, load_latest_evidence};
use crate::query::strands::find_recorded_strand;
use crate::store::EventFilter;
use crate::ui;
use crate::ui::terminal::output;

#[derive(clap::Args)]
#[command(after_long_help = "\
Lists events, oldest first, followed by the checks that the latest merge passed.

Examples:
  git team log
  git team log api    include the transcripts of its agent
  git team log --run 12 -n 500
  git team log -f     follow a live run")]
pub struct Args {
    /// Show only this strand, with the transcript of each turn and the checks of its merge
    name: Option<StrandName>,
    /// Show only this run
    #[arg(long, value_name = "N")]
    run: Option<RunId>,
    /// Print new events until no run is live
    #[arg(short, long, conflicts_with = "json")]
    follow: bool,
    /// Maximum number of recent events to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    max_count: u32,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let workspace = context.open_workspace()?;
        let strand =
            self.name.as_ref().map(|name| find_recorded_strand(&workspace, name)).transpose()?;
        if let Some(run_id) = self.run {
            // Fails if the run does not exist.
            workspace.load_run(run_id)?;
        }
        let filter = EventFilter {
            strand: self.name,
            run: self.run,
            after_id: 0,
            limit: Some(self.max_count),
        };
        if self.follow {
            follow::follow_events(&workspace, filter, output::print_result)?;
            return Ok(Exit::Success);
        }
        let events = workspace.store.list_events(&filter)?;
        let turns = match (&strand, self.run) {
            (Some(strand), _) => workspace.store.list_strand_turns(strand.id)?,
            (None, Some(run_id)) => workspace.store.list_run_turns(run_id)?,
            (None, None) => Vec::new(),
        };
        let strands = match self.run.filter(|_| strand.is_none()) {
            Some(run_id) => workspace.store.list_run_strands(run_id)?,
            None => Vec::from_iter(strand.clone()),
        };
        let evidence = match (&strand, self.run) {
            (None, None) => load_latest_evidence(&workspace)?,
            _ => load_evidence(&workspace, &strands)?,
        };
        let report = json!({ "events": events, "turns": turns, "evidence": evidence });
        context.show_paged_result(&report, |_| {
            if events.is_empty() {
                output::print_result("nothing has happened yet");
            }
            for event in &events {
                output::print_result(ui::terminal::log::render_logged_event(event));
            }
            let strand_id = strand.as_ref().map(|strand| strand.id);
            for turn in turns.iter().filter(|turn| turn.strand == strand_id) {
                let transcript =
                    fs::read(workspace.store.get_transcript_path(turn.id)).unwrap_or_default();
                output::print_result("");
                ui::terminal::log::print_turn(turn, &String::from_utf8_lossy(&transcript));
            }
            for record in &evidence {
                output::print_result("");
                ui::terminal::merge::print_evidence(record);
            }
        });
        Ok(Exit::Success)
    }
}
