//! Regenerates a lockfile by running a sandboxed package manager in a gate checkout.

use anyhow::Result;

use super::record::resolve_in_checkout;
use super::setup::CheckoutKind;
use super::{GateRunner, checkout, siblings};
use crate::model::contract::manifest;
use crate::model::error::CommandError;
use crate::model::gate::Gate;
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::sys::fs::file;
use crate::text::digest::Digest;

pub(super) const RELOCK_STEP_NAME: &str = "relock";

/// The result of running a package manager to regenerate a lockfile.
pub enum RelockOutcome {
    Regenerated { content: Vec<u8> },
    Failed { reason: String },
}

impl GateRunner<'_> {
    /// Runs `command` in the directory of `lockfile` at `commit`. Setup is skipped, because it
    /// would reject a stale lockfile.
    pub fn regenerate_lockfile(
        &self,
        commit: Oid,
        lockfile: &RepoPath,
        command: &str,
    ) -> Result<RelockOutcome> {
        let slot = self.acquire_slot()?;
        let checkout =
            checkout::check_out(self, &slot.get_checkout_path(self.worktree_root), commit)?;
        // A package manager would otherwise copy installed versions into the lockfile.
        self.clean_checkout(&checkout, None)?;
        let entries = self.repo.open_tree(commit)?.list_entries()?;
        let manifests =
            entries.iter().map(|entry| &entry.path).filter(|path| manifest::is_manifest(path));
        siblings::link_siblings(
            checkout.path(),
            manifests,
            self.repo.main_dir(),
            self.worktree_root,
        )?;
        let directory = format!("./{}", lockfile.split_file_name().0);
        let gate = Gate::new(
            RELOCK_STEP_NAME,
            format!("cd {} && {command}", shlex::try_quote(&directory)?),
        );
        let log_path = self.get_log_path(&gate.name, &Digest::from_value(&(commit, lockfile)));
        let result = match self.run_step(
            CheckoutKind::Gate,
            &checkout,
            &gate,
            slot.get_base_port(),
            &log_path,
        ) {
            Ok(step) => step.result,
            // A missing package manager leaves this strand in conflict but does not block others.
            Err(error) => {
                let reason = error.downcast::<CommandError>()?.message;
                return Ok(RelockOutcome::Failed { reason });
            }
        };
        if result.outcome.is_red() {
            let reason = format!("`{command}` failed:\n{}", result.excerpt);
            return Ok(RelockOutcome::Failed { reason });
        }
        let content = resolve_in_checkout(&checkout, lockfile.as_path())
            .and_then(|path| file::read_regular_file(&path));
        Ok(match content {
            Some(content) => RelockOutcome::Regenerated { content },
            None => {
                RelockOutcome::Failed { reason: format!("`{command}` did not create {lockfile}") }
            }
        })
    }
}
