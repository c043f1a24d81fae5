//! Installs and removes the git hooks and the guard for Claude Code. Only the user may do either.

use std::path::PathBuf;

use anyhow::Result;

use crate::agent::ClaudePlugin;
use crate::engine::Engine;
use crate::engine::caller::Caller;
use crate::git::Repo;
use crate::hooks::{self, HookChange};
use crate::sys::env;

pub struct GuardChange {
    pub directory: PathBuf,
    pub was_installed: bool,
}

/// Installs the git hooks in `repo`. It takes no engine, so that `doctor --repair` can use it in a
/// repository whose state is damaged.
pub fn install_git_hooks(repo: &Repo) -> Result<Vec<HookChange>> {
    Caller::detect().require_user()?;
    hooks::install_hooks(repo, &env::get_executable_path()?)
}

pub fn uninstall_git_hooks(engine: &Engine) -> Result<Vec<HookChange>> {
    hooks::uninstall_hooks(engine.repo())
}

/// Installs the guard if `is_enabled`, and removes it otherwise.
pub fn set_claude_guard(is_enabled: bool) -> Result<GuardChange> {
    Caller::detect().require_user()?;
    let plugin = ClaudePlugin::from_claude_home()?;
    let was_installed = plugin.is_installed();
    if is_enabled {
        plugin.install()?;
    } else {
        plugin.uninstall()?;
    }
    Ok(GuardChange { directory: plugin.directory.clone(), was_installed })
}
