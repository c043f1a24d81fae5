//! The subscription quota that each agent last reported.

use anyhow::Result;

use super::Store;
use super::column::{Json, RowExt};
use crate::model::run::budget::QuotaSample;
use crate::model::session::Quota;
use crate::sys::clock;

impl Store {
    /// Stores `quota` for `agent`. A window that `quota` omits is unchanged. An identical sample
    /// within 60 seconds is not written, because every write wakes the runs.
    pub fn record_quota(&self, agent: &str, quota: &Quota) -> Result<()> {
        let sql = "INSERT INTO quotas (agent, short, weekly, seen) VALUES (?1, ?2, ?3, ?4)
                   ON CONFLICT DO UPDATE
                   SET short = coalesce(?2, short), weekly = coalesce(?3, weekly), seen = ?4
                   WHERE coalesce(?2, short) IS NOT short OR coalesce(?3, weekly) IS NOT weekly
                      OR seen < ?4 - 60";
        self.execute(sql, (agent, Json(quota.short_term), Json(quota.weekly), clock::now()))
            .map(drop)
    }

    /// Records that the provider of `agent` rejects requests until the Unix time `until`.
    pub fn record_rate_limit(&self, agent: &str, until: i64) -> Result<()> {
        let sql = "INSERT INTO quotas (agent, refused_until, seen) VALUES (?1, ?2, ?3)
                   ON CONFLICT DO UPDATE SET refused_until = ?2";
        self.execute(sql, (agent, until, clock::now())).map(drop)
    }

    pub fn clear_rate_limits(&self) -> Result<()> {
        self.execute("UPDATE quotas SET refused_until = NULL WHERE refused_until NOT NULL", [])
            .map(drop)
    }

    /// Returns the unexpired quota samples, ordered by agent.
    pub fn list_quotas(&self) -> Result<Vec<QuotaSample>> {
        let now = clock::now();
        let mut samples = self.query_rows("SELECT * FROM quotas ORDER BY agent", [], |row| {
            let sample = QuotaSample {
                agent: row.get("agent")?,
                short_window: row.get_json("short")?,
                weekly_window: row.get_json("weekly")?,
                refused_until: row.get("refused_until")?,
                sampled_at: row.get("seen")?,
            };
            Ok(sample.without_expired(now))
        })?;
        samples.retain(|sample| !sample.is_empty());
        Ok(samples)
    }
}
