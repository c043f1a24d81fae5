//! Finds the role definitions and the agent program for a session.

use std::collections::BTreeSet;
use std::sync::PoisonError;

use anyhow::Result;

use crate::agent::{self, Agent};
use crate::config::roles::Roles;
use crate::engine::Engine;
use crate::engine::trust::require_trust;
use crate::model::policy::Policy;
use crate::query::Target;
use crate::text::digest::Digest;

pub fn load_roles(engine: &Engine, target: &Target) -> Result<Roles> {
    Roles::load(&engine.repo().open_tree(target.tip)?)
}

/// Returns the agent `name`, or the first logged-in agent if `name` is `None`.
pub fn resolve_agent(engine: &Engine, target: &Target, name: Option<&str>) -> Result<Agent> {
    require_trust(engine, &target.config)?;
    let agents = engine.workspace.load_settings(target)?.agents;
    // The result is cached, because resolving an agent runs it to check its login.
    let key = Digest::from_value(&(name, &agents));
    let mut agent_cache = engine.agent_cache.lock().unwrap_or_else(PoisonError::into_inner);
    if !agent_cache.contains_key(&key) {
        agent_cache
            .insert(key.clone(), Agent::resolve(name, &Policy { agents, ..Policy::default() })?);
    }
    Ok(agent_cache[&key].clone())
}

/// Returns the names of the logged-in agents, built-in or configured, except the agent `name`, or
/// the default agent if `name` is `None`.
pub fn list_other_agents(
    engine: &Engine,
    target: &Target,
    name: Option<&str>,
) -> Result<Vec<String>> {
    let excluded_agent = resolve_agent(engine, target, name)?;
    let mut names = BTreeSet::from_iter(engine.workspace.load_settings(target)?.agents.into_keys());
    names.extend(agent::list_installed_agents().into_iter().map(str::to_owned));
    names.remove(excluded_agent.name());
    Ok(names.into_iter().filter(|name| resolve_agent(engine, target, Some(name)).is_ok()).collect())
}
