//! The [`Repo`] handle and repository-wide operations: objects, trees, commits, refs,
//! history, diffs, merges, notes, remotes and hook lookup.
//!
//! This file opens a repository and reads its configuration; the submodules add the other methods.
//! Every handle ignores replace refs and ref namespaces, and its directory paths are canonical.

mod changed_lines;
pub mod commit;
pub(super) mod contributions;
mod diff;
mod extension_view;
pub(super) mod file_blobs;
mod handle_pool;
mod history;
pub mod history_cache;
pub(super) mod hooks;
pub mod locate;
pub mod merge;
mod merge_additions;
mod merge_detection;
mod merge_tree;
mod notes;
mod object_cache;
pub mod objects;
mod reflog;
pub mod refs;
pub mod remote;
mod tip_index;
pub mod transaction;
pub mod tree;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use bstr::ByteSlice;

use self::history_cache::HistoryCache;
use self::objects::ObjectStore;
use super::binary::{self, ConfigScope, GitBinary};
use super::worktree::registry_index::RegistryIndex;
use crate::model::error::{CommandError, ErrorCode};

/// Lowercase names of the repository extensions that gix reads and writes as git does.
const KNOWN_EXTENSIONS: &[&str] = &[
    "noop",
    "noop-v1",
    "objectformat",
    "partialclone",
    "preciousobjects",
    "refstorage",
    "relativeworktrees",
    "worktreeconfig",
];

/// A repository handle. Each thread needs its own clone.
#[derive(Clone)]
pub struct Repo {
    pub(super) gix_repo: gix::Repository,
    pub(super) objects: ObjectStore,
    pub(super) binary: Arc<GitBinary>,
    pub(super) layout: Arc<RepoLayout>,
    /// Whether merge drivers and filters may run.
    pub(super) drivers_enabled: bool,
    /// If false, every commit is written as a private one, without a signature.
    public_commits_enabled: bool,
}

pub(super) struct RepoLayout {
    /// The git directory of the current worktree.
    pub git_dir: PathBuf,
    pub workdir: Option<PathBuf>,
    pub is_bare: bool,
    /// Whether ref operations must use the git binary, because gix does not support the format.
    pub refs_require_git_binary: bool,
    history_cache: HistoryCache,
    pub registry_index: Mutex<Option<RegistryIndex>>,
}

/// The canonical directories of a repository, as seen from one of its worktrees.
struct RepoPaths {
    git_dir: PathBuf,
    common_dir: PathBuf,
    workdir: Option<PathBuf>,
    main_workdir: Option<PathBuf>,
}

impl Repo {
    /// Opens the repository that git would use in the current directory.
    pub fn discover() -> Result<Self> {
        let current_dir =
            std::env::current_dir().context("cannot determine the current directory")?;
        let discovery_options = gix::discover::upwards::Options {
            match_ceiling_dir_or_error: false,
            ..Default::default()
        };
        let discovery_result = gix::discover_with_environment_overrides_opts(
            &current_dir,
            discovery_options,
            build_open_options(ConfigScope::User),
        );
        match discovery_result {
            Ok(gix_repo) => Self::new(gix_repo, ConfigScope::User),
            Err(error) => Self::open_view_or_fail(None, ConfigScope::User, &current_dir, error),
        }
    }

    /// Opens the repository at `path` (a worktree root or a git directory), ignoring the global and
    /// system configuration and the environment.
    pub fn open_isolated(path: &Path) -> Result<Self> {
        Self::open_with_scope(path, ConfigScope::Isolated)
    }

    /// Opens a new handle on the same repository, with empty caches.
    pub(super) fn reopen(&self) -> Result<Self> {
        if self.is_opened_from_common_dir() {
            return self.reopen_from_common_dir();
        }
        Self::open_with_scope(
            self.workdir().unwrap_or(&self.layout.git_dir),
            self.binary.config_scope,
        )
    }

    /// Opens a handle that stays valid after the current worktree is removed. Otherwise gix
    /// accesses objects and refs through that worktree's git directory.
    pub fn reopen_from_common_dir(&self) -> Result<Self> {
        let main_repo = Self::open_with_scope(self.common_dir(), self.binary.config_scope)?;
        Ok(Self { layout: self.layout.clone(), ..main_repo })
    }

    /// Returns true if gix was opened on the common directory while the current worktree is linked.
    pub(super) fn is_opened_from_common_dir(&self) -> bool {
        self.gix_repo.git_dir() == self.common_dir() && self.layout.git_dir != self.common_dir()
    }

    /// Opens the nested repository whose worktree is `path`. An agent may have written its
    /// configuration, so drivers and promisor fetches, which run configured programs, are disabled.
    pub(super) fn open_nested(path: &Path) -> Option<Self> {
        let mut nested_repo = Self::open_isolated(&path.join(".git")).ok()?.without_drivers();
        nested_repo.objects.promisor_remotes = Arc::default();
        Some(nested_repo)
    }

