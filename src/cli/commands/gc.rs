//! `git team gc`

use anyhow::Result;

use crate::cli::Context;
use crate::engine::admin::gc::{GcOptions, collect_garbage};
use crate::model::error::Exit;
use crate::ui;

const HELP: &str = "\
Deletes pooled worktrees, idle gate checkouts, and logs and undo history older than 30 days. \
Backups from `rm --force` and preserved ignored files are listed, and are deleted only if you pass \
their label to --drop.

Examples:
  git team gc --dry-run
  git team gc --all
  git team gc --drop spike-7";

#[derive(clap::Args)]
#[command(after_long_help = HELP)]
pub struct Args {
    /// Show disk usage and what would be deleted, without deleting it
    #[arg(long, short = 'n')]
    dry_run: bool,
    /// Delete logs and undo history of any age, and cached gate results
    #[arg(long)]
    all: bool,
    /// Permanently delete the backups with these labels
    #[arg(long = "drop", value_name = "LABEL", num_args = 1..)]
    labels_to_delete: Vec<String>,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let Self { dry_run, all, labels_to_delete } = self;
        let options = GcOptions { dry_run, delete_all_history: all, drop_labels: labels_to_delete };
        let disk_usage = collect_garbage(&context.open_engine()?, &options)?;
        context
            .show_result(&disk_usage, |usage| ui::terminal::disk::print_disk_usage(usage, dry_run));
        Ok(Exit::Success)
    }
}
