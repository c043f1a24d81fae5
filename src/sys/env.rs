//! This process's environment.

use std::ffi::OsString;
use std::path::PathBuf;

/// Returns the value of the environment variable `name`, or `None` if it is unset or empty.
pub fn get_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Returns the names of all environment variables.
pub fn list_var_names() -> impl Iterator<Item = String> {
    std::env::vars_os().filter_map(|(name, _)| name.into_string().ok())
}

/// Returns the name and value of each environment variable, with invalid UTF-8 in a value replaced.
pub fn list_vars() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| {
        Some((name.into_string().ok()?, value.to_string_lossy().into_owned()))
    })
}

/// Returns the name and value of each environment variable, unchanged.
pub fn list_os_vars() -> impl Iterator<Item = (OsString, OsString)> {
    std::env::vars_os()
}

pub fn get_home_dir() -> Option<PathBuf> {
    std::env::home_dir()
}

/// Returns the directory for the user's state that belongs to no single repository.
pub fn get_user_state_dir() -> Option<PathBuf> {
    let directory = get_var("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(directory.or_else(|| Some(get_home_dir()?.join(".local/state")))?.join("git-team"))
}

/// Returns the directory for what clean filters removed from backups, which may be a secret.
pub fn get_unfiltered_root() -> Option<PathBuf> {
    Some(get_user_state_dir()?.join("unfiltered"))
}

/// Returns `path` with a leading `~` expanded to the home directory.
pub fn expand_home(path: &str) -> PathBuf {
    let path = PathBuf::from(path);
    match (path.strip_prefix("~"), get_home_dir()) {
        (Ok(relative_path), Some(home)) => home.join(relative_path),
        _ => path,
    }
}

/// The environment variable that is set for every process of a job.
pub const CONFINED_VAR: &str = "GIT_TEAM_CONFINED";

/// Returns true if an agent, task or gate started this process. Such a process must not act with
/// the user's authority.
pub fn is_confined() -> bool {
    get_var(CONFINED_VAR).is_some()
}

/// The value of [`CONFINED_VAR`] for a chat's supervisor agent, which may run steering commands.
pub const SUPERVISOR_MODE: &str = "supervisor";

/// The variables that Claude Code, Codex and Gemini CLI set for their shell commands. `CLAUDECODE`
/// is omitted, because an IDE extension also sets it in the user's own terminal.
pub const AGENT_SHELL_VARS: [&str; 3] =
    ["CLAUDE_CODE_CHILD_SESSION", "CODEX_THREAD_ID", "GEMINI_CLI"];

/// Returns the first of [`AGENT_SHELL_VARS`] that is set.
pub fn find_agent_shell_var() -> Option<&'static str> {
    AGENT_SHELL_VARS.into_iter().find(|name| get_var(name).is_some())
}

/// Returns the path by which another program can run this executable, even after an upgrade has
/// replaced the file.
pub fn get_executable_path() -> std::io::Result<PathBuf> {
    let path = std::env::current_exe()?;
    let original_path = path.to_str().and_then(|path| path.strip_suffix(" (deleted)"));
    Ok(original_path.map_or_else(|| path.clone(), PathBuf::from))
}
