//! `git team watch`

use std::io::{IsTerminal, stdin, stdout};

use anyhow::Result;

use crate::cli::Context;
use crate::config::Settings;
use crate::model::error::{CommandError, ErrorCode, Exit};
use crate::ui::terminal::color;
use crate::ui::tui;

const HELP: &str = "\
Shows each strand's state, current action, contract, gates and cost, the event log, and the \
selected strand's transcript, diff and gate logs. Press ? to list the keys, which approve \
requests, send messages, and stop or merge strands. Closing the dashboard does not stop a run.

Examples:
  git team start --plan plan.toml --detach && git team watch";

#[derive(clap::Args)]
#[command(after_long_help = HELP)]
pub struct Args {}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if context.json || !stdin().is_terminal() || !stdout().is_terminal() {
            let message = "watch requires a terminal, and does not support --json";
            return Err(CommandError::usage(ErrorCode::NoTerminal, message)
                .with_hint("git team status --json, or git team log -f")
                .into());
        }
        let engine = context.open_engine()?;
        context.clear_progress();
        // The dashboard must open even if the policy is invalid, so errors fall back to defaults.
        let workspace = &engine.workspace;
        let settings = workspace
            .resolve_target_branch(None)
            .and_then(|branch| workspace.load_settings(&workspace.load_target(&branch)?));
        let is_bell_enabled = settings.unwrap_or_else(|_| Settings::default()).notify.bell;
        tui::set_color_enabled(color::is_enabled_on_stdout());
        tui::run_dashboard(workspace.clone(), is_bell_enabled, &engine.cancel)?;
        Ok(Exit::Success)
    }
}
