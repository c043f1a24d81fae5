//! `git team doctor`
//!
//! An error in one check is reported as a diagnostic, and does not prevent the other checks.

mod machine;
mod repository;
mod safeguards;

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::cli::Context;
use crate::model::error::{CommandError, ErrorCode, Exit};
use crate::sys::env;
use crate::sys::fs::log::redact;
use crate::text;
use crate::ui::terminal::output::{self, DIM, ERROR, SUCCESS, StyledLine, WARNING};

#[derive(clap::Args)]
#[command(after_long_help = "\
Checks git, each agent and its login, gh, the installed manual, and whether another git-team is on \
PATH. In a repository, it also checks the policy, the database and the worktrees. It tests the \
sandbox, the guard and the installed hooks with a real violation in a scratch repository. It calls \
no model.

--repair recovers an interrupted command, restores a strand's missing branch or worktree, and \
reinstalls git team's hooks, guard and manual. It deletes no work. Exits 1 if a problem remains.

Examples:
  git team doctor
  git team doctor --repair
  git team doctor --json    for a bug report")]
pub struct Args {
    /// Apply the repairs that are safe to make automatically
    #[arg(long)]
    repair: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Level {
    Ok,
    /// An optional feature is not in use.
    Off,
    Warning,
    Problem,
}

/// A function that repairs a problem and returns a summary of the repair.
type RepairFn<'a> = Box<dyn FnOnce() -> Result<String> + 'a>;

/// The result of one check.
#[derive(Serialize)]
struct Diagnostic<'a> {
    #[serde(rename = "check")]
    check_name: String,
    level: Level,
    message: String,
    hint: Option<String>,
    #[serde(skip)]
    repair: Option<RepairFn<'a>>,
}

impl<'a> Diagnostic<'a> {
    fn new(check_name: &str, level: Level, message: impl AsRef<str>) -> Self {
        let message = redact(message.as_ref());
        Self { check_name: check_name.into(), level, message, hint: None, repair: None }
    }

    fn from_error(check_name: &str, error: &anyhow::Error) -> Self {
        let CommandError { message, hint, .. } = CommandError::from_error(error);
        Self { hint: hint.as_deref().map(redact), ..Self::new(check_name, Level::Problem, message) }
    }

    fn from_result(check_name: &str, result: Result<impl AsRef<str>>) -> Self {
        match result {
            Ok(message) => Self::new(check_name, Level::Ok, message),
            Err(error) => Self::from_error(check_name, &error),
        }
    }

    fn with_level(self, level: Level) -> Self {
        Self { level, ..self }
    }

    fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Attaches `repair` and a hint to run it, unless the level is `Ok` or `Off`.
    fn with_repair(self, repair: impl FnOnce() -> Result<String> + 'a) -> Self {
        match self.level {
            Level::Ok | Level::Off => self,
            Level::Warning | Level::Problem => Self {
                repair: Some(Box::new(repair)),
                ..self.with_hint("git team doctor --repair")
            },
        }
    }
}

impl Args {
    pub fn run(self, context: &Context) -> Result<Exit> {
        if env::is_confined() {
            let message = "cannot run `git team doctor` inside an agent, task or gate \
                           (GIT_TEAM_CONFINED is set)";
            return Err(CommandError::waiting(ErrorCode::Confined, message).into());
        }
        let mut diagnostics = run_checks(context);
        let mut repair_summaries = Vec::new();
        if self.repair && diagnostics.iter().any(|diagnostic| diagnostic.repair.is_some()) {
            let mut repair_failures = Vec::new();
            for Diagnostic { check_name, repair, .. } in diagnostics {
                let Some(run_repair) = repair else { continue };
                match run_repair() {
                    Ok(summary) if repair_summaries.contains(&summary) => {}
                    Ok(summary) => repair_summaries.push(summary),
                    Err(error) => repair_failures.push(Diagnostic::from_error(&check_name, &error)),
                }
            }
            // Run the checks again to verify the repairs.
            diagnostics = run_checks(context);
            diagnostics.extend(repair_failures);
        }
        let problem_count =
            diagnostics.iter().filter(|diagnostic| diagnostic.level == Level::Problem).count();
        let report = json!({
            "ok": problem_count == 0,
            "findings": diagnostics,
            "repaired": repair_summaries,
        });
        context.show_result(&report, |_| {
            for summary in &repair_summaries {
                output::print_result(format!("repaired: {summary}"));
            }
            print_diagnostics(&diagnostics, problem_count);
        });
        Ok(Exit::from_passed(problem_count == 0))
    }
}

fn run_checks(context: &Context) -> Vec<Diagnostic<'_>> {
    let (environment, repository_diagnostics) = repository::check_repository(context);
    let mut diagnostics =
        vec![machine::check_git(), machine::check_executable(), machine::check_manual()];
    diagnostics.extend(machine::check_agents(&environment));
    diagnostics.extend(machine::check_forge_clients(&environment));
    diagnostics.extend(safeguards::check_safeguards(&environment));
    diagnostics.extend(repository_diagnostics);
    diagnostics
}

fn print_diagnostics(diagnostics: &[Diagnostic], problem_count: usize) {
    let name_lengths = diagnostics.iter().map(|diagnostic| diagnostic.check_name.len());
    let name_width = name_lengths.max().unwrap_or(0) + 2;
    let indent = " ".repeat(9 + name_width);
    let indent_lines =
        |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join(&format!("\n{indent}"));
    for Diagnostic { check_name, level, message, hint, .. } in diagnostics {
        let style = match level {
            Level::Ok => SUCCESS,
            Level::Off => DIM,
            Level::Warning => WARNING,
            Level::Problem => ERROR,
        };
        let message = indent_lines(message);
        output::print_result(
            StyledLine::styled(style, format!("{level:<9}"))
                .append(format!("{check_name:<name_width$}{message}")),
        );
        if let Some(hint) = hint.as_ref().filter(|_| output::is_advice_enabled()) {
            output::print_result(StyledLine::styled(
                DIM,
                format!("{indent}try: {}", indent_lines(hint)),
            ));
        }
    }
    output::print_result(match problem_count {
        0 => "\nno problems".to_owned(),
        _ => format!("\n{}", text::format_count(problem_count, "problem")),
    });
}
