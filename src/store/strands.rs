//! The `strands` table, including landed and removed strands. Live strands have unique names.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::{Row, params};

use super::Store;
use super::column::{Json, RowExt, Scalar};
use crate::model::oid::Oid;
use crate::model::path::RepoPath;
use crate::model::strand::gate_record::GateRecord;
use crate::model::strand::lineage::Lineage;
use crate::model::strand::name::{Branch, StrandName};
use crate::model::strand::rejection::Rejection;
use crate::model::strand::{Dependency, Phase, RunId, Strand, StrandId, Suspension};
use crate::sys::clock;

/// The fields of a strand to insert. Its initial phase is `planned`.
#[derive(Debug, Clone)]
pub struct NewStrand {
    pub name: StrandName,
    pub branch: Branch,
    pub target: Branch,
    pub path: PathBuf,
    pub run: Option<RunId>,
    pub role: Option<String>,
    pub dependencies: Vec<Dependency>,
    pub port: u16,
    pub is_adopted: bool,
}

/// The columns in the order of [`parse_strand_row`]. Every command reads every live strand, and
/// looking columns up by name would triple the cost.
const SELECT_COLUMNS: &str =
    "SELECT id, name, phase, branch, target, path, run, role, after, start, base,
    port, adopted, hold, verdict, rejection, shipped, lineage FROM";

fn parse_strand_row(row: &Row) -> rusqlite::Result<Strand> {
    Ok(Strand {
        id: row.get_scalar(0)?,
        name: row.get_scalar(1)?,
        phase: row.get_scalar(2)?,
        branch: row.get_scalar(3)?,
        target: row.get_scalar(4)?,
        path: row.get_path(5)?,
        run: row.get_scalar(6)?,
        role: row.get(7)?,
        dependencies: row.get_json(8)?,
        start_commit: row.get_scalar(9)?,
        base: row.get_scalar(10)?,
        port: row.get(11)?,
        is_adopted: row.get(12)?,
        suspension: row.get_json(13)?,
        gate_record: row.get_json(14)?,
        rejection: row.get_json(15)?,
        ship_record: row.get_json(16)?,
        lineage: row.get_json(17)?,
    })
}

impl Store {
    pub fn add_strand(&self, new_strand: &NewStrand) -> Result<Strand> {
        let id = self.insert(
            "INSERT INTO strands (name, phase, branch, target, path, run, role, after, port, adopted, created)
             VALUES (?, 'planned', ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                Scalar(&new_strand.name),
                Scalar(&new_strand.branch),
                Scalar(&new_strand.target),
                new_strand.path.as_os_str().as_bytes(),
                Scalar(new_strand.run),
                new_strand.role,
                Json(&new_strand.dependencies),
                new_strand.port,
                new_strand.is_adopted,
                clock::now(),
            ],
        )?;
        self.load_strand(StrandId(id))
    }

    /// Makes the id of the next strand higher than `max_id`.
    pub fn skip_strand_ids(&self, max_id: u32) -> Result<()> {
        self.skip_ids("strands", max_id)
    }

    pub fn load_strand(&self, id: StrandId) -> Result<Strand> {
        let strand = self.query_optional_row(
            &format!("{SELECT_COLUMNS} strands WHERE id = ?"),
            [id.0],
            parse_strand_row,
        )?;
        strand.with_context(|| format!("strand {} is not in the database", id.0))
    }

    /// Returns the planned and open strands, oldest first.
    pub fn list_live_strands(&self) -> Result<Vec<Strand>> {
        let source_clause = "strands INDEXED BY live_strands WHERE phase IN ('planned', 'open')";
        self.query_rows(
            &format!("{SELECT_COLUMNS} {source_clause} ORDER BY id"),
            [],
            parse_strand_row,
        )
    }

    /// Returns the live strands that have a suspension, oldest first.
    pub fn list_suspended_strands(&self) -> Result<Vec<Strand>> {
        let source_clause = "strands INDEXED BY live_strands
            WHERE phase IN ('planned', 'open') AND hold IS NOT NULL ORDER BY id";
        self.query_rows(&format!("{SELECT_COLUMNS} {source_clause}"), [], parse_strand_row)
    }

    /// Returns the base port of each live strand, without parsing its other columns.
    pub fn list_live_ports(&self) -> Result<Vec<u16>> {
        let sql =
            "SELECT port FROM strands INDEXED BY live_strands WHERE phase IN ('planned', 'open')";
        self.query_rows(sql, [], |row| row.get(0))
    }

    /// Returns the name of the live strand whose base port is `port`.
    pub fn find_name_by_port(&self, port: u16) -> Result<Option<StrandName>> {
        let sql = "SELECT name FROM strands INDEXED BY live_strands
                   WHERE phase IN ('planned', 'open') AND port = ?";
        self.query_optional_row(sql, [port], |row| row.get_scalar(0))
    }

