//! The search index of the lesson files. It is a cache in a separate database, so deleting it loses
//! no data and refreshing it does not wake any run.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};

use super::column::{Json, Scalar};
use crate::model::memory::lesson::{self, Lesson, LessonQuery, RankingInput};
use crate::sys::fs::file;

/// The database file name. It must change whenever the schema or the tokenizer changes.
const INDEX_FILE_NAME: &str = "lessons-1.db";

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS shelves (shared INTEGER PRIMARY KEY, stamp TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS files (
        row    INTEGER PRIMARY KEY,
        shared INTEGER NOT NULL,
        id     TEXT NOT NULL,
        stamp  TEXT NOT NULL,
        lesson TEXT,
        fault  TEXT,
        UNIQUE (id, shared)
    );
    CREATE INDEX IF NOT EXISTS faults ON files (fault) WHERE fault IS NOT NULL;
    CREATE TABLE IF NOT EXISTS cards (
        row    INTEGER PRIMARY KEY,
        kind   TEXT NOT NULL,
        date   INTEGER,
        pain   INTEGER NOT NULL,
        places TEXT NOT NULL
    );
    CREATE VIRTUAL TABLE IF NOT EXISTS terms
        USING fts5(title, body, content = '', contentless_delete = 1);";

pub struct LessonIndex(Connection);

impl LessonIndex {
    /// Opens the index in the state `directory`, or an in-memory index if `directory` is `None`.
    pub fn open(directory: Option<&Path>) -> Result<Self> {
        let open_connection = || -> Result<Connection> {
            let connection = match directory {
                Some(directory) => super::connect(&directory.join(INDEX_FILE_NAME))?,
                None => Connection::open_in_memory()?,
            };
            connection.execute_batch(SCHEMA)?;
            Ok(connection)
        };
        Ok(Self(
            open_connection()
                .with_context(|| format!("cannot open the lesson index {INDEX_FILE_NAME}"))?,
        ))
    }

    /// Deletes the index in `directory`, so that the next use rebuilds it.
    pub fn delete(directory: &Path) -> std::io::Result<()> {
        file::remove(&directory.join(INDEX_FILE_NAME))
    }

    /// Updates the index of the shared or the private lessons if their combined `fingerprint` has
    /// changed. `list_lessons` returns each id with its own fingerprint, and `read_lesson` is
    /// called only for new and changed lessons.
    pub fn refresh(
        &mut self,
        is_shared: bool,
        fingerprint: &str,
        list_lessons: impl FnOnce() -> Result<Vec<(String, String)>>,
        mut read_lesson: impl FnMut(&str, &str) -> Result<Lesson, String>,
    ) -> Result<()> {
        let sql = "SELECT stamp FROM shelves WHERE shared = ?";
        let indexed_fingerprint: Option<String> =
            self.0.query_row(sql, [is_shared], |row| row.get(0)).optional()?;
        if indexed_fingerprint.as_deref() == Some(fingerprint) {
            return Ok(());
        }
        let transaction = self.0.transaction()?;
        let mut indexed_files: HashMap<String, (i64, String)> = transaction
            .prepare("SELECT id, row, stamp FROM files WHERE shared = ?")?
            .query_map([is_shared], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?
            .collect::<rusqlite::Result<_>>()?;
        for (id, fingerprint) in list_lessons()? {
            match indexed_files.remove(&id) {
                Some((_, old_fingerprint)) if old_fingerprint == fingerprint => continue,
                Some((row_id, _)) => delete_lesson(&transaction, row_id)?,
                None => {}
            }
            insert_lesson(
                &transaction,
                is_shared,
                &id,
                &fingerprint,
                read_lesson(&id, &fingerprint),
            )?;
        }
        indexed_files
            .into_values()
            .try_for_each(|(row_id, _)| delete_lesson(&transaction, row_id))?;
        transaction
            .execute("INSERT OR REPLACE INTO shelves VALUES (?, ?)", (is_shared, fingerprint))?;
        Ok(transaction.commit()?)
    }

    /// Returns the error message of each file that could not be parsed as a lesson.
    pub fn list_parse_errors(&self) -> Result<Vec<String>> {
        let mut statement = self.0.prepare("SELECT fault FROM files WHERE fault IS NOT NULL")?;
        Ok(statement.query_map([], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    /// Returns the lesson with `id`. A shared lesson takes precedence over a private one.
    pub fn find_lesson(&self, id: &str) -> Result<Option<Lesson>> {
        let sql = "SELECT lesson FROM files WHERE id = ? ORDER BY shared DESC LIMIT 1";
        let stored_lesson =
            self.0.prepare_cached(sql)?.query_row([id], |row| row.get(0)).optional()?;
        Ok(stored_lesson.and_then(|Json(lesson)| lesson))
    }

    /// Returns the lessons that match `query` with their scores, best first. Loads them lazily.
    pub fn search(
        &self,
        query: &LessonQuery,
        now: i64,
    ) -> Result<impl Iterator<Item = Result<(Lesson, f64)>>> {
        let weights = self.query_term_weights(query)?;
        let max_weight = weights.values().copied().fold(f64::MIN_POSITIVE, f64::max);
        let sql = "SELECT row, date, pain, places FROM cards
                   WHERE (?1 IS NULL OR kind = ?1) AND (?2 IS NULL OR date >= ?2)";
        let mut statement = self.0.prepare(sql)?;
        let mut card_rows = statement.query((Scalar(query.kind), query.since))?;
        let mut scores = Vec::new();
        while let Some(row) = card_rows.next()? {
            let row_id: i64 = row.get(0)?;
            let card = RankingInput {
                relevance: weights.get(&row_id).map_or(0.0, |weight| weight / max_weight),
                date: row.get(1)?,
                pain: row.get(2)?,
                path_prefixes: row.get_ref(3)?.as_str()?,
            };
            scores.extend(query.compute_score(&card, now).map(|score| (row_id, score)));
        }
        scores.sort_unstable_by(|(left_id, left_score), (right_id, right_score)| {
            right_score.total_cmp(left_score).then(right_id.cmp(left_id))
        });
        Ok(scores.into_iter().map(|(row_id, score)| {
            let mut statement = self.0.prepare_cached("SELECT lesson FROM files WHERE row = ?")?;
            let Json(lesson) = statement.query_row([row_id], |row| row.get(0))?;
            Ok((lesson, score))
        }))
    }

    /// Returns the BM25 weight of each row that contains any of `query.terms`.
    fn query_term_weights(&self, query: &LessonQuery) -> Result<HashMap<i64, f64>> {
        if query.terms.is_empty() {
            return Ok(HashMap::new());
        }
        let quoted_terms: Vec<_> = query.terms.iter().map(|term| format!("\"{term}\"")).collect();
        let sql = "SELECT rowid, -bm25(terms, 3.0, 1.0) FROM terms WHERE terms MATCH ?";
        let mut statement = self.0.prepare(sql)?;
        let rows = statement
            .query_map([quoted_terms.join(" OR ")], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }
}

fn insert_lesson(
    connection: &Connection,
    is_shared: bool,
    id: &str,
    fingerprint: &str,
    parse_result: Result<Lesson, String>,
) -> Result<()> {
    let sql = "INSERT INTO files (shared, id, stamp, lesson, fault) VALUES (?, ?, ?, ?, ?)";
    let values = params![
        is_shared,
        id,
        fingerprint,
        Json(parse_result.as_ref().ok()),
        parse_result.as_ref().err()
    ];
    let row_id = connection.prepare_cached(sql)?.insert(values)?;
    let Ok(lesson) = parse_result else { return Ok(()) };
    let locations = lesson::extract_path_prefixes(&lesson.paths).join("\n");
    let card = (row_id, Scalar(lesson.kind), lesson.date, lesson.pain, locations);
    connection.prepare_cached("INSERT INTO cards VALUES (?, ?, ?, ?, ?)")?.execute(card)?;
    let terms = (
        row_id,
        lesson::extract_terms(&lesson.title).join(" "),
        lesson.extract_body_terms().join(" "),
    );
    connection
        .prepare_cached("INSERT INTO terms (rowid, title, body) VALUES (?, ?, ?)")?
        .execute(terms)?;
    Ok(())
}

fn delete_lesson(connection: &Connection, row_id: i64) -> Result<()> {
    for table in ["files", "cards", "terms"] {
        connection
            .prepare_cached(&format!("DELETE FROM {table} WHERE rowid = ?"))?
            .execute([row_id])?;
    }
    Ok(())
}
