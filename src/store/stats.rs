//! Usage statistics. They are read from one covering index, so the large turn columns are not read.

use std::collections::HashMap;

use anyhow::Result;

use super::Store;
use super::column::{RowExt, Scalar};
use crate::model::run::triage::Tier;
use crate::model::session::Usage;
use crate::model::strand::RunId;

const USAGE_QUERY: &str = "
    SELECT started, run, role, agent, model, input, output, cache_read, cache_write, cost
    FROM turns INDEXED BY spend WHERE agent IS NOT NULL AND started >= ? ORDER BY started";

/// The token usage and cost of one agent turn.
pub struct TurnUsageRow<'a> {
    pub start_time: i64,
    pub run: Option<RunId>,
    pub role: &'a str,
    pub agent: &'a str,
    pub model: Option<&'a str>,
    pub usage: Usage,
}

impl Store {
    /// Visits the turns that started at `since` or later, oldest first.
    pub fn for_each_turn_usage(
        &self,
        since: i64,
        mut visit: impl FnMut(&TurnUsageRow),
    ) -> Result<()> {
        let connection = self.lock_connection();
        let mut statement = connection.prepare_cached(USAGE_QUERY)?;
        let mut rows = statement.query([since])?;
        while let Some(row) = rows.next()? {
            let get_token_count = |column: usize| row.get(column).map(i64::unsigned_abs);
            visit(&TurnUsageRow {
                start_time: row.get(0)?,
                run: row.get::<_, Option<i64>>(1)?.map(RunId),
                role: row.get_ref(2)?.as_str()?,
                agent: row.get_ref(3)?.as_str()?,
                model: row.get_ref(4)?.as_str_or_null()?,
                usage: Usage {
                    input: get_token_count(5)?,
                    output: get_token_count(6)?,
                    cache_read: get_token_count(7)?,
                    cache_write: get_token_count(8)?,
                    cost: row.get(9)?,
                },
            });
        }
        Ok(())
    }

    /// Returns the start time of the first agent turn that started at `since` or later.
    pub fn find_first_turn_time(&self, since: i64) -> Result<Option<i64>> {
        self.query_optional_row(&format!("{USAGE_QUERY} LIMIT 1"), [since], |row| row.get(0))
    }

    /// Returns the total cost in dollars of the turns that started at `since` or later.
    pub fn sum_cost_since(&self, since: i64) -> Result<f64> {
        let sql = format!("SELECT total(cost) FROM ({USAGE_QUERY})");
        Ok(self.query_optional_row(&sql, [since], |row| row.get(0))?.unwrap_or_default())
    }

    pub fn find_run_tier(&self, run: RunId) -> Result<Option<Tier>> {
        let tier = self.query_optional_row("SELECT tier FROM runs WHERE id = ?", [run.0], |row| {
            row.get_scalar("tier")
        });
        Ok(tier?.flatten())
    }

    pub fn list_run_tiers(&self) -> Result<HashMap<RunId, Tier>> {
        let sql = "SELECT id, tier FROM runs INDEXED BY runs_by_tier WHERE tier IS NOT NULL";
        let tiers = self.query_rows(sql, [], |row| {
            Ok((RunId(row.get(0)?), row.get(1).map(|Scalar(tier)| tier)?))
        })?;
        Ok(tiers.into_iter().collect())
    }

    /// Returns the runs that were active at `since` or later, oldest first.
    pub fn list_runs_since(&self, since: i64) -> Result<Vec<RunId>> {
        let sql = "SELECT id FROM runs WHERE started >= ?1 OR finished >= ?1
                   UNION SELECT run FROM turns
                   WHERE agent IS NOT NULL AND started >= ?1 AND run IS NOT NULL ORDER BY 1";
        self.query_rows(sql, [since], |row| row.get(0).map(RunId))
    }

    pub fn find_latest_run(&self) -> Result<Option<RunId>> {
        self.query_optional_row("SELECT id FROM runs ORDER BY id DESC LIMIT 1", [], |row| {
            row.get(0).map(RunId)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usage_query_uses_covering_index_without_sort() {
        let directory = tempfile::tempdir().unwrap();
        let store = Store::open_existing(directory.path()).unwrap();
        let sql = format!("EXPLAIN QUERY PLAN {USAGE_QUERY}");
        let plan_steps: Vec<String> = store.query_rows(&sql, [0], |row| row.get("detail")).unwrap();
        assert_eq!(plan_steps, ["SEARCH turns USING COVERING INDEX spend (started>?)"]);
    }
}
