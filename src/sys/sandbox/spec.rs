//! Resolves a [`Sandbox`] to the rules, the allowlist and the variables of one job.

use std::env::split_paths;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::proxy::Allowlist;
use super::rules::is_under_any;
use super::{JobRules, NetworkRules, ProtectedPaths, Sandbox, canonicalize_existing_prefix, hosts};
use crate::model::network::HostPattern;
use crate::sys::env;
use crate::sys::process::command::Command;

/// The sockets through which the C library looks up users and groups.
const NAME_SERVICE_SOCKETS: [&str; 2] = ["/run/systemd/userdb", "/var/lib/sss/pipes/nss"];

#[derive(Serialize, Deserialize)]
pub(in crate::sys) struct SandboxSpec {
    pub rules: JobRules,
    pub allowlist: Allowlist,
}

impl Sandbox {
    /// Returns the spec of a job, and `command` with the variables that adapt tools to it.
    pub(in crate::sys) fn prepare_job(
        &self,
        command: Command,
        temp_directory: &Path,
    ) -> io::Result<(SandboxSpec, Command)> {
        let mut patterns = hosts::list_default_hosts(&self.user_checkout, &self.common_dir);
        patterns.extend(self.hosts.iter().cloned());
        // An earlier job of this sandbox may have read the worktrees before one was added.
        let sandbox = Self { linked_directories: Default::default(), ..self.clone() };
        let mut rules = sandbox.build_file_rules(canonicalize_existing_prefix(temp_directory));
        if !patterns.contains(&HostPattern::Unrestricted) {
            let mut loopback_ports =
                Vec::from_iter(patterns.iter().filter_map(HostPattern::get_loopback_port));
            loopback_ports.sort_unstable();
            loopback_ports.dedup();
            // The port is assigned when the proxy starts.
            rules.network = NetworkRules::Proxied { proxy_port: 0, loopback_ports };
        }
        let command = self.configure_private_lfs_store(command, temp_directory)?;
        let command =
            self.configure_filtered_credentials(command, &rules.unreadable_paths, temp_directory)?;
        let command = self.configure_tools(command, temp_directory)?;
        let command = self.configure_redacted_settings(command, &mut rules)?;
        let allowlist = Allowlist { patterns, allows_public_web: self.allows_public_web };
        Ok((SandboxSpec { rules, allowlist }, command))
    }

    fn build_file_rules(&self, temp_directory: PathBuf) -> JobRules {
        let mut writable_paths = self.prepare_extra_writable_paths();
        let mut copy_on_write_paths = self.shared_caches.list_private_paths();
        copy_on_write_paths.retain(|cache| {
            cache.is_dir()
                && writable_paths.contains(cache)
                && !is_under_any(cache, &self.writable_paths)
        });
        copy_on_write_paths.sort();
        copy_on_write_paths.dedup_by(|cache, previous_cache| cache.starts_with(previous_cache));
        writable_paths.push(temp_directory.clone());
        let protected_paths = self.list_protected_paths();
        let protected_paths = ProtectedPaths::new(&protected_paths);
        if !self.is_read_only {
            // Nothing is excluded unless the repository or another worktree is nested in this one.
            protected_paths.grant_exception(&self.worktree, &mut writable_paths);
        }
        let mut allowed_sockets = self.resolve_paths(&self.sockets);
        allowed_sockets.extend(self.resolve_paths(NAME_SERVICE_SOCKETS));
        let private_index = self.create_private_index();
        let mut rules = JobRules {
            writable_paths,
            regular_file_directories: Vec::from_iter(
                private_index.map(|index| index.get_index_directory()),
            ),
            copy_on_write_paths,
            allowed_sockets,
            private_directories: vec![temp_directory, self.worktree.clone()],
            ..self.build_read_rules()
        };
        // A private `/tmp` is writable with everything under it, so no protected path may be there.
        let tmp = Path::new("/tmp");
        rules.allows_private_tmp = !protected_paths.is_covered_by(tmp)
            && !rules.unreadable_paths.iter().any(|path| path.starts_with(tmp))
            && !is_under_any(tmp, &self.writable_paths)
            && !is_under_any(tmp, &self.readable_paths)
            && tmp.canonicalize().is_ok_and(|path| path == tmp);
        if rules.allows_private_tmp {
            rules.shared_tmp_paths = list_shared_tmp_paths(&rules);
        }
        rules
    }
}

/// Returns the entries of `/tmp` that contain a path in `rules` or in an environment variable.
fn list_shared_tmp_paths(rules: &JobRules) -> Vec<PathBuf> {
    let names = env::list_var_names().filter(|name| !["PWD", "OLDPWD"].contains(&name.as_str()));
    let values = names.filter_map(|name| env::get_var(&name));
    let mut paths = Vec::from_iter(values.flat_map(|value| Vec::from_iter(split_paths(&value))));
    paths.retain(|path| path.starts_with("/tmp") && (path.is_file() || path.is_dir()));
    paths.extend(rules.read_exceptions.iter().chain(&rules.allowed_sockets).cloned());
    let find_entry = |path: &PathBuf| {
        Some(Path::new("/tmp").join(path.strip_prefix("/tmp").ok()?.iter().next()?))
    };
    paths.iter().filter_map(find_entry).collect()
}
