//! Finds the paths that decide how work is checked, or that git executes outside the sandbox.
//!
//! The inputs are the target's commit and this clone's git settings, never the checked branch.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::Result;

use super::is_settings_file;
use crate::git::{CHAINED_HOOKS_EXTENSION, Repo};
use crate::model::contract::pattern::Pattern;
use crate::model::contract::protection::{Protection, ProtectionReason};
use crate::model::contract::rules::Rules;
use crate::model::contract::symlinks::resolve_path;
use crate::model::contract::{Contract, scripts};
use crate::model::files::FileReader;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::policy::Policy;
use crate::sys::fs::file;
use crate::text::shell;

/// The names of the hooks that git runs in a clone.
#[rustfmt::skip]
const HOOK_NAMES: &[&str] = &[
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit",
    "prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge",
    "pre-push", "reference-transaction", "pre-auto-gc", "post-rewrite", "sendemail-validate",
    "post-index-change",
];

/// Returns the protections that apply to `contract`, in addition to the patterns of `policy` and
/// the built-in names. `policy_commit` is the commit from which `policy` was loaded.
pub fn find_protections(
    repo: &Repo,
    policy_commit: Oid,
    policy: &Policy,
    contract: &Contract,
) -> Result<Vec<Protection>> {
    let files = repo.open_tree(policy_commit)?;
    let mut protections = scripts::find_gate_protections(&files, policy, contract)?;
    protections.extend(find_git_protections(repo, &files)?);
    protections.extend(find_symlink_targets(&files, policy)?);
    Ok(protections)
}

/// Returns the hooks in the repository, and the scripts that hooks and git's settings execute.
fn find_git_protections(repo: &Repo, files: &dyn FileReader) -> Result<Vec<Protection>> {
    let root = file::resolve_symlinks(repo.main_dir());
    let hooks_directory = repo.resolve_hooks_dir(&root);
    let mut hook_commands = Vec::new();
    let mut hook_paths = Vec::new();
    // The path as configured may contain tracked symlinks, and its target untracked ones.
    let mut add_hook_path = |path: &Path| {
        for path in [path, &file::resolve_symlinks(path)] {
            let relative_path = path.strip_prefix(&root).ok().and_then(Path::to_str);
            hook_paths
                .extend(relative_path.filter(|path| !path.starts_with(".git/")).map(str::to_owned));
        }
    };
    add_hook_path(&hooks_directory);
    let directories =
        [hooks_directory.with_added_extension(CHAINED_HOOKS_EXTENSION), hooks_directory];
    let entries = directories.iter().flat_map(fs::read_dir).flatten().flatten();
    // git also finds a hook in another letter case, if the file system does.
    let hooks = entries.filter_map(|entry| {
        let file_name = entry.file_name();
        Some((entry.path(), HOOK_NAMES.iter().find(|name| file_name.eq_ignore_ascii_case(name))?))
    });
    for (path, name) in BTreeSet::from_iter(hooks) {
        if path.is_symlink() {
            add_hook_path(&path);
        }
        let text = path.is_file().then(|| fs::read_to_string(&path).ok()).flatten();
        hook_commands.extend(text.filter(|text| shell::is_script(name, text)));
    }
    let mut protected_paths = Vec::new();
    for path in hook_paths {
        let resolution = resolve_path(files, &path)?;
        protected_paths.extend(resolution.symlinks);
        let Some(path) = resolution.path else { continue };
        for name in HOOK_NAMES {
            let hook_path =
                if path.is_empty() { (*name).to_owned() } else { format!("{path}/{name}") };
            if files.exists(&hook_path)? {
                hook_commands.push(shlex::try_quote(&format!("./{hook_path}"))?.into_owned());
            }
            // If the hooks directory is the root, only the hooks themselves are protected.
            protected_paths.extend(path.is_empty().then_some(hook_path));
        }
        protected_paths.extend(Some(path).filter(|path| !path.is_empty()));
    }
    let absolute_prefix = format!("{}/", root.display());
    let mut scripts = Vec::new();
    // A hook often runs the tests, which must stay editable. Filters and drivers run during a landing.
    for (commands, includes_sources) in
        [(hook_commands, false), (repo.list_configured_commands(), true)]
    {
        let commands: Vec<_> =
            commands.iter().map(|command| command.replace(&absolute_prefix, "./")).collect();
        scripts.extend(scripts::find_protected_scripts(files, &commands, includes_sources)?);
    }
    let hooks = (protected_paths.into_iter())
        .map(|path| Protection { path: RepoPath::new(path), reason: ProtectionReason::GitHook });
    let scripts =
        scripts.into_iter().map(|path| Protection { path, reason: ProtectionReason::GitScript });
    Ok(hooks.chain(scripts).collect())
}

/// Returns the targets of the protected symlinks at the root, in protected directories, and at the
/// paths that `policy` names. Other directories are not searched, because that would read every
/// tree of the commit in each check.
fn find_symlink_targets(files: &dyn FileReader, policy: &Policy) -> Result<Vec<Protection>> {
    let open_contract = Contract::default();
    let rules = Rules::new(&open_contract, policy, &[]);
    let is_protected = |path: &str| !rules.decide_path(&path.into()).is_allowed();
    let mut pending_paths = files.list_directory("")?;
    let literal_paths = policy.protected.iter().flat_map(Pattern::list_literal_prefixes);
    pending_paths.extend(literal_paths.map(|path| path.as_bstr().to_string()));
    let mut protections = Vec::new();
    while let Some(path) = pending_paths.pop() {
        let symlink = RepoPath::from(path.as_str());
        let is_fully_protected = is_protected(&path);
        if path.is_empty() || !(is_fully_protected || is_settings_file(&symlink)) {
            continue;
        }
        let resolution = resolve_path(files, &path)?;
        if resolution.symlinks.is_empty() {
            let names = files.list_directory(&path)?;
            pending_paths.extend(names.iter().map(|name| format!("{path}/{name}")));
            continue;
        }
        let reason = ProtectionReason::SymlinkTarget(symlink.clone());
        for intermediate_path in resolution.symlinks.into_iter().filter(|other| *other != path) {
            protections.push(Protection {
                path: RepoPath::new(intermediate_path),
                reason: reason.clone(),
            });
        }
        if let Some(target) = resolution.path.filter(|target| !target.is_empty()) {
            let reason = if is_fully_protected {
                reason
            } else {
                ProtectionReason::SettingsSymlinkTarget(symlink)
            };
            protections.push(Protection { path: RepoPath::new(target), reason });
        }
    }
    Ok(protections)
}
