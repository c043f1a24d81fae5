//! What a job may read, write and connect to. A [`Sandbox`] collects the inputs, and resolves them
//! to the [`JobRules`] that a backend enforces.
//!
//! No grant ever covers the user's checkout, the git directory or another worktree, wherever the
//! repository is located.

mod caches;
mod credentials;
mod denial;
mod enforcement;
mod hosts;
mod isolation;
mod lfs;
mod linked_worktrees;
mod pnpm;
mod private_index;
mod protected_paths;
pub(super) mod proxy;
mod redaction;
mod refusal;
mod rules;
pub mod seatbelt;
mod spec;
mod stash;
mod tool_variables;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use self::caches::SharedCaches;
pub use self::caches::list_locations;
pub use self::credentials::RegistryAccess;
pub use self::denial::SandboxDenial;
pub use self::enforcement::Enforcement;
pub(super) use self::enforcement::{HelperSpawner, StartedJob};
pub use self::hosts::parse_host_list;
use self::linked_worktrees::list_linked_directories;
pub(super) use self::private_index::PrivateIndex;
pub use self::private_index::replace_index;
pub(super) use self::protected_paths::ProtectedPaths;
pub use self::refusal::Refusal;
pub(super) use self::refusal::RefusalLog;
pub(super) use self::rules::is_under_any;
pub use self::rules::{JobRules, NetworkRules};
pub(super) use self::spec::SandboxSpec;
pub(super) use self::stash::protect_stash;
use super::{env, sandbox_backend};
use crate::model::network::HostPattern;
use crate::model::policy::SandboxPolicy;

const DEVICES: &[&str] = &[
    "/dev/full",
    "/dev/null",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/random",
    "/dev/shm",
    "/dev/tty",
    "/dev/urandom",
    "/dev/zero",
];

/// Configuration paths, relative to the home directory, that can make git or git team run commands.
const USER_CONFIG_PATHS: &[&str] = &[".gitconfig", ".config/git", ".config/git-team"];

#[derive(Debug, Clone)]
pub struct Sandbox {
    worktree: PathBuf,
    git_dir: PathBuf,
    common_dir: PathBuf,
    user_checkout: PathBuf,
    worktree_root: Option<PathBuf>,
    writable_paths: Vec<PathBuf>,
    readable_paths: Vec<PathBuf>,
    /// The readable paths in other checkouts that the user did not list.
    checkout_exceptions: Vec<PathBuf>,
    /// The allowed sockets, as named. Their symlinks are resolved when a job starts.
    sockets: Vec<PathBuf>,
    hosts: Vec<HostPattern>,
    allows_public_web: bool,
    is_read_only: bool,
    registry_access: RegistryAccess,
    shared_caches: SharedCaches,
    /// The registered worktrees and the storage beside them, read once for the job.
    linked_directories: OnceLock<Vec<PathBuf>>,
    /// What was refused to the jobs that ran in this sandbox or in a clone of it.
    pub(super) refusals: RefusalLog,
}

impl Sandbox {
    /// Returns true if this kernel supports the sandbox.
    pub fn is_available() -> bool {
        static AVAILABLE: LazyLock<bool> = LazyLock::new(sandbox_backend::is_supported);
        *AVAILABLE
    }

    /// Creates the sandbox for a job in the linked `worktree`, whose git directory is `git_dir`.
    pub fn for_checkout(
        worktree: &Path,
        git_dir: &Path,
        common_dir: &Path,
        user_checkout: &Path,
    ) -> Self {
        Self {
            worktree: canonicalize_existing_prefix(worktree),
            git_dir: canonicalize_existing_prefix(git_dir),
            common_dir: canonicalize_existing_prefix(common_dir),
            user_checkout: canonicalize_existing_prefix(user_checkout),
            worktree_root: None,
            writable_paths: Vec::new(),
            readable_paths: Vec::new(),
            checkout_exceptions: Vec::new(),
            sockets: Vec::new(),
            hosts: Vec::new(),
            allows_public_web: false,
            is_read_only: false,
            registry_access: RegistryAccess::None,
            shared_caches: SharedCaches::None,
            linked_directories: OnceLock::new(),
            refusals: RefusalLog::default(),
        }
    }

    pub fn with_worktree_root(self, worktree_root: &Path) -> Self {
        Self { worktree_root: Some(canonicalize_existing_prefix(worktree_root)), ..self }
    }

    /// Adds what the `sandbox.*` keys allow.
    pub fn with_access(self, access: &SandboxPolicy) -> Self {
        self.with_writable_paths(&access.writable)
            .with_readable_paths(&access.readable)
            .with_sockets(&access.sockets)
            .with_hosts(access.network.iter().cloned())
    }

