//! The guard for Claude Code sessions that the user starts.
//!
//! It is a plugin in a separate directory under the user's `skills` directory, so installing it
//! adds no file to a worktree and does not modify the user's settings.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use crate::sys::env;
use crate::sys::fs::file;

const MANIFEST_PATH: &str = ".claude-plugin/plugin.json";
const GUARDED_TOOL_PATTERN: &str = "Bash|PowerShell|Monitor|Edit|MultiEdit|Write|NotebookEdit";

pub struct ClaudePlugin {
    pub directory: PathBuf,
}

impl ClaudePlugin {
    pub fn from_claude_home() -> Result<Self> {
        let home = super::find_claude_home().context("cannot find the home directory; set HOME")?;
        Ok(Self { directory: home.directory().join("skills/git-team-guard") })
    }

    pub fn is_installed(&self) -> bool {
        self.directory.join(MANIFEST_PATH).is_file()
    }

    /// Reads the installed command that Claude Code runs before each tool call.
    pub fn read_hook_command(&self) -> Result<String> {
        let path = self.directory.join(MANIFEST_PATH);
        let manifest: Option<serde_json::Value> = serde_json::from_slice(&fs::read(&path)?).ok();
        let command = manifest
            .as_ref()
            .and_then(|manifest| manifest.pointer("/hooks/PreToolUse/0/hooks/0/command")?.as_str());
        command
            .map(String::from)
            .with_context(|| format!("{} contains no hook command", path.display()))
    }

    /// Writes the plugin manifest. The hook runs in all of the user's projects, so unlike a turn's
    /// guard it blocks nothing if the `git-team` executable is missing.
    pub fn install(&self) -> Result<()> {
        let program = env::get_executable_path()?.display().to_string();
        let program = shlex::try_quote(&program)?;
        let command = format!(r#"p={program}; [ -x "$p" ] || p=git-team; exec "$p" guard"#);
        let hook = json!({"matcher": GUARDED_TOOL_PATTERN, "hooks": [{"type": "command", "command": command}]});
        let manifest = json!({
            "name": "git-team-guard",
            "description": "Keeps a session in a strand of git team within its contract",
            "hooks": {"PreToolUse": [hook]},
        });
        let path = self.directory.join(MANIFEST_PATH);
        (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&path, format!("{manifest:#}\n")))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Removes only the file and directories that [`Self::install`] created.
    pub fn uninstall(&self) -> Result<()> {
        let path = self.directory.join(MANIFEST_PATH);
        file::remove(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        let _ = path
            .ancestors()
            .skip(1)
            .take(2)
            .try_for_each(|directory: &Path| fs::remove_dir(directory));
        Ok(())
    }
}
