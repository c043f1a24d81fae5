//! Checks the programs that `git team` depends on, and its own installation.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::repository::Environment;
use super::{Diagnostic, Level};
use crate::agent::{self, Agent};
use crate::cli::commands::setup::{self, InstallPaths};
use crate::git::preference;
use crate::model::policy::{Forge, LandMode, Policy};
use crate::sys::process::command::Command;
use crate::sys::{env, parallel};
use crate::text;
use crate::ui::export::bundle::FileAction;

const LOGIN_CHECK_TIMEOUT: Duration = Duration::from_secs(15);

pub fn check_git() -> Diagnostic<'static> {
    Diagnostic::from_result("git", preference::read_git_version())
}

/// Checks that this executable is the only `git-team` on `PATH`.
///
/// Git and hook managers run the first match on `PATH`.
pub fn check_executable() -> Diagnostic<'static> {
    let new_diagnostic = |level, message: String| Diagnostic::new("git-team", level, message);
    let executable = match env::get_executable_path() {
        Ok(executable) => executable,
        Err(error) => return Diagnostic::from_error("git-team", &error.into()),
    };
    let path_matches: Vec<_> = which::which_all("git-team").into_iter().flatten().collect();
    let other_index = path_matches
        .iter()
        .position(|path| path.canonicalize().is_ok_and(|real_path| real_path != executable));
    let executable = executable.display();
    match other_index.map(|index| (index, path_matches[index].display())) {
        Some((0, other_path)) => {
            new_diagnostic(Level::Problem, format!("git runs {other_path}, and not {executable}"))
                .with_hint("remove it, or put this executable's directory earlier on PATH")
        }
        Some((_, other_path)) => {
            new_diagnostic(Level::Warning, format!("{executable} hides {other_path}"))
                .with_hint("remove the one that you do not want")
        }
        None if path_matches.is_empty() => {
            new_diagnostic(Level::Problem, format!("{executable} is not on PATH"))
                .with_hint("add its directory to PATH, where git looks for it")
        }
        None => {
            let version = env!("CARGO_PKG_VERSION");
            new_diagnostic(Level::Ok, format!("{version}, at {executable}"))
        }
    }
}

/// Checks that the man pages and shell completions are installed and up to date.
pub fn check_manual() -> Diagnostic<'static> {
    let new_diagnostic = |level, message: &str| Diagnostic::new("manual", level, message);
    let bundle = match InstallPaths::find_default() {
        Ok(paths) => paths.build_bundle(),
        Err(error) => return Diagnostic::from_error("manual", &error),
    };
    let operations = bundle.plan_install();
    let has_any_action = |actions: &[FileAction]| {
        operations.iter().any(|operation| actions.contains(&operation.action))
    };
    let is_page_found = setup::is_man_page_found();
    if !has_any_action(&[FileAction::Keep, FileAction::Update]) {
        return if is_page_found == Some(true) {
            new_diagnostic(Level::Ok, "installed system-wide")
        } else {
            new_diagnostic(Level::Off, "no man pages or completion").with_hint("git team setup")
        };
    }
    if has_any_action(&[FileAction::Create, FileAction::Update, FileAction::Remove]) {
        let update_files = move || {
            bundle.apply_operations(&operations)?;
            Ok("the manual is up to date".to_owned())
        };
        return new_diagnostic(Level::Warning, "man pages or completion are out of date")
            .with_repair(update_files);
    }
    if is_page_found == Some(false) {
        new_diagnostic(Level::Warning, "man does not find the pages").with_hint("git team setup")
    } else {
        new_diagnostic(Level::Ok, "man pages and completion are up to date")
    }
}

/// Checks each installed or configured agent.
///
/// A failure is a problem only if a run would select that agent. Otherwise it is a warning.
pub fn check_agents(environment: &Environment) -> Vec<Diagnostic<'static>> {
    let settings = &environment.settings;
    let selected_name = settings.agent.as_deref();
    let custom_names = settings.agents.keys().map(String::as_str);
    let names: BTreeSet<_> = agent::list_installed_agents()
        .into_iter()
        .chain(custom_names)
        .chain(selected_name)
        .collect();
    let policy = Policy { agents: settings.agents.clone(), ..Policy::default() };
    let (untrusted_names, trusted_names): (Vec<_>, Vec<_>) = names
        .into_iter()
        .partition(|name| environment.untrusted_agents.iter().any(|agent| agent == name));
    let results = parallel::map(&trusted_names, &(), |(), name| check_agent(name, &policy));
    let is_any_usable = results.iter().any(Result::is_ok);
    let mut diagnostics = Vec::new();
    for (name, result) in trusted_names.into_iter().zip(results) {
        let is_required =
            selected_name.map_or(!is_any_usable, |selected_name| selected_name == name);
        let mut diagnostic = Diagnostic::from_result(&format!("agent {name}"), result);
        if diagnostic.level == Level::Problem && !is_required {
            diagnostic.level = Level::Warning;
        }
        diagnostics.push(diagnostic);
    }
    for name in untrusted_names {
        let message = "not started, since this repository defines it and is not trusted";
        let diagnostic = Diagnostic::new(&format!("agent {name}"), Level::Warning, message);
        diagnostics.push(diagnostic.with_hint("git team trust"));
    }
    if diagnostics.is_empty()
        && let Err(error) = Agent::resolve(None, &policy)
    {
        // This is only a warning, because manual strands and `run` tasks need no agent.
        diagnostics.push(Diagnostic::from_error("agent", &error).with_level(Level::Warning));
    }
    diagnostics
}

/// Resolves the agent `name`, and returns a description of its status.
fn check_agent(name: &str, policy: &Policy) -> Result<String> {
    Ok(match Agent::resolve(Some(name), policy)?.get_script() {
        Some(script) => {
            format!("runs `{}`, which was not tested", text::truncate_to_line(script, 60))
        }
        None => "installed, and does not ask for a login".to_owned(),
    })
}

/// Checks the login of the forge clients, `gh` and `glab`.
///
/// With [`LandMode::Pr`], it is a problem if none of them is logged in.
pub fn check_forge_clients(environment: &Environment) -> Vec<Diagnostic<'static>> {
    let programs = match environment.settings.forge {
        Some(Forge::Gitlab) => &["glab"][..],
        None if which::which("glab").is_ok() => &["gh", "glab"],
        _ => &["gh"],
    };
    let statuses = parallel::map(programs, &(), |(), program| check_login(program));
    let is_login_missing = environment.land_mode == LandMode::Pr
        && statuses.iter().all(|(level, _)| *level == Level::Off);
    let mut diagnostics = Vec::new();
    for (program, (level, message)) in programs.iter().zip(statuses) {
        let level = if is_login_missing { Level::Problem } else { level };
        let hint = (level != Level::Ok && which::which(program).is_ok())
            .then(|| format!("{program} auth status"));
        diagnostics.push(Diagnostic { hint, ..Diagnostic::new(program, level, message) });
    }
    diagnostics
}

/// Runs `auth status` with the forge client `program`, and returns a level and a message.
fn check_login(program: &str) -> (Level, &'static str) {
    if which::which(program).is_err() {
        return (Level::Off, "not on PATH; only pull requests need it");
    }
    let command = Command::new(program).args(["auth", "status"]).without_agent_credentials();
    match command.output_with_timeout(LOGIN_CHECK_TIMEOUT) {
        Ok(output) if output.status.success() => (Level::Ok, "logged in"),
        Ok(_) => (Level::Off, "not logged in, or offline"),
        Err(_) => (Level::Warning, "timed out or could not be started"),
    }
}
