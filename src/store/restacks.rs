//! The state of strands that are being restacked onto a newer base or are resolving a conflict.

use anyhow::Result;

use super::Store;
use super::column::{Json, RowExt, Scalar};
use crate::model::oid::Oid;
use crate::model::strand::StrandId;
use crate::model::strand::restack::Restack;

impl Store {
    /// Stores the restack in progress for strand `id`. `None` marks it as finished.
    pub fn set_restack(&self, id: StrandId, restack: Option<&Restack>) -> Result<()> {
        self.execute("UPDATE strands SET restack = ? WHERE id = ?", (Json(restack), id.0)).map(drop)
    }

    pub fn list_restacks(&self) -> Result<Vec<(StrandId, Restack)>> {
        let sql = "SELECT id, restack FROM strands INDEXED BY live_strands
                   WHERE phase IN ('planned', 'open') AND restack IS NOT NULL";
        self.query_rows(sql, [], |row| Ok((row.get_scalar("id")?, row.get_json("restack")?)))
    }

    /// Records `commit` as the head of strand `id` when it was assigned a conflict to resolve.
    pub fn set_conflict_commit(&self, id: StrandId, commit: Oid) -> Result<()> {
        self.execute("UPDATE strands SET resolving = ? WHERE id = ?", (Scalar(commit), id.0))
            .map(drop)
    }

    pub fn find_conflict_commit(&self, id: StrandId) -> Result<Option<Oid>> {
        let sql = "SELECT resolving FROM strands WHERE id = ?";
        Ok(self.query_optional_row(sql, [id.0], |row| row.get_scalar("resolving"))?.flatten())
    }
}
