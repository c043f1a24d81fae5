//! The `events` table, which `git team log` displays.

use anyhow::Result;
use serde::Serialize;

use super::Store;
use super::column::{RowExt, Scalar};
use crate::model::event::Event;
use crate::model::strand::RunId;
use crate::model::strand::name::StrandName;
use crate::sys::clock;

#[derive(Debug, Clone, Serialize)]
pub struct LoggedEvent {
    pub id: i64,
    /// The time of the event, in Unix seconds.
    pub time: i64,
    pub run: Option<RunId>,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Debug, Clone, Default)]
pub struct EventFilter {
    pub strand: Option<StrandName>,
    pub run: Option<RunId>,
    /// The exclusive lower bound on event ids.
    pub after_id: i64,
    /// The maximum number of events. The newest are selected.
    pub limit: Option<u32>,
}

impl Store {
    pub fn add_event(&self, run: Option<RunId>, event: &Event) -> Result<()> {
        let sql = "INSERT INTO events (time, run, strand, tone, text) VALUES (?, ?, ?, ?, ?)";
        let values =
            (clock::now(), Scalar(run), Scalar(&event.strand), Scalar(event.level), &event.text);
        self.insert(sql, values).map(drop)
    }

    /// Returns the events that match `filter`, oldest first.
    pub fn list_events(&self, filter: &EventFilter) -> Result<Vec<LoggedEvent>> {
        // Build the conditions explicitly, so that SQLite can use the matching index.
        let sql = format!(
            "SELECT * FROM events WHERE id > ?1 AND {} AND {} ORDER BY id DESC LIMIT ?4",
            if filter.strand.is_some() { "strand = ?2" } else { "?2 IS NULL" },
            if filter.run.is_some() { "run = ?3" } else { "?3 IS NULL" },
        );
        let limit = filter.limit.map_or(-1, i64::from);
        let values = (filter.after_id, Scalar(&filter.strand), Scalar(filter.run), limit);
        let mut events = self.query_rows(&sql, values, |row| {
            Ok(LoggedEvent {
                id: row.get("id")?,
                time: row.get("time")?,
                run: row.get_scalar("run")?,
                event: Event {
                    strand: row.get_scalar("strand")?,
                    level: row.get_scalar("tone")?,
                    text: row.get("text")?,
                },
            })
        })?;
        events.reverse();
        Ok(events)
    }
}
