//! The `runs` table. Whether a run has a live driver is not stored: its lock determines that.

use std::sync::{Arc, PoisonError};

use anyhow::{Context, Result};
use rusqlite::{Connection, Row};

use super::Store;
use super::column::{Json, RowExt, Scalar};
use crate::model::run::plan::Plan;
use crate::model::run::{Run, RunOptions, StopRequest};
use crate::model::strand::name::Branch;
use crate::model::strand::{RunId, StrandId, Suspension};
use crate::sys::clock;

#[derive(Debug)]
pub(super) struct ParsedPlan {
    json: String,
    plan: Arc<Plan>,
}

fn parse_run_row(row: &Row) -> rusqlite::Result<Run> {
    Ok(Run { plan: row.get_json("plan")?, ..parse_row_without_plan(row)? })
}

fn parse_row_without_plan(row: &Row) -> rusqlite::Result<Run> {
    Ok(Run {
        id: row.get_scalar("id")?,
        goal: row.get("goal")?,
        target: row.get_scalar("target")?,
        options: row.get_json("options")?,
        plan: None,
        stop_request: row.get_json("halt")?,
        suspension: row.get_json("hold")?,
        elapsed_seconds: row.get_scalar("seconds")?,
        started_at: row.get("started")?,
        finished_at: row.get("finished")?,
    })
}

/// Reads, edits and writes the options of run `id`. `connection` must be in a transaction.
pub(super) fn update_options(
    connection: &Connection,
    id: RunId,
    edit: impl FnOnce(&mut RunOptions),
) -> Result<()> {
    let mut run = connection.query_row("SELECT * FROM runs WHERE id = ?", [id.0], parse_run_row)?;
    edit(&mut run.options);
    let tier = run.options.config.get_tier(run.plan.as_ref());
    let sql = "UPDATE runs SET options = ?, tier = ? WHERE id = ?";
    connection.execute(sql, (Json(&run.options), Scalar(tier), id.0))?;
    Ok(())
}

