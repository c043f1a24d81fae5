//! Stores the subscription usage that an agent passes to `status --line`.

use anyhow::Result;

use crate::git::find_common_dir;
use crate::model::session::Quota;
use crate::store::Store;

/// Stores `quota` for `agent`, unless the current repository has no state.
///
/// It takes no `Engine`, because opening one runs crash recovery, which is too slow for a status
/// line that runs before every shell prompt.
pub fn record_reported_quota(agent: &str, quota: &Quota) -> Result<()> {
    if let Some(common_dir) = find_common_dir()
        && Store::find_existing_directory(&common_dir).is_some()
    {
        Store::open(&common_dir)?.record_quota(agent, quota)?;
    }
    Ok(())
}
