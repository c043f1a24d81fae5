//! Makes pnpm use the user's store. Unconfigured, it tests whether it can hard-link into its home
//! directory, which a job cannot write, and then creates a store in each checkout.

use std::fs;
use std::path::{Path, PathBuf};

use super::caches::{self, list_locations};
use super::hosts::read_text;
use super::{Sandbox, canonicalize_existing_prefix};
use crate::sys::process::command::Command;
use crate::sys::{env, platform};

/// The programs that run pnpm.
pub(super) const PNPM_PROGRAMS: &str = "pnpm corepack npx";
pub(super) const PNPM_CACHE_LOCATION: &str = "$CACHE/pnpm";

const STORE_VARIABLES: &str =
    "$pnpm_config_store_dir $PNPM_CONFIG_STORE_DIR $npm_config_store_dir $NPM_CONFIG_STORE_DIR";
const CONFIG_LOCATIONS: &str = "\
    $CONFIG/pnpm/config.yaml $CONFIG/pnpm/rc ~/Library/Preferences/pnpm/config.yaml \
    ~/Library/Preferences/pnpm/rc ~/.npmrc";

/// Returns the store that the user's own pnpm uses.
pub(super) fn find_store() -> Option<PathBuf> {
    let configured_stores = list_locations(CONFIG_LOCATIONS)
        .filter_map(|path| read_store_setting(&path))
        .filter(|store| store.is_absolute());
    let default_stores =
        list_locations(platform::PNPM_HOME_LOCATIONS).map(|home| home.join("store"));
    list_locations(STORE_VARIABLES).chain(configured_stores).chain(default_stores).next()
}

/// Returns the value of `store-dir` in an INI file, or of `storeDir` in a YAML file.
fn read_store_setting(path: &Path) -> Option<PathBuf> {
    read_text(path).trim_start_matches('\u{feff}').lines().find_map(|line| {
        let (key, value) = line.split_once(['=', ':'])?;
        let value = value.trim().trim_matches(['"', '\'']);
        ["store-dir", "storeDir"].contains(&key.trim()).then(|| env::expand_home(value))
    })
}

impl Sandbox {
    pub(super) fn configure_pnpm(&self, mut command: Command) -> Command {
        let is_cache = |path: &PathBuf| {
            caches::prepare_cache_paths().contains(&canonicalize_existing_prefix(path))
                && !self.is_in_repository(path)
        };
        // pnpm installs a pinned `packageManager` into its home directory. The user's has their
        // global programs, so jobs get another one.
        if let Some(cache) = list_locations(PNPM_CACHE_LOCATION).find(is_cache) {
            command = command.env("PNPM_HOME", cache.join("git-team-home"));
        }
        let has_project_store = [".npmrc", "pnpm-workspace.yaml"].iter().any(|name| {
            read_store_setting(&self.worktree.join(name)).is_some_and(|store| store.is_relative())
        });
        let Some(store) = find_store().filter(|store| is_cache(store) && !has_project_store) else {
            return command;
        };
        // pnpm 10 reads only npm's variables, and npm warns about those that it does not know.
        let npm_prefix = is_pnpm_project(&self.worktree).then_some("npm");
        for prefix in ["pnpm"].into_iter().chain(npm_prefix) {
            command = command.env(format!("{prefix}_config_store_dir"), &store);
            // Through a hard link, an edit in `node_modules` would change the store.
            command =
                command.env(format!("{prefix}_config_package_import_method"), "clone-or-copy");
        }
        command
    }
}

/// Returns true if `worktree` or one of its direct subdirectories has a file that only pnpm uses.
fn is_pnpm_project(worktree: &Path) -> bool {
    let entries = fs::read_dir(worktree).into_iter().flatten().flatten();
    let mut directories =
        [worktree.to_owned()].into_iter().chain(entries.map(|entry| entry.path()));
    directories.any(|directory| {
        ["pnpm-lock.yaml", "pnpm-workspace.yaml"].iter().any(|name| directory.join(name).exists())
    }) || read_text(&worktree.join("package.json")).contains("\"pnpm@")
}
