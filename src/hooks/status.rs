//! Determines whether each hook checks contracts in a checkout. It reads files and runs nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde::Serialize;

use super::Hook;
use super::install::is_managed_hook;
use crate::git::Repo;

/// For each hook manager, a string that identifies its generated hooks, and its config files.
const MANAGER_CONFIG_FILES: &[(&str, &[&str])] = &[
    ("pre-commit.com", &[".pre-commit-config.yaml"]),
    ("lefthook", &["lefthook.yml", "lefthook.yaml", ".lefthook.yml", "lefthook-local.yml"]),
];

#[derive(Debug, Clone, Serialize)]
pub struct HookStatus {
    pub hook: Hook,
    #[serde(rename = "fires")]
    pub is_active: bool,
    /// The path of the file that runs the contract check, or the reason why the hook is inactive.
    #[serde(rename = "why")]
    pub detail: String,
}

/// Returns the status of each hook in the checkout at `root`. With a relative `core.hooksPath`, the
/// result differs between worktrees.
pub fn list_hook_statuses(repo: &Repo, root: &Path) -> Vec<HookStatus> {
    let hooks_directory = repo.resolve_hooks_dir(root);
    let read_status = |hook| match find_checking_file(hook, &hooks_directory, root) {
        Ok(path) => HookStatus { hook, is_active: true, detail: path },
        Err(reason) => HookStatus { hook, is_active: false, detail: reason },
    };
    Hook::ALL.map(read_status).into()
}

fn find_checking_file(hook: Hook, hooks_directory: &Path, root: &Path) -> Result<String, String> {
    let script_path = hooks_directory.join(hook.to_string());
    let display_path = script_path.display();
    let metadata = script_path.metadata().map_err(|_| format!("there is no {display_path}"))?;
    if metadata.permissions().mode() & 0o111 == 0 {
        return Err(format!("{display_path} is not executable"));
    }
    let text = fs::read(&script_path).unwrap_or_default();
    let mut files = vec![script_path.clone()];
    if hooks_directory.ends_with("_") {
        files.push(hooks_directory.with_file_name(hook.to_string()));
    }
    for (_, config_files) in
        MANAGER_CONFIG_FILES.iter().filter(|(marker, _)| text.contains_str(marker))
    {
        files.push(script_path.with_added_extension("legacy"));
        files.extend(config_files.iter().map(|config_file| root.join(config_file)));
    }
    let hook_command = format!("team hooks run {hook}");
    let runs_hook_command =
        |line: &[u8]| line.contains_str(&hook_command) && !line.trim_start().starts_with(b"#");
    let runs_check = |file: &&PathBuf| {
        is_managed_hook(file)
            || fs::read(file).is_ok_and(|text| text.lines().any(runs_hook_command))
    };
    match files.iter().find(runs_check) {
        Some(file) => Ok(file.display().to_string()),
        None => Err(format!("{display_path} does not run `{}`", hook.format_command())),
    }
}
