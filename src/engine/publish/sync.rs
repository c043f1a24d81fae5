//! `sync`: fetches the upstream, archives the merged strands, and updates the others.

use anyhow::Result;
use serde::Serialize;

use super::fetch::sync_with_remotes;
use crate::engine::Engine;
use crate::engine::strand::retarget::retarget_strands;
use crate::engine::strand::sync::{StrandSyncResult, sync_strands};
use crate::model::strand::name::{Branch, StrandName};
use crate::query::strands::{find_current_strand, select_strands};

#[derive(Debug, Serialize)]
pub struct SyncReport {
    /// True if no strand had a conflict or was refused.
    pub ok: bool,
    /// The strands that were found merged upstream, and archived.
    pub landed: Vec<StrandName>,
    pub strands: Vec<StrandSyncResult>,
}

/// Fetches the upstreams and syncs the strands in `names`. If `names` is empty, syncs the strand of
/// the current worktree, or else every unshipped strand. `new_target` first replaces their target.
pub fn fetch_and_sync_strands(
    engine: &Engine,
    names: &[StrandName],
    new_target: Option<&Branch>,
) -> Result<SyncReport> {
    let mut strands = select_strands(&engine.workspace, names)?;
    if let Some(branch) = new_target {
        retarget_strands(engine, &strands, branch)?;
    }
    let landed_strands = sync_with_remotes(engine)?;
    strands.retain(|strand| !landed_strands.contains(&strand.name));
    // Syncing a pull request's strands would restart its checks and reviews.
    if names.is_empty() && matches!(find_current_strand(&engine.workspace), Ok(None)) {
        strands.retain(|strand| strand.ship_record.is_none());
    }
    let strands = sync_strands(engine, &strands)?;
    Ok(SyncReport {
        ok: strands.iter().all(StrandSyncResult::is_current),
        landed: landed_strands,
        strands,
    })
}
