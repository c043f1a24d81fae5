//! Checks an agent's tool call against the guard rules and the strand's current contract.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use super::contract_check::open_worktree;
use super::strands::load_active_strands;
use super::upstream::resolve_target_tip;
use super::{Target, Workspace};
use crate::audit;
use crate::model::contract::Contract;
use crate::model::contract::protection::Protection;
use crate::model::contract::rules::{PathOwner, Rules};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::session::guard::{self, Guard, PathPolicy, ToolCall};
use crate::model::strand::Strand;
use crate::model::strand::restack::UNRESOLVED_CONFLICTS_FILE;
use crate::sys::env;
use crate::sys::fs::file;

/// The inputs that determine which paths a strand may change.
pub struct EffectiveRules {
    pub target: Target,
    pub contract: Contract,
    pub owners: Vec<PathOwner>,
    pub protections: Vec<Protection>,
    contract_commit: Option<Oid>,
}

impl EffectiveRules {
    pub fn to_rules(&self) -> Rules<'_> {
        Rules::new(&self.contract, self.target.policy(), &self.owners)
            .with_protections(&self.protections)
    }
}

/// The guard of one session.
pub struct SessionGuard {
    pub guard: Guard,
    pub strand: Option<Strand>,
    /// The instruction that tells the agent how to request a wider contract.
    scope_hint: String,
    cached_rules: Mutex<Option<EffectiveRules>>,
}

pub fn load_effective_rules(workspace: &Workspace, strand: &Strand) -> Result<EffectiveRules> {
    let contract_commit = workspace.repo.find_ref(&strand.name.to_contract_ref())?;
    let target = workspace.load_target(&strand.target)?;
    let active_strands = load_active_strands(workspace)?;
    let contract = active_strands.load_contract(workspace, strand)?;
    let protections =
        audit::find_protections(&workspace.repo, target.tip, target.policy(), &contract)?;
    Ok(EffectiveRules {
        owners: active_strands.load_path_owners(workspace, strand),
        target,
        contract,
        protections,
        contract_commit,
    })
}

/// Creates the guard for a non-interactive builder in `worktree`.
pub fn create_session_guard(
    workspace: &Workspace,
    target: &Target,
    strand: Option<&Strand>,
    worktree: &Path,
) -> Result<SessionGuard> {
    let main_directory = workspace.repo.main_dir();
    let mut forbidden_directories =
        vec![main_directory.to_owned(), workspace.repo.common_dir().to_owned()];
    forbidden_directories.push(workspace.get_worktree_root(&workspace.load_settings(target)?));
    let adopted_strands =
        workspace.store.list_live_strands()?.into_iter().filter(|strand| strand.is_adopted);
    forbidden_directories.extend(adopted_strands.map(|strand| strand.path));
    let settings = workspace.load_settings(target)?;
    let writable_paths = settings.sandbox_access.writable.iter();
    let mut writable_directories: Vec<_> =
        writable_paths.map(|path| main_directory.join(env::expand_home(path))).collect();
    writable_directories.extend([std::env::temp_dir(), "/tmp".into(), "/dev".into()]);
    let resolve_paths =
        |paths: Vec<PathBuf>| paths.iter().map(|path| file::resolve_symlinks(path)).collect();
    let path_policy = PathPolicy {
        worktree: file::resolve_symlinks(worktree),
        forbidden_directories: resolve_paths(forbidden_directories),
        writable_directories: resolve_paths(writable_directories),
        home: env::get_home_dir().as_deref().map(file::resolve_symlinks),
    };
    let guard = Guard {
        path_policy,
        read_only: false,
        tools: Vec::new(),
        is_interactive: false,
        resolve_path: file::resolve_symlinks,
    };
    let scope_hint = "call the tool `request_scope`".to_owned();
    Ok(SessionGuard { guard, strand: strand.cloned(), scope_hint, cached_rules: Mutex::default() })
}

impl SessionGuard {
    /// Configures the guard for an interactive session.
    pub fn set_interactive(&mut self) {
        self.guard.is_interactive = true;
        if let Some(Strand { name, .. }) = &self.strand {
            self.scope_hint = format!("ask the user to run `git team contract amend {name}`");
        }
    }

    /// Returns the worktree's paths that `call` writes, except ignored ones. Returns none if a rule
    /// other than the contract denies `call`.
    pub fn list_written_paths(
        &self,
        workspace: &Workspace,
        call: &ToolCall,
    ) -> Result<Vec<RepoPath>> {
        let paths = call.check_size().and_then(|()| self.guard.check_call(call));
        let (Some(strand), Ok(mut paths)) = (&self.strand, paths) else { return Ok(Vec::new()) };
        let checkout = open_worktree(workspace, strand)?;
        paths.retain(|path| {
            *path != UNRESOLVED_CONFLICTS_FILE.into() && !checkout.is_ignored(path).unwrap_or(true)
        });
        Ok(paths)
    }

    /// Returns the reason to deny `call`, or `None` if it is allowed.
    pub fn check_tool_call(
        &self,
        workspace: &Workspace,
        call: &ToolCall,
    ) -> Result<Option<String>> {
        let mut paths = match call.check_size().and_then(|()| self.guard.check_call(call)) {
            Ok(paths) => paths,
            Err(reason) => return Ok(Some(reason)),
        };
        paths.retain(|path| *path != UNRESOLVED_CONFLICTS_FILE.into());
        let Some(strand) = self.strand.as_ref().filter(|_| !paths.is_empty()) else {
            return Ok(None);
        };
        // The cache can only allow a call. A denial reloads the rules, because another strand may
        // have released the path since they were cached.
        let mut cached_rules = self.cached_rules.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(effective_rules) = cached_rules.as_ref()
            && effective_rules.contract_commit
                == workspace.repo.find_ref(&strand.name.to_contract_ref())?
            && Some(effective_rules.target.tip) == resolve_target_tip(workspace, &strand.target)?
            && let rules = effective_rules.to_rules()
            && paths.iter().all(|path| rules.decide_path(path).is_allowed())
        {
            return Ok(None);
        }
        let rules = cached_rules.insert(load_effective_rules(workspace, strand)?).to_rules();
        for path in &paths {
            if let Some(reason) =
                guard::format_contract_refusal(path, &rules.decide_path(path), &self.scope_hint)
                && !open_worktree(workspace, strand)?.is_ignored(path)?
            {
                return Ok(Some(reason));
            }
        }
        Ok(None)
    }
}