impl Store {
    /// Runs `write` in one transaction, which commits if `write` succeeds.
    pub(super) fn with_transaction<T>(
        &self,
        write: impl FnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let mut connection = self.lock_connection();
        let run_transaction = || -> Result<T> {
            let transaction = connection.transaction()?;
            let value = write(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        run_transaction()
            .with_context(|| format!("cannot write to {}", self.get_database_paths()[0].display()))
    }

    pub fn add_run(&self, goal: &str, target: &Branch, options: &RunOptions) -> Result<RunId> {
        let sql = "INSERT INTO runs (tier, goal, target, options, started) VALUES (?, ?, ?, ?, ?)";
        self.insert(
            sql,
            (
                Scalar(options.config.get_tier(None)),
                goal,
                Scalar(target),
                Json(options),
                clock::now(),
            ),
        )
        .map(RunId)
    }

    pub fn find_run(&self, id: RunId) -> Result<Option<Run>> {
        self.query_optional_row("SELECT * FROM runs WHERE id = ?", [id.0], parse_run_row)
    }

    pub fn load_run(&self, id: RunId) -> Result<Run> {
        self.find_run(id)?.with_context(|| format!("run {id} is not in the database"))
    }

    /// Loads like [`Self::load_run`], but does not parse the plan, whose size grows with its tasks.
    pub fn load_run_without_plan(&self, id: RunId) -> Result<Run> {
        self.query_optional_row("SELECT * FROM runs WHERE id = ?", [id.0], parse_row_without_plan)?
            .with_context(|| format!("run {id} is not in the database"))
    }

    /// Returns the plan of run `id`. It is parsed only if it differs from the last one returned.
    pub fn load_plan(&self, id: RunId) -> Result<Option<Arc<Plan>>> {
        let sql = "SELECT plan FROM runs WHERE id = ? AND plan IS NOT NULL";
        let Some(json): Option<String> = self.query_optional_row(sql, [id.0], |row| row.get(0))?
        else {
            return Ok(None);
        };
        let mut cache = self.plan_cache.lock().unwrap_or_else(PoisonError::into_inner);
        if cache.as_ref().is_none_or(|cached| cached.json != json) {
            *cache = Some(ParsedPlan { plan: Arc::new(serde_json::from_str(&json)?), json });
        }
        Ok(cache.as_ref().map(|cached| cached.plan.clone()))
    }

    /// Returns the unfinished runs, oldest first.
    pub fn list_unfinished_runs(&self) -> Result<Vec<Run>> {
        self.query_rows("SELECT * FROM runs WHERE finished IS NULL ORDER BY id", [], parse_run_row)
    }

    /// Returns the unfinished runs that have a suspension, oldest first.
    pub fn list_suspended_runs(&self) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs WHERE finished IS NULL AND hold IS NOT NULL ORDER BY id";
        self.query_rows(sql, [], parse_run_row)
    }

    /// Returns up to `limit` finished runs, newest first.
    pub fn list_finished_runs(&self, limit: u32) -> Result<Vec<Run>> {
        let sql = "SELECT * FROM runs WHERE finished IS NOT NULL ORDER BY id DESC LIMIT ?";
        self.query_rows(sql, [limit], parse_run_row)
    }

    pub fn set_run_target(&self, id: RunId, target: &Branch) -> Result<()> {
        self.execute("UPDATE runs SET target = ? WHERE id = ?", (target.as_str(), id.0)).map(drop)
    }

    pub fn set_plan(&self, id: RunId, plan: &Plan) -> Result<()> {
        self.execute("UPDATE runs SET plan = ? WHERE id = ?", (Json(plan), id.0))?;
        self.update_run_tier(id)
    }

    /// Deletes the plan of run `id` and enables planning, in one transaction.
    pub fn start_planning(&self, id: RunId, reason: &str) -> Result<()> {
        self.with_transaction(|connection| {
            let sql = "UPDATE runs SET plan = ? WHERE id = ?";
            connection.execute(sql, (Json(None::<Plan>), id.0))?;
            update_options(connection, id, |options| options.config.enable_planning(reason))
        })
    }

    /// Edits the options atomically, so that no concurrent edit is lost.
    pub fn update_run_options(&self, id: RunId, edit: impl FnOnce(&mut RunOptions)) -> Result<()> {
        self.with_transaction(|connection| update_options(connection, id, edit))
    }

    /// Recomputes the `tier` column, which exists so that `stats` does not have to parse plans.
    fn update_run_tier(&self, id: RunId) -> Result<()> {
        let run = self.load_run(id)?;
        let tier = run.options.config.get_tier(run.plan.as_ref());
        self.execute("UPDATE runs SET tier = ? WHERE id = ?", (Scalar(tier), id.0)).map(drop)
    }

    pub fn set_stop_request(&self, id: RunId, stop_request: Option<StopRequest>) -> Result<()> {
        self.execute("UPDATE runs SET halt = ? WHERE id = ?", (Json(stop_request), id.0)).map(drop)
    }

    /// Suspends `strand` on behalf of its run, unless it is suspended already.
    ///
    /// The stored suspension has the extra key `inherited`, which [`Suspension`] ignores. Any later
    /// suspension of the strand itself overwrites that key.
    pub fn add_inherited_suspension(&self, strand: StrandId, request: StopRequest) -> Result<()> {
        let sql = "UPDATE strands SET hold = json_set(?, '$.inherited', json('true'))
                   WHERE id = ? AND hold IS NULL";
        self.execute(sql, (Json(Suspension::from(request)), strand.0)).map(drop)
    }

    /// Removes the suspensions that [`Self::add_inherited_suspension`] added to strands of `run`.
    pub fn clear_inherited_suspensions(&self, run: RunId) -> Result<()> {
        let sql = "UPDATE strands SET hold = NULL WHERE run = ? AND hold ->> 'inherited'";
        self.execute(sql, [run.0]).map(drop)
    }

    pub fn set_run_suspension(&self, id: RunId, suspension: Option<&Suspension>) -> Result<()> {
        self.execute("UPDATE runs SET hold = ? WHERE id = ?", (Json(suspension), id.0)).map(drop)
    }

    pub fn add_run_seconds(&self, id: RunId, seconds: u64) -> Result<()> {
        let sql = "UPDATE runs SET seconds = seconds + ? WHERE id = ?";
        self.execute(sql, (Scalar(seconds), id.0)).map(drop)
    }

    pub fn set_run_finished(&self, id: RunId, is_finished: bool) -> Result<()> {
        let sql = "UPDATE runs SET finished = ? WHERE id = ?";
        self.execute(sql, (is_finished.then(clock::now), id.0)).map(drop)
    }
}