    fn open_with_scope(path: &Path, config_scope: ConfigScope) -> Result<Self> {
        let open_result =
            gix::open_opts(path, build_open_options(config_scope).clone_without_trust());
        match open_result {
            Ok(gix_repo) => Self::new(gix_repo, config_scope),
            Err(error) => Self::open_view_or_fail(Some(path), config_scope, path, error),
        }
    }

    /// Opens the repository at `path`, or the current one, if gix rejected it with `error` only
    /// because of an extension that a view can hide. Otherwise reports `error` for `error_path`.
    fn open_view_or_fail(
        path: Option<&Path>,
        config_scope: ConfigScope,
        error_path: &Path,
        error: gix::Error,
    ) -> Result<Self> {
        if !error.is_not_found()
            && let Some((view_dir, paths)) = extension_view::prepare_view(path)?
        {
            let options = build_open_options(config_scope).clone_without_trust();
            let gix_repo = gix::open_opts(&view_dir, options)
                .map_err(|error| build_open_error(error_path, error))?;
            return Self::from_paths(gix_repo, paths, config_scope);
        }
        Err(build_open_error(error_path, error).into())
    }

    fn new(gix_repo: gix::Repository, config_scope: ConfigScope) -> Result<Self> {
        let git_dir = canonicalize_path(gix_repo.git_dir())?;
        let common_dir = canonicalize_path(gix_repo.common_dir())?;
        let workdir = gix_repo.workdir().map(canonicalize_path).transpose()?;
        let main_workdir = if git_dir == common_dir {
            workdir.clone()
        } else if has_default_layout(&gix_repo, &common_dir) {
            common_dir.parent().map(Into::into)
        } else {
            let main_repo = gix::open_opts(
                &common_dir,
                build_open_options(config_scope).clone_without_trust(),
            )?;
            main_repo.workdir().and_then(|path| canonicalize_path(path).ok())
        };
        let paths = RepoPaths { git_dir, common_dir, workdir, main_workdir };
        Self::from_paths(gix_repo, paths, config_scope)
    }

    fn from_paths(
        mut gix_repo: gix::Repository,
        RepoPaths { git_dir, common_dir, workdir, main_workdir }: RepoPaths,
        config_scope: ConfigScope,
    ) -> Result<Self> {
        gix_repo.clear_namespace();
        gix_repo.objects.ignore_replacements = true;
        // By default gix temporarily misses a pack that a fetch or `git gc` has just written.
        gix_repo.objects.refresh = gix::odb::store::RefreshMode::AfterAllIndicesLoaded;
        let is_bare = main_workdir.is_none();
        let main_dir = main_workdir.unwrap_or_else(|| common_dir.clone());
        let config_hook_names = read_config_section(&gix_repo, "hook")
            .iter()
            .filter_map(|(key, _)| Some(hooks::parse_event_key(key)?.to_owned()))
            .collect();
        let binary = Arc::new(GitBinary { common_dir, main_dir, config_scope, config_hook_names });

        let extensions = read_config_section(&gix_repo, "extensions");
        let has_unknown_extension = extensions
            .iter()
            .any(|(key, _)| !KNOWN_EXTENSIONS.contains(&key.trim_start_matches("extensions.")));
        if has_unknown_extension {
            // This fails if git does not support the extension either.
            binary::run_git(binary.build_command()?.args(["rev-parse", "--git-dir"]))?;
        }
        let has_other_ref_storage = extensions
            .iter()
            .any(|(key, value)| key == "extensions.refstorage" && value != "files");
        let layout = RepoLayout {
            git_dir,
            workdir,
            is_bare,
            refs_require_git_binary: has_unknown_extension || has_other_ref_storage,
            history_cache: HistoryCache::default(),
            registry_index: Mutex::default(),
        };
        let objects = ObjectStore::new(
            &gix_repo,
            binary.clone(),
            list_promisor_remotes(&gix_repo),
            has_unknown_extension,
        );
        Ok(Self {
            gix_repo,
            objects,
            binary,
            layout: Arc::new(layout),
            drivers_enabled: true,
            public_commits_enabled: true,
        })
    }

    /// Returns the index file of the current worktree, or `GIT_INDEX_FILE` if that is set.
    pub(super) fn get_index_path(&self) -> PathBuf {
        let path = self.gix_repo.index_path();
        let is_in_view = path.parent().is_some_and(extension_view::is_view);
        if is_in_view { self.layout.git_dir.join("index") } else { path }
    }

    /// Returns the canonical path of the git directory that all worktrees share.
    pub fn common_dir(&self) -> &Path {
        &self.binary.common_dir
    }

    /// Returns the root of the current worktree.
    pub fn workdir(&self) -> Option<&Path> {
        self.layout.workdir.as_deref()
    }

    /// Returns the root of the main worktree, or the git directory of a bare repository.
    pub fn main_dir(&self) -> &Path {
        &self.binary.main_dir
    }

