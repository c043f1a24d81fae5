//! Builds the sandbox of a managed checkout from the user's settings.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::{GateRunner, copies, host, siblings};
use crate::git::Checkout;
use crate::model::session::McpServer;
use crate::sys::sandbox::Sandbox;

/// Each manifest costs a Landlock rule.
const MAX_ENCLOSING_MANIFEST_COUNT: usize = 200;

impl GateRunner<'_> {
    /// Returns the sandbox of an agent or a task, or `None` if the user has disabled sandboxing.
    pub fn build_sandbox(&self, checkout: &Checkout) -> Option<Sandbox> {
        if !self.settings.sandbox {
            return None;
        }
        let agent_commands = self.settings.agents.values().filter_map(|agent| agent.run.clone());
        let server_commands = self.settings.mcp.values().filter_map(|server| match server {
            McpServer::Program { command, args, .. } => {
                shlex::try_join([command].into_iter().chain(args).map(String::as_str)).ok()
            }
            McpServer::Http { .. } => None,
        });
        let programs = Vec::from_iter(agent_commands.chain(server_commands));
        let mut commands = Vec::from_iter(programs.iter().map(String::as_str));
        let named_paths =
            commands.iter().flat_map(|command| host::list_named_paths(command, |_| None));
        let mut exceptions = Vec::from_iter(named_paths.filter(|path| path.is_file()));
        // A git hook may be a symlink to a script in the user's checkout.
        let hooks = fs::read_dir(self.repo.resolve_hooks_dir(self.repo.main_dir()));
        exceptions.extend(hooks.into_iter().flatten().flatten().map(|entry| entry.path()));
        commands.extend(self.policy.gates.iter().map(|gate| gate.run.as_str()));
        commands.push("claude; codex; gemini");
        exceptions.extend(self.list_checkout_exceptions(checkout, &commands).unwrap_or_default());
        let (common_dir, user_checkout) = (self.repo.common_dir(), self.repo.main_dir());
        let sandbox =
            Sandbox::for_checkout(checkout.path(), checkout.git_dir(), common_dir, user_checkout);
        Some(
            sandbox
                .with_worktree_root(self.worktree_root)
                .with_access(&self.settings.sandbox_access)
                .with_checkout_exceptions(&exceptions),
        )
    }

    /// Returns the paths in other checkouts that setup and `commands` need: tools and settings.
    pub(super) fn list_checkout_exceptions(
        &self,
        checkout: &Checkout,
        commands: &[&str],
    ) -> Result<Vec<PathBuf>> {
        let setup = self.policy.worktree.setup.as_deref().unwrap_or_default();
        let mut paths = self.list_tool_paths(&[commands, &[setup]].concat());
        paths.extend(siblings::list_symlinks(self.worktree_root));
        paths.extend(self.repo.list_config_paths());
        paths.extend(copies::list_linked_fifos(checkout));
        paths.push(self.worktree_root.join(".gitignore"));
        paths.extend(self.list_enclosing_manifests()?);
        Ok(paths)
    }

    /// Returns the `package.json` files of the user's checkout if it contains the worktree root.
    /// npm reads the workspace members of each ancestor directory to find the project's root.
    fn list_enclosing_manifests(&self) -> Result<Vec<PathBuf>> {
        let main_dir = self.repo.main_dir();
        if !self.worktree_root.starts_with(main_dir) || !main_dir.join("package.json").exists() {
            return Ok(Vec::new());
        }
        let Some(checkout) = self.repo.find_checkout(main_dir)? else { return Ok(Vec::new()) };
        let commit = checkout.read_head_commit()?.unwrap_or(self.repo.get_empty_tree_id());
        let entries = self.repo.open_tree(commit)?.list_entries()?;
        let paths = entries.into_iter().map(|entry| entry.path).chain(checkout.list_dirty_paths()?);
        let mut manifests = Vec::from_iter(paths.map(|path| main_dir.join(path.as_path())));
        manifests.retain(|path| path.ends_with("package.json") && !path.is_symlink());
        manifests.sort_by_key(|path| path.iter().count());
        manifests.truncate(MAX_ENCLOSING_MANIFEST_COUNT);
        Ok(manifests)
    }
}
