//! A log of the tasks that this process has changed. It is a temporary table that triggers fill, so
//! it covers every write on this connection and is never stored.

use anyhow::Result;

use super::Store;
use super::column::RowExt;
use crate::model::strand::StrandId;

/// The logged writes, each with the strand that it affects. `NULL` stands for the whole run.
const LOGGED_WRITES: &[(&str, &str)] = &[
    ("UPDATE ON main.strands", "NEW.id"),
    ("INSERT ON main.strands", "NULL"),
    ("UPDATE OF plan ON main.runs", "NULL"),
    ("INSERT ON main.turns", "NEW.strand"),
    ("UPDATE ON main.turns", "NEW.strand"),
    ("INSERT ON main.messages", "NEW.strand"),
    ("UPDATE ON main.messages", "NEW.strand"),
];

impl Store {
    /// Starts logging the writes on this connection. Idempotent.
    pub fn start_change_log(&self) -> Result<()> {
        let connection = self.lock_connection();
        if connection.table_exists(Some("temp"), "changes")? {
            return Ok(());
        }
        let mut sql = "PRAGMA temp_store = memory;
            CREATE TEMP TABLE changes (number INTEGER PRIMARY KEY AUTOINCREMENT, strand INTEGER);
            CREATE INDEX temp.changes_by_strand ON changes (strand);"
            .to_owned();
        for (index, (write, strand)) in LOGGED_WRITES.iter().enumerate() {
            sql += &format!(
                "CREATE TEMP TRIGGER log_change_{index} AFTER {write} BEGIN
                     DELETE FROM changes WHERE strand IS {strand};
                     INSERT INTO changes (strand) VALUES ({strand});
                 END;"
            );
        }
        Ok(connection.execute_batch(&sql)?)
    }

    /// Returns the number and the strand of each change after `last_number`, oldest first.
    pub fn list_changes(&self, last_number: i64) -> Result<Vec<(i64, Option<StrandId>)>> {
        let sql = "SELECT number, strand FROM changes WHERE number > ? ORDER BY number";
        self.query_rows(sql, [last_number], |row| Ok((row.get(0)?, row.get_scalar(1)?)))
    }
}
