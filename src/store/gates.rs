//! The cache of gate results. Each key covers every input that the result depends on.

use anyhow::Result;

use super::Store;
use super::column::{Json, RowExt, Scalar};
use crate::model::gate::{GateOutcome, GateResult, TestReport};
use crate::text::digest::Digest;

const MAX_CACHED_RESULT_COUNT: u32 = 20_000;

impl Store {
    pub fn find_gate_result(
        &self,
        key: &Digest,
    ) -> Result<Option<(GateResult, Option<TestReport>)>> {
        self.query_optional_row(
            "SELECT result, tests FROM gates WHERE key = ?",
            [Scalar(key)],
            |row| Ok((row.get_json("result")?, row.get_json("tests")?)),
        )
    }

    pub fn set_gate_result(
        &self,
        key: &Digest,
        result: &GateResult,
        tests: Option<&TestReport>,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO gates (key, result, tests) VALUES (?, ?, ?)";
        let id = self.insert(sql, (Scalar(key), Json(result), Json(tests)))?;
        self.execute("DELETE FROM gates WHERE id <= ? - ?", (id, MAX_CACHED_RESULT_COUNT)).map(drop)
    }

    /// Deletes all cached gate results, including passes.
    pub fn delete_gate_results(&self) -> Result<()> {
        self.execute("DELETE FROM gates", []).map(drop)
    }

    /// Returns the number of cached gate results and outlines.
    pub fn count_cache_entries(&self) -> Result<usize> {
        let sql = "SELECT (SELECT count(*) FROM gates) + (SELECT count(*) FROM outlines)";
        Ok(self.query_optional_row(sql, [], |row| row.get::<_, u32>(0))?.unwrap_or(0) as usize)
    }

    /// Deletes all cached gate results and outlines, and reclaims their disk space.
    pub fn clear_caches(&self) -> Result<()> {
        let statements = ["DELETE FROM gates", "DELETE FROM outlines", "VACUUM"];
        statements.iter().try_for_each(|sql| self.execute(sql, []).map(drop))
    }

    /// Deletes the cached results of failed gates, so that those gates run again.
    pub fn delete_failed_gate_results(&self) -> Result<()> {
        let sql = "DELETE FROM gates WHERE result ->> 'outcome' = ?";
        self.execute(sql, [GateOutcome::Failed.to_string()]).map(drop)
    }
}
