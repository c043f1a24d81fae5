//! Loads the user's own secrets: the values in this process's secret variables, in the env files at
//! the root of the user's checkout, and in the env files that are copied into worktrees.
//!
//! The set is global to the process, so that every log, prompt and message is masked with it. Only
//! the paths of the files are ever stored.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::env;
use super::fs::file;
use crate::text::secret::{KnownSecret, KnownSecrets, dotenv};

/// The file in the state directory that lists the copied env files, relative to the checkout.
const COPIED_LIST_FILE: &str = "env-files";

/// The size above which an env file is not read.
const MAX_ENV_FILE_BYTES: u64 = 1 << 20;

struct Registry {
    /// The user's checkout and the state directory.
    directories: Option<(PathBuf, PathBuf)>,
    cached_secrets: Option<Arc<KnownSecrets>>,
}

fn lock_registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { directories: None, cached_secrets: None });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Selects the repository whose env files are read. Nothing is read until a secret is needed.
pub fn set_repository(user_checkout: &Path, state_directory: &Path) {
    let directories = Some((user_checkout.to_owned(), state_directory.to_owned()));
    let mut registry = lock_registry();
    if registry.directories != directories {
        *registry = Registry { directories, cached_secrets: None };
    }
}

pub(super) fn get_state_directory() -> Option<PathBuf> {
    lock_registry().directories.as_ref().map(|(_, state_directory)| state_directory.clone())
}

/// Records the env files among the copied `paths`, and makes the next load read all files again.
pub fn record_copied_files<'a>(paths: impl Iterator<Item = &'a Path>) -> std::io::Result<()> {
    let mut registry = lock_registry();
    let Some((_, state_directory)) = registry.directories.clone() else { return Ok(()) };
    let mut listed_paths = read_copied_list(&state_directory);
    let listed_count = listed_paths.len();
    for path in paths.filter(|path| has_env_file_name(path)) {
        registry.cached_secrets = None;
        // The files at the root are found without the list.
        listed_paths.extend(path.to_str().filter(|path| path.contains('/')).map(str::to_owned));
    }
    if listed_paths.len() == listed_count {
        return Ok(());
    }
    let mut list_file = tempfile::NamedTempFile::new_in(&state_directory)?;
    serde_json::to_writer(&mut list_file, &listed_paths)?;
    Ok(list_file.persist(state_directory.join(COPIED_LIST_FILE)).map(drop)?)
}

pub fn load_known_secrets() -> Arc<KnownSecrets> {
    let Registry { directories, cached_secrets } = &mut *lock_registry();
    let load_secrets = || {
        let variables = env::list_vars();
        let variable_secrets =
            variables.flat_map(|(name, value)| KnownSecret::from_variable(&name, &value));
        let env_files = directories.iter().flat_map(|(user_checkout, state_directory)| {
            list_env_files(user_checkout, state_directory)
        });
        let file_secrets = env_files.flat_map(|path| read_env_file_secrets(&path));
        Arc::new(KnownSecrets::new(file_secrets.chain(variable_secrets)))
    };
    cached_secrets.get_or_insert_with(load_secrets).clone()
}

fn has_env_file_name(path: &Path) -> bool {
    path.file_name().and_then(|name| name.to_str()).is_some_and(dotenv::is_env_file)
}

fn read_copied_list(state_directory: &Path) -> BTreeSet<String> {
    let bytes = file::read_regular_file(&state_directory.join(COPIED_LIST_FILE));
    bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn list_env_files(user_checkout: &Path, state_directory: &Path) -> BTreeSet<PathBuf> {
    let root_paths = fs::read_dir(user_checkout).into_iter().flatten().flatten();
    let root_files = root_paths.map(|entry| entry.path()).filter(|path| has_env_file_name(path));
    let copied_files = read_copied_list(state_directory);
    root_files.chain(copied_files.iter().map(|path| user_checkout.join(path))).collect()
}

/// Reads `path`, following symlinks. A secret manager may mount a named pipe there, which is skipped.
fn read_env_file(path: &Path) -> Option<Vec<u8>> {
    let metadata = path.metadata().ok()?;
    (metadata.is_file() && metadata.len() <= MAX_ENV_FILE_BYTES).then(|| fs::read(path).ok())?
}

fn read_env_file_secrets(path: &Path) -> Vec<KnownSecret> {
    let entries = dotenv::parse_entries(&read_env_file(path).unwrap_or_default());
    let mut secrets: Vec<_> = entries
        .iter()
        .flat_map(|(name, value)| KnownSecret::from_file_entry(name, value))
        .collect();
    // A value that the project's template supplies is public, so masking it only hides information.
    for suffix in dotenv::TEMPLATE_SUFFIXES {
        if let Some(template) = read_env_file(&path.with_file_name(format!(".env{suffix}"))) {
            for secret in secrets.iter_mut().filter(|secret| secret.occurs_in(&template)) {
                secret.is_masked = false;
            }
        }
    }
    secrets
}
