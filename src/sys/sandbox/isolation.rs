//! Read isolation: a job cannot read the repository's other checkouts, so it sees neither the user's
//! ignored files nor other strands, and their content cannot make a gate pass.

use std::path::{Path, PathBuf};

use super::{
    JobRules, ProtectedPaths, Sandbox, SandboxDenial, USER_CONFIG_PATHS,
    canonicalize_existing_prefix, is_under_any,
};
use crate::sys::env;

/// The configuration that tools read from every ancestor of their working directory.
const INHERITED_CONFIG_NAMES: &[&str] = &[
    ".cargo",
    ".editorconfig",
    ".gitignore",
    ".npmrc",
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
];

impl Sandbox {
    /// Sets the paths in other checkouts that the job can read.
    pub fn with_checkout_exceptions(self, paths: &[PathBuf]) -> Self {
        Self { checkout_exceptions: self.resolve_paths(paths), ..self }
    }

    /// Returns rules that have only the unreadable paths and their exceptions.
    pub(super) fn build_read_rules(&self) -> JobRules {
        let checkouts = self.list_unreadable_checkouts();
        let credential_paths = self.list_credential_paths();
        let read_exceptions = self.list_read_exceptions(&checkouts, &credential_paths);
        // The job's own worktree is both denied and excepted. Landlock then grants its parent entry
        // by entry, which excludes the worktrees that are created later.
        let own_worktree = vec![self.worktree.clone()];
        let unreadable_paths = [checkouts, credential_paths, own_worktree].concat();
        JobRules { unreadable_paths, read_exceptions, ..JobRules::default() }
    }

    /// Returns the checkouts that the job cannot read. One that contains the home directory stays
    /// readable, because it contains the user's tools and their configuration.
    pub(super) fn list_unreadable_checkouts(&self) -> Vec<PathBuf> {
        let home = env::get_home_dir().map(|home| canonicalize_existing_prefix(&home));
        let readable_paths = home.iter().flat_map(|home| home.ancestors()).chain([&*self.worktree]);
        let readable_paths = Vec::from_iter(readable_paths.map(Path::as_os_str));
        let checkouts = self.get_linked_directories().iter().chain([&self.user_checkout]);
        checkouts.filter(|path| !readable_paths.contains(&path.as_os_str())).cloned().collect()
    }

    /// Returns the paths that are readable even if they are in an unreadable checkout.
    fn list_read_exceptions(
        &self,
        checkouts: &[PathBuf],
        credential_paths: &[PathBuf],
    ) -> Vec<PathBuf> {
        let mut paths = self.checkout_exceptions.clone();
        paths.retain(|path| !is_under_any(path, credential_paths));
        paths.extend(self.readable_paths.iter().cloned());
        // The guard and the MCP server are this executable.
        paths.extend(env::get_executable_path());
        paths.extend([self.worktree.clone(), self.common_dir.clone()]);
        paths.extend(self.writable_paths.iter().cloned());
        // These may be symlinks into a repository of dotfiles.
        let home = env::get_home_dir().unwrap_or_default();
        paths.extend(USER_CONFIG_PATHS.iter().flat_map(|path| home.join(path).canonicalize()));
        if self.worktree.starts_with(&self.user_checkout) {
            let configs = INHERITED_CONFIG_NAMES.iter().map(|name| self.user_checkout.join(name));
            paths.extend(configs.filter(|path| !path.is_symlink()));
        }
        // An exception must not expose a whole checkout, unless it is the git directory.
        let checkouts = ProtectedPaths::new(checkouts);
        paths.retain(|path| {
            [&self.common_dir, &self.worktree].contains(&path) || !checkouts.is_covered_by(path)
        });
        paths
    }

    /// Returns a file in another checkout that the job could not access, according to its `output`.
    pub fn find_isolation_denial(&self, output: &str) -> Option<PathBuf> {
        match self.find_read_denial(output)? {
            SandboxDenial::OtherCheckout(path) => Some(path),
            _ => None,
        }
    }
}
