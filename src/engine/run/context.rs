//! Builds the context pack of a run. This writes to the outline cache, so it belongs to the engine
//! and not to the read-only `query` layer.

use anyhow::Result;

use crate::engine::Engine;
use crate::model::oid::Oid;
use crate::model::run::plan::Plan;
use crate::prompt::context::{self, ContextQuery};
use crate::query::mentions::find_mentioned_files;

/// Returns the text for [`crate::prompt::SharedPrefix::context`]. The output is deterministic.
pub fn build_context_pack(
    engine: &Engine,
    commit: Oid,
    goal: &str,
    plan: Option<&Plan>,
) -> Result<String> {
    let query = ContextQuery {
        goal,
        plan,
        mentioned_paths: &find_mentioned_files(engine.repo(), goal, commit)?,
    };
    context::render_context_pack(
        engine.repo(),
        engine.store(),
        commit,
        &query,
        context::DEFAULT_TOKEN_BUDGET,
    )
}