    /// Adds `paths` to the writable paths. A missing directory is created when a job starts.
    pub fn with_writable_paths(
        mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Self {
        self.writable_paths.extend(self.resolve_paths(paths));
        self
    }

    pub fn with_readable_paths(
        mut self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Self {
        self.readable_paths.extend(self.resolve_paths(paths));
        self
    }

    pub fn with_sockets(mut self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Self {
        self.sockets.extend(paths.into_iter().map(|path| path.as_ref().to_owned()));
        self
    }

    pub fn with_hosts(mut self, hosts: impl IntoIterator<Item = HostPattern>) -> Self {
        self.hosts.extend(hosts);
        self
    }

    /// Sets whether ports 80 and 443 of every public address are allowed.
    pub fn with_public_web(self, allows_public_web: bool) -> Self {
        Self { allows_public_web, ..self }
    }

    pub fn with_read_only_worktree(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    pub fn with_registry_access(self, registry_access: RegistryAccess) -> Self {
        Self { registry_access, ..self }
    }

    /// Keeps the job's writes to the package caches, which are otherwise discarded.
    pub fn with_shared_caches(self) -> Self {
        Self { shared_caches: SharedCaches::All, ..self }
    }

    /// Keeps the job's writes to the caches, except to those from which `setup` installs packages.
    pub fn with_shared_caches_after_setup(self, setup: &str) -> Self {
        Self { shared_caches: SharedCaches::ExceptInstalledBy(setup.into()), ..self }
    }

    /// Resolves `paths`. `~` is the home directory, and a relative path starts at the user's checkout.
    fn resolve_paths(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
        let resolve_path = |path: &Path| {
            let expanded_path = path.to_str().map_or_else(|| path.to_owned(), env::expand_home);
            canonicalize_existing_prefix(&self.user_checkout.join(expanded_path))
        };
        paths.into_iter().map(|path| resolve_path(path.as_ref())).collect()
    }

    /// Returns the writable paths outside the worktree, and creates missing directories. An agent
    /// with its own sandbox is configured with these.
    pub fn prepare_extra_writable_paths(&self) -> Vec<PathBuf> {
        let protected_paths = [self.list_protected_paths(), self.list_credential_paths()].concat();
        let protected_paths = ProtectedPaths::new(&protected_paths);
        let mut granted_paths = Vec::new();
        let caches =
            caches::prepare_cache_paths().iter().filter(|cache| !self.is_in_repository(cache));
        for path in self.writable_paths.iter().filter(|path| !path.starts_with(&self.common_dir)) {
            let _ = fs::create_dir_all(path);
            protected_paths.grant(path, &mut granted_paths);
        }
        for path in caches
            .cloned()
            .chain(DEVICES.iter().map(|device| canonicalize_existing_prefix(device.as_ref())))
        {
            protected_paths.grant(&path, &mut granted_paths);
        }
        granted_paths
    }

    /// Returns the job's private index, or `None` if the worktree is read-only or not linked.
    pub(super) fn create_private_index(&self) -> Option<PrivateIndex> {
        let is_linked_worktree = !self.git_dir.starts_with(&self.worktree);
        (is_linked_worktree && !self.is_read_only)
            .then(|| PrivateIndex::load(&self.worktree, &self.git_dir))
    }

    fn get_linked_directories(&self) -> &[PathBuf] {
        self.linked_directories.get_or_init(|| {
            list_linked_directories(&self.common_dir, self.worktree_root.as_deref())
        })
    }

    /// Returns the paths that no grant may cover.
    fn list_protected_paths(&self) -> Vec<PathBuf> {
        let worktrees = self.get_linked_directories().iter().cloned();
        let home = env::get_home_dir();
        let config_paths = USER_CONFIG_PATHS
            .iter()
            .filter_map(|path| Some(canonicalize_existing_prefix(&home.as_ref()?.join(path))));
        let repository_paths =
            [&self.user_checkout, &self.common_dir, &self.worktree].map(PathBuf::clone);
        worktrees.chain(config_paths).chain(repository_paths).collect()
    }

    /// Returns true if `path` is in the git directory or the user's checkout. A checkout that
    /// contains the home directory does not count: it contains every cache, and git tracks none.
    fn is_in_repository(&self, path: &Path) -> bool {
        let contains_home = env::get_home_dir().is_some_and(|home| {
            canonicalize_existing_prefix(&home).starts_with(&self.user_checkout)
        });
        path.starts_with(&self.common_dir)
            || (path.starts_with(&self.user_checkout) && !contains_home)
    }
}

/// Returns `path` with symlinks resolved in its longest existing prefix.
fn canonicalize_existing_prefix(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => canonicalize_existing_prefix(parent).join(name),
        _ => path.to_owned(),
    })
}