    /// Returns the effective value of `key`.
    pub fn get_config_value(&self, key: &str) -> Option<String> {
        let config = self.gix_repo.config_snapshot();
        match config.string(key) {
            Some(value) => Some(value.to_string()),
            None => config.boolean(key).map(|is_enabled| is_enabled.to_string()),
        }
    }

    /// Returns the files that the configuration was read from, including those of `include.path`.
    pub fn list_config_paths(&self) -> std::collections::BTreeSet<PathBuf> {
        let config = self.gix_repo.config_snapshot();
        config.plumbing().sections().filter_map(|section| section.meta().path.clone()).collect()
    }

    /// Returns the entries of the section `name`; later entries take precedence. As in
    /// `git config --list`, keys are lowercase except for the subsection.
    pub fn get_config_section(&self, name: &str) -> Vec<(String, String)> {
        read_config_section(&self.gix_repo, name)
    }

    pub fn get_config_bool(&self, key: &str) -> Option<bool> {
        self.gix_repo.config_snapshot().boolean(key)
    }

    /// Returns a handle that runs no merge driver or filter, for conflict prediction.
    pub fn without_drivers(&self) -> Self {
        Self { drivers_enabled: false, ..self.clone() }
    }

    /// Returns a handle for commits that never enter history, so they need no signature or hook.
    pub fn with_private_commits(&self) -> Self {
        Self { public_commits_enabled: false, ..self.clone() }
    }

    pub fn writes_public_commits(&self) -> bool {
        self.public_commits_enabled
    }

    /// Returns a handle for checks, combining [`Self::with_memory_store`] and
    /// [`Self::without_drivers`].
    pub fn with_isolated_writes(&self) -> Self {
        Self { drivers_enabled: false, ..self.with_memory_store() }
    }

    /// Fails if git is missing or too old, so that the error precedes the first step that runs git.
    pub fn require_git(&self) -> Result<()> {
        binary::require_git_version().map(drop)
    }
}

/// Returns true if the main worktree is the parent of `.git` and no configuration overrides that.
fn has_default_layout(gix_repo: &gix::Repository, common_dir: &Path) -> bool {
    let config = gix_repo.config_snapshot();
    common_dir.ends_with(".git")
        && config.boolean("core.bare") == Some(false)
        && config.string("core.worktree").is_none()
        && config.boolean("extensions.worktreeConfig") != Some(true)
}

fn build_open_options(config_scope: ConfigScope) -> gix::open::Options {
    let options = match config_scope {
        ConfigScope::User => {
            gix::open::Options::default().cli_overrides(binary::read_config_overrides())
        }
        ConfigScope::Isolated => gix::open::Options::isolated(),
    };
    options.config_overrides(["core.useReplaceRefs=false"]).bail_if_untrusted(true)
}

fn build_open_error(path: &Path, error: gix::Error) -> CommandError {
    let display_path = path.display();
    if error.is_not_found() {
        return CommandError::fatal(
            ErrorCode::NotARepository,
            format!("{display_path} is not in a git repository"),
        )
        .with_hint("cd into your project, or create a repository here with: git init");
    }
    let message =
        format!("cannot open the repository at {display_path}: {:#}", anyhow::Error::from(error));
    CommandError::fatal(ErrorCode::BadRepository, message)
        .with_hint("see git's error with: git status")
}

pub(super) fn canonicalize_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot find {}", path.display()))
}

fn read_config_section(gix_repo: &gix::Repository, name: &str) -> Vec<(String, String)> {
    let config = gix_repo.config_snapshot();
    let mut entries = Vec::new();
    for section in config.plumbing().sections_by_name(name).into_iter().flatten() {
        let prefix = match section.header().subsection_name() {
            Some(subsection) => format!("{name}.{subsection}"),
            None => name.to_owned(),
        };
        let mut visited_keys = Vec::new();
        for key in section.value_names().map(|key| key.to_ascii_lowercase()) {
            if visited_keys.contains(&key) {
                continue;
            }
            let values = match section.value_implicit(&key) {
                Some(None) => vec!["true".into()],
                _ => section.values(&key),
            };
            let qualified_key = format!("{prefix}.{key}");
            entries.extend(
                values.iter().map(|value| (qualified_key.clone(), value.to_str_lossy().into())),
            );
            visited_keys.push(key);
        }
    }
    entries
}

/// Returns the promisor remotes, which supply the missing objects of a partial clone.
fn list_promisor_remotes(gix_repo: &gix::Repository) -> Vec<String> {
    let config = gix_repo.config_snapshot();
    let remotes = read_config_section(gix_repo, "remote").into_iter().filter_map(|(key, _)| {
        let name = key.strip_prefix("remote.")?.strip_suffix(".promisor")?;
        config.boolean(key.as_str())?.then(|| name.to_owned())
    });
    remotes.chain(config.string("extensions.partialClone").map(|name| name.to_string())).collect()
}
