//! Reads the user's git configuration through the git binary. No repository is required.

use super::binary::{self, run_git};
use crate::sys::env;
use crate::sys::process::command::Command;

fn build_command() -> Command {
    let variable_names = ["GIT_CONFIG_PARAMETERS", "GIT_CONFIG_COUNT", "GIT_DIR"].into_iter();
    let variables = variable_names.filter_map(|name| Some((name, env::get_var(name)?)));
    variables.fold(Command::new("git"), |command, (name, value)| command.env(name, value))
}

pub fn read_config_value(key: &str) -> Option<String> {
    run_git(build_command().args(["config", "--get", key])).ok()
}

/// Returns true if `value` is one of git's literals for boolean false.
pub fn is_false(value: &str) -> bool {
    ["false", "no", "off", "0"].iter().any(|literal| value.eq_ignore_ascii_case(literal))
}

/// Returns the pager's shell command, or `None` if paging is disabled.
pub fn read_pager_command() -> Option<String> {
    // For any other value of `pager.team`, git has already started the pager.
    if read_config_value("pager.team").is_some_and(|value| is_false(&value)) {
        return None;
    }
    let pager_command = run_git(build_command().args(["var", "GIT_PAGER"])).ok()?;
    (!matches!(pager_command.as_str(), "" | "cat")).then_some(pager_command)
}

/// Returns the output of `git version`. Fails if git is missing or too old.
pub fn read_git_version() -> anyhow::Result<String> {
    binary::require_git_version()?;
    run_git(build_command().arg("version"))
}
