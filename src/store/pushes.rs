//! Push state: the last push of each strand, and every commit for which a push was attempted.

use anyhow::Result;

use super::Store;
use super::column::{Json, Scalar};
use crate::model::oid::Oid;
use crate::model::publish::ShipRecord;
use crate::model::strand::StrandId;
use crate::model::strand::name::Branch;

impl Store {
    pub fn set_shipped(&self, id: StrandId, shipped: Option<&ShipRecord>) -> Result<()> {
        self.execute("UPDATE strands SET shipped = ? WHERE id = ?", (Json(shipped), id.0)).map(drop)
    }

    /// Returns true if a strand that was shipped in `pushed_commit` has since been removed.
    pub fn has_removed_shipped_strand(&self, pushed_commit: Oid) -> Result<bool> {
        let sql = "SELECT 1 FROM strands WHERE phase = 'removed' AND shipped ->> 'pushed' = ?";
        Ok(self.query_optional_row(sql, [Scalar(pushed_commit)], |_| Ok(()))?.is_some())
    }

    /// Records `head` before it is pushed, so that a retry recognizes it on the remote `branch`.
    pub fn add_push(&self, branch: &Branch, head: Oid) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO pushes (branch, head) VALUES (?, ?)";
        self.execute(sql, (Scalar(branch), Scalar(head))).map(drop)
    }

    pub fn has_pushed(&self, branch: &Branch, head: Oid) -> Result<bool> {
        let sql = "SELECT 1 FROM pushes WHERE branch = ? AND head = ?";
        Ok(self.query_optional_row(sql, (Scalar(branch), Scalar(head)), |_| Ok(()))?.is_some())
    }
}