    /// Returns true if a live strand is called `name`, in any letter case.
    pub fn has_live_name(&self, name: &StrandName) -> Result<bool> {
        let sql =
            "SELECT 1 FROM strands WHERE phase IN ('planned', 'open') AND name = ? COLLATE NOCASE";
        Ok(self.query_optional_row(sql, [name.as_str()], |_| Ok(()))?.is_some())
    }

    /// Returns the newest `limit` landed strands, oldest first.
    pub fn list_landed_strands(&self, limit: u32) -> Result<Vec<Strand>> {
        let subquery = "SELECT * FROM strands WHERE phase = 'landed' ORDER BY id DESC LIMIT ?";
        self.query_rows(
            &format!("{SELECT_COLUMNS} ({subquery}) ORDER BY id"),
            [limit],
            parse_strand_row,
        )
    }

    /// Returns the live strand called `name`, or else the newest strand that had that name.
    pub fn find_strand_by_name(&self, name: &StrandName) -> Result<Option<Strand>> {
        let order_clause = "ORDER BY phase IN ('planned', 'open') DESC, id DESC LIMIT 1";
        self.query_optional_row(
            &format!("{SELECT_COLUMNS} strands WHERE name = ? {order_clause}"),
            [name.as_str()],
            parse_strand_row,
        )
    }

    pub fn list_run_strands(&self, run: RunId) -> Result<Vec<Strand>> {
        self.query_rows(
            &format!("{SELECT_COLUMNS} strands WHERE run = ? ORDER BY id"),
            [run.0],
            parse_strand_row,
        )
    }

    pub fn set_phase(&self, id: StrandId, phase: Phase) -> Result<()> {
        self.execute("UPDATE strands SET phase = ? WHERE id = ?", (Scalar(phase), id.0)).map(drop)
    }

    /// Stores the `start` and `base` commits of a strand, and the dependency commits in `base`.
    pub fn set_base(
        &self,
        id: StrandId,
        start: Option<Oid>,
        base: Option<Oid>,
        dependencies: &[Dependency],
    ) -> Result<()> {
        let sql = "UPDATE strands SET start = ?, base = ?, after = ? WHERE id = ?";
        self.execute(sql, (Scalar(start), Scalar(base), Json(dependencies), id.0)).map(drop)
    }

    pub fn set_lineage(&self, id: StrandId, lineage: &Lineage) -> Result<()> {
        self.execute("UPDATE strands SET lineage = ? WHERE id = ?", (Json(lineage), id.0)).map(drop)
    }

    /// Sets the target of strand `id`, and deletes its rejection, which names the old target.
    pub fn set_target(&self, id: StrandId, target: &Branch) -> Result<()> {
        let sql = "UPDATE strands SET target = ?, rejection = NULL WHERE id = ?";
        self.execute(sql, (Scalar(target), id.0)).map(drop)
    }

    /// Returns the paths that strand `id` changed before another strand claimed them.
    pub fn load_prior_paths(&self, id: StrandId) -> Result<BTreeSet<RepoPath>> {
        let sql = "SELECT prior_paths FROM strands WHERE id = ?";
        Ok(self.query_optional_row(sql, [id.0], |row| row.get_json(0))?.unwrap_or_default())
    }

    pub fn add_prior_paths(&self, id: StrandId, new_paths: Vec<RepoPath>) -> Result<()> {
        if new_paths.is_empty() {
            return Ok(());
        }
        let mut paths = self.load_prior_paths(id)?;
        paths.extend(new_paths);
        self.execute("UPDATE strands SET prior_paths = ? WHERE id = ?", (Json(&paths), id.0))
            .map(drop)
    }

    pub fn set_port(&self, id: StrandId, port: u16) -> Result<()> {
        self.execute("UPDATE strands SET port = ? WHERE id = ?", (port, id.0)).map(drop)
    }

    pub fn set_branch(&self, id: StrandId, branch: &Branch) -> Result<()> {
        self.execute("UPDATE strands SET branch = ? WHERE id = ?", (Scalar(branch), id.0)).map(drop)
    }

    pub fn set_path(&self, id: StrandId, path: &Path) -> Result<()> {
        let sql = "UPDATE strands SET path = ? WHERE id = ?";
        self.execute(sql, (path.as_os_str().as_bytes(), id.0)).map(drop)
    }

    pub fn set_suspension(&self, id: StrandId, suspension: Option<&Suspension>) -> Result<()> {
        self.execute("UPDATE strands SET hold = ? WHERE id = ?", (Json(suspension), id.0)).map(drop)
    }

    pub fn set_gate_record(&self, id: StrandId, gate_record: &GateRecord) -> Result<()> {
        self.execute("UPDATE strands SET verdict = ? WHERE id = ?", (Json(gate_record), id.0))
            .map(drop)
    }

    pub fn set_rejection(&self, id: StrandId, rejection: Option<&Rejection>) -> Result<()> {
        let sql = "UPDATE strands SET rejection = ? WHERE id = ?";
        self.execute(sql, (Json(rejection), id.0)).map(drop)
    }
}
