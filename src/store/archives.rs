//! The `departures` table: strands that are archived, or are being archived or restored.

use anyhow::Result;
use rusqlite::Row;

use super::Store;
use super::column::{Json, RowExt, Scalar};
use crate::model::strand::StrandId;
use crate::model::strand::archive::{Archive, ArchiveStage, StrandBackup};
use crate::sys::clock;

fn parse_archive_row(row: &Row) -> rusqlite::Result<Archive> {
    Ok(Archive {
        strand: row.get_scalar("strand")?,
        stage: row.get_scalar("stage")?,
        time: row.get("time")?,
        backup: row.get_json("keepsake")?,
    })
}

impl Store {
    pub fn save_archive(
        &self,
        id: StrandId,
        stage: ArchiveStage,
        backup: &StrandBackup,
    ) -> Result<()> {
        let sql = "REPLACE INTO departures (strand, stage, time, keepsake) VALUES (?, ?, ?, ?)";
        self.execute(sql, (id.0, Scalar(stage), clock::now(), Json(backup))).map(drop)
    }

    pub fn find_archive(&self, id: StrandId) -> Result<Option<Archive>> {
        self.query_optional_row(
            "SELECT * FROM departures WHERE strand = ?",
            [id.0],
            parse_archive_row,
        )
    }

    /// Returns all archives, ordered by strand id.
    pub fn list_archives(&self) -> Result<Vec<Archive>> {
        self.query_rows("SELECT * FROM departures ORDER BY strand", [], parse_archive_row)
    }

    pub fn list_incomplete_archives(&self) -> Result<Vec<Archive>> {
        self.query_rows(
            "SELECT * FROM departures WHERE stage != 'gone' ORDER BY strand",
            [],
            parse_archive_row,
        )
    }

    pub fn delete_archive(&self, id: StrandId) -> Result<()> {
        self.execute("DELETE FROM departures WHERE strand = ?", [id.0]).map(drop)
    }
}
