//! `git team resume`

use anyhow::Result;
use serde_json::json;

use super::stop::SelectionFlags;
use crate::cli::{Context, follow};
use crate::engine::run::control::{ResumeMode, resume};
use crate::model::error::Exit;
use crate::sys;
use crate::ui::terminal::output;

#[derive(clap::Args)]
#[command(after_long_help = "\
A run continues from its recorded state; attempts and budget already used still count. If several \
runs are unfinished, the latest one that no process is executing is resumed.

With NAME, only that strand is resumed. Without NAME, a strand that you paused or stopped by name \
is not resumed.

Examples:
  git team resume
  git team resume api
  git team resume --run 12 --detach")]
pub struct Args {
    #[command(flatten)]
    selection: SelectionFlags,
    /// Run in the background
    #[arg(short, long)]
    detach: bool,
    /// Run as the background process that `--detach` starts
    #[arg(long, hide = true, requires = "run")]
    background: bool,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let mode = if self.background {
            sys::process::background::detach_from_terminal()?;
            ResumeMode::Background(context)
        } else if self.detach {
            ResumeMode::Detach
        } else {
            ResumeMode::Foreground(context)
        };
        let engine = context.open_engine_for_steering()?;
        match resume(&engine, self.selection.into_selector().as_ref(), mode)? {
            Some(outcome) => follow::show_outcome(context, &engine.workspace, outcome),
            None => {
                context.show_result(&json!({ "run": null }), |_| {
                    output::print_result("nothing to resume")
                });
                Ok(Exit::Success)
            }
        }
    }
}
