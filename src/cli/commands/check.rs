//! `git team check`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use super::contract::resolve_repo_path;
use crate::cli::Context;
use crate::forge::{CiPullRequest, Forge};
use crate::git::Repo;
use crate::model::error::{CommandError, ErrorCode, Exit};
use crate::model::strand::name::{Branch, StrandName};
use crate::query::check::range::{self, ContractFile};
use crate::query::check::{CheckReport, check_strands};
use crate::sys::env;
use crate::ui;
use crate::ui::export::{self, github};
use crate::ui::terminal::{color, output};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("commits").args(["base", "ci"]).conflicts_with("names"))]
#[command(after_long_help = "\
Runs no gates or other commands from the repository. With --base or --ci, it needs no local state \
and reads the policy from the base commit. Exits 1 on a violation, 2 if the contract is invalid or \
missing, and 128 if the check cannot run.

Examples:
  git team check api
  git team check --base origin/main --head HEAD --contract ../docs-only.toml
  git team check --ci --format sarif --output contracts.sarif")]
pub struct Args {
    /// The strands to check [default: the current strand, or else all]
    names: Vec<StrandName>,
    /// Check a commit that will be merged into this revision
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// The commit to check [default: HEAD]
    #[arg(long, value_name = "REV", requires = "base", conflicts_with = "ci")]
    head: Option<String>,
    /// The branch whose contracts apply [default: the branch given as --head]
    #[arg(long, value_name = "NAME", requires = "base", conflicts_with = "ci")]
    branch: Option<String>,
    /// Check the pull request of the current GitHub Actions or GitLab CI job
    #[arg(long)]
    ci: bool,
    /// Check against the contract in this file
    #[arg(long, value_name = "FILE", requires = "commits")]
    contract: Option<PathBuf>,
    /// The report format [default: github with --ci on GitHub Actions, otherwise text]
    #[arg(long)]
    format: Option<Format>,
    /// Write the report to this file, and print the default format to stdout
    #[arg(long, short = 'o', value_name = "FILE", requires = "format")]
    output: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// GitHub Actions annotations and a step summary
    Github,
    Sarif,
    Junit,
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        let stdout_format = self.select_stdout_format(context)?;
        let checks = self.run_checks().inspect_err(|error| match stdout_format {
            Format::Github => {
                output::print_raw(github::render_error(&CommandError::from_error(error)).as_bytes())
            }
            Format::Json if !context.json => {
                output::print_json_error(&CommandError::from_error(error))
            }
            _ => {}
        })?;
        if let Some((path, format)) = self.output.as_ref().zip(self.format) {
            std::fs::write(path, render_checks(format, &checks))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        match stdout_format {
            Format::Text => ui::terminal::check::print_checks(&checks),
            format => output::print_raw(render_checks(format, &checks).as_bytes()),
        }
        if let Some(path) =
            env::get_var("GITHUB_STEP_SUMMARY").filter(|_| stdout_format == Format::Github)
        {
            let file = std::fs::OpenOptions::new().append(true).create(true).open(&path);
            let summary = github::render_summary(&checks);
            if let Err(error) = file.and_then(|mut file| file.write_all(summary.as_bytes())) {
                output::print_warning(format!("cannot write the step summary to {path}: {error}"));
            }
        }
        Ok(Exit::from_passed(checks.is_success()))
    }

    fn select_stdout_format(&self, context: &Context) -> Result<Format, CommandError> {
        Ok(match self.format.filter(|_| self.output.is_none()) {
            Some(format) if context.json && format != Format::Json => {
                let message = "--json and --format cannot both write to stdout";
                return Err(
                    CommandError::usage(ErrorCode::Usage, message).with_hint("add --output FILE")
                );
            }
            Some(format) => format,
            None if context.json => Format::Json,
            None if self.ci && Forge::from_ci_env() == Some(Forge::Github) => Format::Github,
            None => Format::Text,
        })
    }

    fn run_checks(&self) -> Result<CheckReport> {
        let mut repo = Repo::discover().inspect(color::init_from_repo)?;
        if self.base.is_none() && !self.ci {
            return check_strands(repo, &self.names);
        }
        let contract_file = self.contract.as_deref().map(|path| locate_contract_file(&repo, path));
        let Some(base) = &self.base else {
            let pull_request = CiPullRequest::from_ci_job(&mut repo)?;
            return range::check_pull_request(&repo, &pull_request, contract_file.as_ref());
        };
        let head = self.head.as_deref().unwrap_or("HEAD");
        let branch = self.branch.as_deref().map(Branch::from_name);
        range::check_revisions(&repo, (base, head), branch, contract_file.as_ref())
    }
}

/// Finds the repository paths of the contract file at `path`, both as given and with symlinks
/// resolved.
fn locate_contract_file<'a>(repo: &Repo, path: &'a Path) -> ContractFile<'a> {
    let candidate_paths = [path.to_owned()].into_iter().chain(path.canonicalize());
    let repo_paths = candidate_paths.flat_map(|candidate| resolve_repo_path(repo, &candidate));
    ContractFile { path, repo_paths: repo_paths.collect() }
}

fn render_checks(format: Format, checks: &CheckReport) -> String {
    match format {
        Format::Text => ui::terminal::check::render_plain_text(checks),
        Format::Json => output::to_json_line(checks),
        Format::Github => {
            let [stop_command, resume_command] = github::generate_stop_commands();
            format!(
                "{stop_command}\n{}{resume_command}\n{}",
                ui::terminal::check::render_plain_text(checks),
                github::render_annotations(checks)
            )
        }
        Format::Sarif => export::render_sarif(checks),
        Format::Junit => export::render_junit(checks),
    }
}
